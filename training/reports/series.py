"""Turns a run's steps into the points of a curve: thinned out for long runs, and smoothed."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from training.store.records import Step

MAX_POINTS = 300

Metric = Callable[[Step], float | None]


class Series(NamedTuple):
    steps: list[int]
    values: list[float | None]  # None is a gap in the curve


def series(steps: Sequence[Step], metric: Metric) -> Series:
    """A metric by step. In a long run, neighbouring steps are averaged so that there are at most `MAX_POINTS`."""
    size = max(1, math.ceil(len(steps) / MAX_POINTS))
    buckets = [steps[start : start + size] for start in range(0, len(steps), size)]
    return Series(
        steps=[bucket[-1].step for bucket in buckets],
        values=[_mean(map(metric, bucket)) for bucket in buckets],
    )


def smoothed(values: Sequence[float | None]) -> list[float | None]:
    """The trailing mean, over a fifth of the points up to ten of them, or over a tenth if that is more."""
    window = max(1, min(10, len(values) // 5), len(values) // 10)
    return [_mean(values[max(0, end - window) : end]) for end in range(1, len(values) + 1)]


def _mean(values: Iterable[float | None]) -> float | None:
    """The mean of the finite values, to five digits, which keeps a chart's JSON short."""
    finite = [value for value in values if value is not None and math.isfinite(value)]
    return float(f"{statistics.fmean(finite):.5g}") if finite else None


def needs_own_axis(steps: Sequence[Step], held_out: dict[int, float | None]) -> bool:
    """Whether the held-out scores would more than double the reward's axis, and so flatten its curve.

    That happens when training is paid for single turns, while the held-out score is the sum over an episode.
    """
    band = []
    for step in steps:
        if step.reward is not None:
            spread = step.reward_std or 0
            band += [step.reward - spread, step.reward + spread]
    if not band:
        return False
    both = [*band, *(score for score in held_out.values() if score is not None)]
    return max(both) - min(both) > 2 * (max(band) - min(band)) > 0
