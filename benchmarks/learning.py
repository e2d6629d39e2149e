"""Whole default runs, as a user starts them: the bundled recipes, and the small servers from their URLs.

Usage: python benchmarks/learning.py [NAME:SEED]...  The runs stay in ENVLAB_HOME.
"""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import training
from envs import bundled

OTHERS = ("adpolicy", "trading", "review_one_turn", "office", "shop", "gate")
DEFAULT_RUNS = ("triage:0", "triage:1", "triage:2", *(f"{name}:0" for name in OTHERS))


@contextmanager
def source_of(name: str) -> Iterator[str]:
    if name in bundled.NAMES:
        yield name
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([sys.executable, Path(__file__).with_name("small_servers.py"), name, str(port)])
    try:
        while server.poll() is None:
            with socket.socket() as trial:
                if trial.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()


def main() -> None:
    print(
        "| Environment | Seed | Before | After | Gain (95% interval) | Blind | Minutes |\n|---|---|---|---|---|---|---|"
    )
    for name, _, seed in (each.partition(":") for each in sys.argv[1:] or DEFAULT_RUNS):
        with source_of(name) as source:
            run = training.wait(training.train(training.make_spec({"env.source": source, "seed": seed})).id)
        report = run.report
        if not (report and report.before and report.delta):
            sys.exit(f"{run.id} is {run.status}: {run.error}")
        blind = next(each.mean for each in report.baselines if each.policy == "blind")
        gain = f"{report.delta.mean:+.2f} ({report.delta.low:+.2f} to {report.delta.high:+.2f})"
        scores = f"{report.before.mean:.2f} | {report.after.mean:.2f} | {gain} | {blind:.2f}"
        print(f"| `{name}` | {seed} | {scores} | {sum(report.seconds.values()) / 60:.1f} |", flush=True)


if __name__ == "__main__":
    main()
