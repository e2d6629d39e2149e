"""Whole default runs, as a user starts them: the yardsticks, the bundled recipes, and small servers.

Usage: python -m benchmarks.learning [NAME:SEED]... [KEY=VALUE]...  The runs stay in ENVLAB_HOME.

The games need `pip install '.[bench]'`. For `banking77`, BANKING77 names the folder `banking_data` of
github.com/PolyAI-LDN/task-specific-datasets.
"""

import csv
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import training
from benchmarks.trial import print_table, source_of
from envs.play.pool import MAX_SESSIONS
from training.spec.settings import read_assignments

# Each name with its number of seeds.
YARDSTICKS = {"goto": 3, "blackjack": 3, "served_adpolicy": 1, "banking77": 1, "taxi": 1, "sokoban": 1}
RECIPES = {"triage": 3, "trading": 1, "review": 1, "review_one_turn": 1, "office": 1}
SMALL_SERVERS = {"shop": 1, "gate": 1, "table": 1, "codeword": 1}
DEFAULT_RUNS = [
    (name, str(seed)) for name, seeds in (YARDSTICKS | RECIPES | SMALL_SERVERS).items() for seed in range(seeds)
]
# Where the default is too few for the target's precision. It is the only setting that a yardstick gets.
EVALUATION_EPISODES = {"goto": 96, "blackjack": 2000, "served_adpolicy": 96, "banking77": 1000, "sokoban": 200}


@contextmanager
def environment_settings(name: str) -> Iterator[dict[str, Any]]:
    if name != "banking77":
        with source_of(name, MAX_SESSIONS) as source:
            yield {"env.source": source}
        return
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "banking77.csv")
        _join_splits(Path(os.environ["BANKING77"]), table)
        yield {"env.source": "triage", "env.data": str(table)}


def _join_splits(folder: Path, table: Path) -> None:
    with table.open("w", encoding="utf-8", newline="") as output:
        writer = csv.writer(output)
        writer.writerow(["title", "label", "split"])
        for split in ("train", "test"):
            with (folder / f"{split}.csv").open(encoding="utf-8", newline="") as file:
                writer.writerows([row["text"], row["category"], split] for row in csv.DictReader(file))


def result(name: str, seed: str, overrides: dict[str, Any]) -> list[str]:
    sizes = {"eval.episodes": EVALUATION_EPISODES[name]} if name in EVALUATION_EPISODES else {}
    with environment_settings(name) as settings:
        run = training.wait(training.train(training.make_spec(settings, sizes, overrides, {"seed": seed})).id)
    report = run.report
    if not (report and report.before and report.delta):
        sys.exit(f"{run.id} is {run.status}: {run.error}")
    blind = next(each.mean for each in report.baselines if each.policy == "blind")
    return [
        f"`{name}`",
        seed,
        str(report.n),
        f"{report.before.mean:.2f}",
        f"{report.after.mean:.2f}",
        f"{report.delta.mean:+.2f} ({report.delta.low:+.2f} to {report.delta.high:+.2f})",
        f"{blind:.2f}",
        f"{sum(report.seconds.values()) / 60:.1f}",
    ]


if __name__ == "__main__":
    header = ["Environment", "Seed", "Tasks", "Before", "After", "Gain", "Blind", "Minutes"]
    overrides = read_assignments([argument for argument in sys.argv[1:] if "=" in argument])
    runs = [argument.split(":") for argument in sys.argv[1:] if "=" not in argument]
    print_table(header, (result(name, seed, overrides) for name, seed in runs or DEFAULT_RUNS))
