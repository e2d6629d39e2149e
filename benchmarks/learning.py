"""Whole default runs, as a user starts them: the bundled recipes, and the small servers from their URLs.

Usage: python -m benchmarks.learning [NAME:SEED]...  The runs stay in ENVLAB_HOME.
"""

import sys

import training
from benchmarks.trial import source_of

SEEDS = {"triage": 5, "adpolicy": 1, "trading": 1, "review_one_turn": 1, "office": 1, "shop": 1, "gate": 1, "table": 3}
DEFAULT_RUNS = [f"{name}:{seed}" for name, count in SEEDS.items() for seed in range(count)]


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
