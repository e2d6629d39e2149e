"""Tokens a second in sampling and in the update, for stock TRL and for envlab, on the same prompts.

Sampling counts the tokens of the replies. The update counts every token of every row, whether or not it is shared.
"""

import dataclasses
import time
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.nn.attention import SDPBackend

from benchmarks.gpu.results import Reporter, Result, judged
from benchmarks.gpu.setup import Setup
from benchmarks.gpu.workloads import CHOICE, Workload, play, reply_tokens
from benchmarks.stock import Played, StockTrainer
from training.pipeline.replica import Replica, load_replica
from training.spec.run_spec import RunSpec

WORKLOADS = {
    "cuda": [
        Workload("free text", None, turns=1, reply_tokens=64, system_tokens=128, task_tokens=128),
        Workload("3 choices", CHOICE, 3, reply_tokens=64, system_tokens=128, task_tokens=128, observation_tokens=32),
    ],
    "cpu": [
        Workload("free text", None, turns=1, reply_tokens=16, system_tokens=16, task_tokens=16),
        Workload("2 choices", CHOICE, 2, reply_tokens=16, system_tokens=8, task_tokens=8, observation_tokens=4),
    ],
}
REPEATS = {"cuda": 2, "cpu": 1}  # The quickest counts, so that stock TRL is not charged for cuDNN's first graphs.
CUDNN_FIRST = (9, 10)  # the compute capabilities on which torch prefers cuDNN's attention
PARTS = ("sampling", "update")


class Step(NamedTuple):
    workload: Workload
    with_cudnn: bool
    repeat: int  # from 1. A step that only warms up has 0.


class Stopwatch:
    """Times the steps one after another, and has a result once a workload's repeats are over."""

    def __init__(self, setup: Setup, steps: list[Step]) -> None:
        self.setup = setup
        self.steps = steps
        self.rates: list[dict[str, float]] = []  # of each step so far, in tokens a second

    def play(self, sampler: Any, spec: RunSpec) -> Played:
        step = self.steps[len(self.rates)]
        torch.backends.cuda.enable_cudnn_sdp(step.with_cudnn)
        self.began = self._now()
        self.played = play(sampler, spec, step.workload, step.repeat)
        self.sampled = self._now()
        return self.played

    def end_update(self) -> Result | None:
        step = self.steps[len(self.rates)]
        sampling = reply_tokens(self.played, step.workload) / (self.sampled - self.began)
        update = sum(len(row.ids) for row in self.played.rows) / (self._now() - self.sampled)
        self.rates.append({"sampling": sampling, "update": update})
        if step.repeat < REPEATS[self.setup.device]:
            return None
        best = {part: max(rates[part] for rates in self.rates[-step.repeat :]) for part in PARTS}
        name = step.workload.name + (", cuDNN allowed" if step.with_cudnn else "")
        summary = f"sampling {best['sampling']:,.0f} tokens/s, update {best['update']:,.0f} tokens/s"
        return Result(name, "measured", summary, {"workload": step.workload.name, **best})

    def _now(self) -> float:
        if self.setup.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


def steps_for(setup: Setup, both_ways: bool = True) -> list[Step]:
    """With `both_ways`, all is timed again with cuDNN's attention, if torch would choose it. A CPU rehearses that."""
    workloads = WORKLOADS[setup.device]
    differs = setup.device == "cpu" or torch.cuda.get_device_capability()[0] in CUDNN_FIRST
    timed = [
        Step(workload, with_cudnn, repeat)
        for with_cudnn in ((False, True) if both_ways and differs else (False,))
        for workload in workloads
        for repeat in range(1, REPEATS[setup.device] + 1)
    ]
    return [Step(dataclasses.replace(workloads[-1], turns=1), with_cudnn=False, repeat=0), *timed]


def of_envlab(setup: Setup, report: Reporter) -> None:
    spec = setup.spec()
    replica = load_replica(spec, None, None, setup.scratch / "speed")
    report(_attention_kernels(setup, replica, spec))
    beside_stock(setup, replica, spec, steps_for(setup), report)


def beside_stock(setup: Setup, replica: Replica, spec: RunSpec, steps: list[Step], report: Reporter) -> None:
    """Each ratio is to the quicker of stock TRL's ways, if the check `stock` has timed that workload."""
    stopwatch = Stopwatch(setup, steps)
    stock = [result.figures for result in setup.results_of("stock")]
    for _ in steps:
        rows = stopwatch.play(replica.sampler, spec).rows
        replica.sampler.release()
        replica.learner.update(rows)
        replica.sampler.sync()
        if result := stopwatch.end_update():
            report(_with_ratios(result, [each for each in stock if each.get("workload") == result.figures["workload"]]))


def _with_ratios(result: Result, stock: list[dict[str, Any]]) -> Result:
    if not stock:
        return result
    ratios = {f"{part}_ratio": result.figures[part] / max(each[part] for each in stock) for part in PARTS}
    summary = f"{result.summary}: {ratios['sampling_ratio']:.2f} and {ratios['update_ratio']:.2f} times stock TRL's"
    return dataclasses.replace(result, summary=summary, figures=result.figures | ratios)


def _attention_kernels(setup: Setup, replica: Replica, spec: RunSpec) -> Result:
    """cuDNN would build a graph at every token, and the math kernel would hold every score in memory."""
    attend = torch.nn.functional.scaled_dot_product_attention
    kernels = set()

    def spy(*arguments: Any, **options: Any) -> torch.Tensor:
        kernels.add(SDPBackend(torch._fused_sdp_choice(*arguments, **options)).name)
        return attend(*arguments, **options)

    short = dataclasses.replace(WORKLOADS[setup.device][0], reply_tokens=2)
    with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", spy):
        replica.learner.update(play(replica.sampler, spec, short, step=0).rows)
    replica.sampler.sync()
    is_right = not kernels & {"CUDNN_ATTENTION", "MATH"}
    summary = ", ".join(sorted(kernels)) or "none of SDPA's"
    return Result("attention kernels", judged(is_right), summary, {"kernels": sorted(kernels)})


class _TimedStock(StockTrainer):
    def __init__(self, setup: Setup, report: Reporter) -> None:
        self.stopwatch = Stopwatch(setup, steps_for(setup))
        self.report = report
        workloads = WORKLOADS[setup.device]
        max_tokens = max(workload.reply_tokens for workload in workloads)
        spec = setup.spec({"train.steps": len(self.stopwatch.steps), "actions.max_tokens": max_tokens})
        # TRL's own defaults: mixed precision where the card has it, and padding where cuDNN gains from it.
        has_bf16 = setup.device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        options = {"bf16": has_bf16 and spec.model.precision != "fp32", "pad_to_multiple_of": "auto"}
        super().__init__(spec, setup.scratch / "stock", spec.train.group_size, **options)
        self.padding = self.trainer.pad_to_multiple_of

    def play(self, step: int) -> Played:
        self.trainer.pad_to_multiple_of = self.padding if self.stopwatch.steps[step - 1].with_cudnn else None
        return self.stopwatch.play(self, self.spec)

    def on_step_end(self, *arguments: Any, **kwargs: Any) -> None:
        if result := self.stopwatch.end_update():
            self.report(result)


def of_stock_trl(setup: Setup, report: Reporter) -> None:
    """A micro-batch is one group."""
    _TimedStock(setup, report).trainer.train()
