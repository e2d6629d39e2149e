"""Sets groups of runs against each other: puts their episodes on one scale, and gives estimates over their seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

from envs.core.identity import TaskIdentity
from envs.core.noise import Noise, measure_ids
from envs.core.records import Episode, mean_score
from training.evaluation import seed_statistics
from training.evaluation.across_runs import why_not_alike
from training.evaluation.pairing import Sides
from training.evaluation.records import RunEvaluation, scored
from training.evaluation.rescoring import rescore
from training.evaluation.sameness import unshared_fields, without_fields
from training.evaluation.significance import SignificanceTest
from training.store.study import ArmResult, Estimate


@dataclass(frozen=True)
class SeedRun:
    """One training run's held-out episodes, before training and after."""

    final: RunEvaluation
    before: list[Episode]
    after: list[Episode]

    @property
    def id(self) -> str:
        return self.final.store.id

    @property
    def score(self) -> float:
        return mean_score(self.after) or 0.0


class Contrast(NamedTuple):
    """Either an estimate, or why there is none."""

    estimate: Estimate | None
    withheld: str | None


def why_unalike(first: SeedRun, second: SeedRun) -> str | None:
    """Why the two runs' scores cannot be set against each other, or None."""
    if reason := why_not_alike(first.final, second.final):
        return reason
    if sorted(episode.task for episode in first.after) != sorted(episode.task for episode in second.after):
        return "they were evaluated on different tasks"
    sources = {run.final.store.spec().env.source for run in (first, second)}
    if len(sources) > 1 and not (first.final.context.is_seeded and second.final.context.is_seeded):
        return "they ran on different addresses, which without seeds cannot be shown to serve one environment"
    return None


@dataclass(frozen=True)
class Scale:
    """What runs that were measured alike have in common."""

    identity: TaskIdentity
    tolerance: float
    is_seeded: bool

    @classmethod
    def shared_by(cls, runs: Sequence[SeedRun]) -> Self:
        """Scores the runs' episodes again, together and in place, and keeps the fields that all of them recorded."""
        unshared = unshared_fields(*([*run.before, *run.after] for run in runs))
        for run in runs:
            run.before[:] = without_fields(run.before, unshared)
            run.after[:] = without_fields(run.after, unshared)
        evaluated = [episode for run in runs for episode in (*run.before, *run.after)]

        first = runs[0].final
        is_seeded = all(run.final.context.is_seeded for run in runs)
        noise = reduce(Noise.joined, (run.final.context.noise or Noise() for run in runs))
        if is_seeded and first.store.spec().env.noisy_fields is None:
            noise = noise.joined(measure_ids(evaluated))  # An id that is constant within a run shows only now.

        # Every run has played the same baselines and checks, so one run's are enough.
        others = [episode for baseline in first.baselines for episode in baseline.episodes]
        episodes = [*evaluated, *without_fields([*others, *first.context.other_episodes], unshared)]
        rescore(episodes, replace(first.context, is_seeded=is_seeded))
        identity = TaskIdentity.measure(episodes, noise)
        return cls(identity, identity.tolerance(episodes), is_seeded)

    def gain(self, runs: Sequence[SeedRun], picked_from: int = 1) -> ArmResult:
        """The gain over these runs, which are the seeds of one arm."""
        gains = {}
        for run in runs:
            own = self._test([run.before], [run.after])
            if own.delta is None:
                return ArmResult(withheld=f"in the run {run.id}, {own.why_withheld}")
            gains[run.id] = own.delta.mean
        test = self._test([run.before for run in runs], [run.after for run in runs])
        if test.why_withheld or test.delta is None:
            return ArmResult(withheld=test.why_withheld)
        return ArmResult(
            **dict(seed_statistics.gain(test.delta, list(gains.values()), picked_from)),
            before=mean_score(test.sample.before),
            after=mean_score(test.sample.after),
            n=self.identity.count(test.sample.after),
            gains=gains,
        )

    def difference(self, lower: Sequence[SeedRun], higher: Sequence[SeedRun], arms: list[list[SeedRun]]) -> Contrast:
        """How far the final score of `higher` is above that of `lower`, as one of all the pairs of `arms`."""
        # Where an arm has lost a run, both are repeated until each episode has a counterpart. Repeats of a task
        # are one cluster, so they add no evidence.
        rounds = math.lcm(len(lower), len(higher))
        test = self._test(
            [run.after for run in lower] * (rounds // len(lower)),
            [run.after for run in higher] * (rounds // len(higher)),
        )
        if test.why_withheld or test.delta is None:
            return Contrast(None, test.why_withheld)
        estimate = seed_statistics.difference(
            test.delta,
            self.identity.count(scored(higher[0].after)),
            [run.score for run in lower],
            [run.score for run in higher],
            [[run.score for run in runs] for runs in arms],
        )
        return Contrast(estimate, None)

    def _test(self, before: list[list[Episode]], after: list[list[Episode]]) -> SignificanceTest:
        """The test over tasks, in which the n-th evaluation of `before` is paired with the n-th of `after`."""
        sides = Sides(
            [episode for episodes in before for episode in episodes],
            [episode for episodes in after for episode in episodes],
        )
        return SignificanceTest(sides, self.identity, self.tolerance, self.is_seeded)
