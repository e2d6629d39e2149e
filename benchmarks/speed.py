"""envlab beside stock TRL, and envlab at ten times the work.

Usage: python -m benchmarks.speed [versus] [remote] [scaling] [tune]. `make bench` runs all but `tune`, which shows
how stock TRL's settings were chosen. `time_to_target.py` compares whole runs.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchmarks.contender import Measured, measure
from benchmarks.small_servers import ROUND_TRIP
from benchmarks.trial import print_table, source_of
from envs.play.pool import MAX_SESSIONS
from training.models.fast.matmul import USE_ONEDNN, onednn_linear

GB = 2**30
SIZE = {"train.credit": "episode", "train.tasks_per_step": 4, "train.group_size": 8, "train.warmup_steps": 0}
FREE = {"actions.format": "text", "actions.patterns": {"{story}": {}}, "actions.max_tokens": 64, "env.max_turns": 1}
# A reply's limit is the longest valid action's, so that stock TRL samples no more than it must.
WORKLOADS: dict[str, tuple[str, dict[str, Any]]] = {
    "a short choice": ("triage", {"train.steps": 2, "train.credit": "step", "actions.max_tokens": 24}),
    "multi-turn episodes": ("adpolicy", {"train.steps": 1, "train.credit": "episode", "actions.max_tokens": 16}),
    "64 tokens of free text": ("story", FREE | {"train.steps": 1}),
}
STOCK = {"rows_at_once": 2}
TRIED: dict[str, dict[str, Any]] = {
    **{f"{rows} rows at once": {"rows_at_once": rows} for rows in (2, 4, 8)},
    "continuous batching": STOCK
    | {
        "use_transformers_continuous_batching": True,
        "transformers_continuous_batching_config": {"max_memory_percent": 0.1},
    },
}
PARTS = ("environment", "sampling", "forward", "backward", "rest")


def matmul_rate(multiply: Callable[..., torch.Tensor] = torch.mm, dtype: torch.dtype = torch.float32) -> float:
    """The best of two seconds' tries, on a size that suits the machine's caches."""
    left, right = torch.randn(2, 1024, 1024, dtype=dtype)
    best, end = float("inf"), time.perf_counter() + 2
    while (began := time.perf_counter()) < end:
        multiply(left, right)
        best = min(best, time.perf_counter() - began)
    return 2 * 1024**3 / best


def stock_precision() -> str:
    """The one in which this processor multiplies more quickly. envlab stays with its default, fp32."""
    return "bf16" if matmul_rate(dtype=torch.bfloat16) > matmul_rate() else "fp32"


def versus() -> None:
    ours: dict[str, Measured] = {}

    def rows() -> Iterator[list[str]]:
        for workload, (name, own) in WORKLOADS.items():
            with source_of(name, MAX_SESSIONS) as source:
                settings = SIZE | own | {"env.source": source}
                found = {"envlab": ours.setdefault(workload, measure(settings))}
                settings["model.precision"] = precision
                found[f"TRL in {precision}, unconstrained"] = measure(settings | {"actions.grammar": False}, STOCK)
                if "actions.format" not in own:
                    found[f"TRL in {precision}, same grammar"] = measure(settings, STOCK)
            for trainer, each in found.items():
                yield [
                    workload if each is ours[workload] else "",
                    trainer,
                    f"{each.seconds:.1f}",
                    f"{each.seconds / ours[workload].seconds:.1f}",
                    f"{each.peak_bytes / GB:.2f}",
                    f"{each.peak_bytes / ours[workload].peak_bytes:.1f}",
                    f"{each.turns:.1f} × {each.reply_tokens:.0f}",
                    f"{each.valid:.0%}",
                ]

    def shares() -> Iterator[list[str]]:
        for workload, each in ours.items():
            parts = [f"{each.parts[part] / each.seconds:.0%}" for part in PARTS]
            yield [workload, f"{each.tokens:.0f}", *parts, f"{each.flops / each.seconds / rate:.0%}"]

    precision, rate = stock_precision(), max(matmul_rate(), matmul_rate(onednn_linear) if USE_ONEDNN else 0)
    print_table(
        ["Workload", "Trainer", "Seconds a step", "Ratio", "Peak GB", "Ratio", "Turns × tokens", "Valid"], rows()
    )
    print_table(["Workload", "Distinct tokens", *map(str.title, PARTS), f"Of {rate / 1e9:.0f} GFLOPS"], shares())


def remote() -> None:
    with source_of("far", MAX_SESSIONS) as source:
        found = measure(SIZE | {"env.source": source, "train.steps": 3})
    waited = found.parts["environment"]
    row = [f"{found.longest}", f"{waited:.2f}", f"{waited / ROUND_TRIP / found.longest:.2f}"]
    print_table(["Turns of 32 episodes", "Seconds waited a step", "Round trips a turn"], iter([row]))


def scaling() -> None:
    def rows(source: str) -> Iterator[list[str]]:
        def sized(tasks: int = 2, turns: int = 2, words: int = 30) -> Measured:
            sizes = {"train.tasks_per_step": tasks, "train.group_size": 4, "train.steps": 2}
            return measure(SIZE | sizes | {"env.source": source, "env.tasks": [{"turns": turns, "words": words}]})

        base = sized()
        for name, size in {"tasks": {"tasks": 20}, "turns": {"turns": 20}, "observation": {"words": 300}}.items():
            each = sized(**size)
            figures = ("tokens", "flops", "seconds", "peak_bytes")
            yield [name, *(f"{getattr(each, figure) / getattr(base, figure):.1f}" for figure in figures)]

    with source_of("ledger", MAX_SESSIONS) as source:
        print_table(["Ten times the", "Distinct tokens", "Needed work", "Time", "Peak memory"], rows(source))


def tune() -> None:
    name, own = WORKLOADS["a short choice"]
    settings = SIZE | own | {"env.source": name, "actions.grammar": False, "train.steps": 1}

    def rows() -> Iterator[list[str]]:
        for precision in dict.fromkeys(("fp32", stock_precision())):
            for label, options in TRIED.items():
                each = measure(settings | {"model.precision": precision}, options)
                yield [f"{precision}, {label}", f"{each.seconds:.1f}", f"{each.peak_bytes / GB:.1f}"]

    print_table(["Stock TRL with", "Seconds a step", "Peak GB"], rows())


if __name__ == "__main__":
    for part in sys.argv[1:] or ("versus", "remote", "scaling"):
        {"versus": versus, "remote": remote, "scaling": scaling, "tune": tune}[part]()
