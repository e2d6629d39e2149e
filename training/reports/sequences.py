"""Which sequences of actions have risen and fallen over a run, and what each earns."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from training.reports.series import series, smoothed
from training.store.records import Step

MAX_ROWS = 10
END_SHARE = 0.2  # The first and the last fifth of the steps are compared.
MIN_CHANGE = 0.05


class SequenceTrend(NamedTuple):
    name: str
    early: float  # its share of the episodes
    late: float
    reward: float
    curve: list[float]

    @property
    def direction(self) -> str:
        change = self.late - self.early
        return "steady" if abs(change) < MIN_CHANGE else "rising" if change > 0 else "falling"


def sequence_trends(steps: Sequence[Step]) -> list[SequenceTrend]:
    """The sequences that are most frequent at either end, from the one that rose most to the one that fell most."""
    count = max(1, round(END_SHARE * len(steps)))
    ends = (steps[:count], steps[-count:])

    def share(name: str, among: Sequence[Step]) -> float:
        return statistics.fmean(step.sequences[name].share if name in step.sequences else 0 for step in among)

    def trend(name: str) -> SequenceTrend:
        played = [step.sequences[name] for step in steps if name in step.sequences]
        reward = statistics.fmean([each.reward for each in played], [each.share for each in played])
        curve = [value or 0 for value in smoothed(series(steps, lambda step: share(name, [step])).values)]
        return SequenceTrend(name, share(name, ends[0]), share(name, ends[1]), reward, curve)

    names = sorted({name for end in ends for step in end for name in step.sequences})
    frequent = sorted(names, key=lambda name: -max(share(name, end) for end in ends))[:MAX_ROWS]
    return sorted(map(trend, frequent), key=lambda each: each.early - each.late)
