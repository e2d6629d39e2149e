"""Turns the curves of an arm's runs into one: their mean, and the lowest and highest run at each step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from statistics import fmean

from training.reports.series import series, smoothed
from training.store.records import Step
from training.store.study import Curve


def reward(runs: Sequence[list[Step]]) -> Curve:
    """The trend of the training reward. A run that ended early has no part in the later steps."""
    longest = max(runs, key=len)
    trends = []
    for steps in runs:
        # With empty steps at its end, a shorter run is thinned out and smoothed at the same points as the others.
        points = series([*steps, *(Step(step=step.step) for step in longest[len(steps) :])], attrgetter("reward"))
        values = zip(points.steps, points.values, smoothed(points.values), strict=True)
        trends.append({step: trend for step, value, trend in values if value is not None})
    return _spread(trends)


def held_out(runs: Sequence[Mapping[int, float | None]]) -> Curve:
    """The held-out score, at the steps at which every run was evaluated."""
    shared = set.intersection(*(set(scores) for scores in runs))
    return _spread([{step: scores[step] for step in shared} for scores in runs])


def _spread(runs: Sequence[Mapping[int, float | None]]) -> Curve:
    by_step = defaultdict(list)
    for values in runs:
        for step, value in values.items():
            if value is not None:
                by_step[step].append(value)
    steps = sorted(by_step)
    return Curve(
        steps=steps,
        mean=[fmean(by_step[step]) for step in steps],
        low=[min(by_step[step]) for step in steps],
        high=[max(by_step[step]) for step in steps],
    )
