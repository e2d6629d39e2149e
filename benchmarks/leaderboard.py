"""Times the leaderboard of an environment with many runs: `python -m benchmarks.leaderboard ENV [RUNS]`.

No model is trained. The runs share one check, one "before" and one blind baseline, as the seeds of one spec do. Each
has a final evaluation and a random baseline of its own, which are random play under seeds of their own.
"""

import os
import shutil
import sys
import tempfile
import time

import training
from envs.core.records import Phase
from envs.play.baselines import RandomPolicy
from envs.sources.connect import connect
from training import operations
from training.evaluation.held_out import evaluate
from training.pipeline.run_context import labelled
from training.spec.settings import changed
from training.store.database import EpisodeFilter
from training.store.home import home, open_run
from training.store.run_store import RunStore


def fill_home(source: str, runs: int) -> None:
    first = open_run(training.wait(training.evaluate("random", {"env.source": source, "check.search": "off"}).id).id)
    spec = first.spec()
    with connect(spec, "a benchmark") as environment:

        def log(store: RunStore, phase: Phase, policy: str, seed: int) -> None:
            episodes = evaluate(environment, RandomPolicy(), changed(spec, {"seed": seed}), lambda ended: None)
            store.log(labelled(episodes, phase, policy, 0), replacing=EpisodeFilter(phase=phase, policy=policy))

        first.update(policy=None)
        log(first, "before", "base", 1)
        log(first, "baseline", "blind", 2)
        for number in range(1, runs):
            copy = RunStore(shutil.copytree(first.folder, home() / f"run-{number:04}"))
            log(copy, "after", "random", 2 * number + 1)
            log(copy, "baseline", "random", 2 * number + 2)


def main(source: str, runs: str = "100") -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ENVLAB_HOME"] = folder
        fill_home(source, int(runs))
        began = time.process_time()
        board = operations.leaderboard_of(training.make_spec({"env.source": source}))
        print(f"{len(board.rows)} rows on {board.n} tasks in {time.process_time() - began:.1f} s of processor time")


if __name__ == "__main__":
    main(*sys.argv[1:])
