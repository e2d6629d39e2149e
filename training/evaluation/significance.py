"""Tests one evaluation against another: paired or not, what the test says, and whether that verdict can stand."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Self

from envs.core.identity import TaskIdentity
from envs.core.records import Episode
from envs.core.scoring import was_paid
from training.evaluation import statistics
from training.evaluation.pairing import Pair, Sides, pair_up, unpair
from training.evaluation.records import scored
from training.evaluation.statistics import ALPHA, EPSILON, Interval
from training.store.report import Delta, Verdict


@dataclass(frozen=True)
class SignificanceTest:
    """Whether `sides.after` scores differently from `sides.before`. The answer is `verdict`, and its size `delta`."""

    sides: Sides
    identity: TaskIdentity  # tells which episodes are repeats of one task
    tolerance: float  # scores that differ by no more than this tie
    is_seeded: bool  # whether a seed reproduces its episode

    def on(self, sides: Sides) -> Self:
        """The same test on other episodes."""
        return replace(self, sides=sides)

    @cached_property
    def all_pairs(self) -> list[Pair]:
        return pair_up(self.sides)

    @cached_property
    def scored_pairs(self) -> list[Pair]:
        return [pair for pair in self.all_pairs if _is_scored(pair)]

    @cached_property
    def why_unpaired(self) -> str | None:
        if not len(self.all_pairs) == len(self.sides.before) == len(self.sides.after):
            return "the two were evaluated on different tasks"
        if not self.is_seeded:
            return "the environment does not reproduce an episode from its seed"
        if any(self.identity.opening(before) != self.identity.opening(after) for before, after in self.scored_pairs):
            return "the same task and seed did not start the same way in both"
        return None

    @property
    def is_paired(self) -> bool:
        return self.why_unpaired is None

    @cached_property
    def sample(self) -> Sides:
        """The episodes that enter the test. An unscored one does not, and in a paired test nor does its counterpart."""
        if self.is_paired:
            return unpair(self.scored_pairs)
        return Sides(scored(self.sides.before), scored(self.sides.after))

    def change(self, pair: Pair) -> float:
        """The score after minus the score before, or 0 if they tie."""
        change = (pair.after.score or 0.0) - (pair.before.score or 0.0)
        return change if abs(change) > self.tolerance else 0.0

    @cached_property
    def delta(self) -> Delta | None:
        """The change in mean score with its interval and p-value, or None if a side has no scored episode."""
        before, after = self.sample
        if not (before and after):
            return None
        # The test runs on scores brought to the range 0 to 1, so that no offset or scale of the rewards sways it.
        scores = _score_range([*before, *after])
        width = scores.high - scores.low
        unit = width if width > self.tolerance else 1.0

        def normalised(episodes: list[Episode]) -> statistics.Clusters:
            return self._clusters(episodes, [((episode.score or 0.0) - scores.low) / unit for episode in episodes])

        if self.is_paired:
            changes = [self.change(pair) / unit for pair in self.scored_pairs]
            delta = statistics.paired(self._clusters(after, changes))
        else:
            delta = statistics.unpaired(normalised(before), normalised(after))
        return Delta(mean=delta.mean * unit, low=delta.low * unit, high=delta.high * unit, p=delta.p)

    @property
    def outcome(self) -> Verdict:
        """What the statistics alone say."""
        if self.delta is None or self.delta.p > ALPHA:
            return "no_detectable_change"
        return "improved" if self.delta.low > 0 else "worse"

    @property
    def verdict(self) -> Verdict | None:
        """The outcome, unless something other than the policy could explain it."""
        return None if self.why_withheld else self.outcome

    @cached_property
    def why_withheld(self) -> str | None:
        if self.delta is None:
            return "no held-out task could be scored on both sides, so there is nothing to compare"
        if self.outcome == "no_detectable_change":
            return None
        if self._unscored_could_explain():
            before, after = self.sides
            return (
                f"{len(before) - len(scored(before))} of {len(before)} episodes before and "
                f"{len(after) - len(scored(after))} of {len(after)} after could not be scored, "
                "which is enough to explain the change"
            )
        if self._unpaid_could_explain():
            return (
                "the change comes from episodes that were never paid. Counted like the worst finished episode, "
                "and not as 0, they leave no detectable change"
            )
        return None

    def _clusters(self, episodes: list[Episode], values: list[float]) -> statistics.Clusters:
        """Groups the episodes' values by task, since repeats of one task are one piece of evidence."""
        clusters = defaultdict(list)
        for episode, value in zip(episodes, values, strict=True):
            clusters[self.identity.key(episode)].append(value)
        return list(clusters.values())

    def _unscored_could_explain(self) -> bool:
        """Whether the change would be gone if every unscored episode had gone against it.

        A missing score is replaced by the most unfavourable score that was seen. In a paired test, a pair counts
        against the change by no more than the largest change of any scored pair.
        """
        scores = _score_range([*self.sides.before, *self.sides.after])
        is_gain = self.outcome == "improved"
        direction = 1 if is_gain else -1
        missing_before = scores.high if is_gain else scores.low
        missing_after = scores.low if is_gain else scores.high

        if not self.is_paired:
            mean_before = fmean(_score_or(episode, missing_before) for episode in self.sides.before)
            mean_after = fmean(_score_or(episode, missing_after) for episode in self.sides.after)
            return direction * (mean_after - mean_before) <= 0

        changes = [direction * self.change(pair) for pair in self.scored_pairs]
        largest = max(map(abs, changes))
        reversals = [
            min(largest, direction * (_score_or(pair.before, missing_before) - _score_or(pair.after, missing_after)))
            for pair in self.all_pairs
            if not _is_scored(pair)
        ]
        observed = sum(changes)
        return observed - sum(reversals) <= EPSILON * observed + self.tolerance * len(reversals)

    def _unpaid_could_explain(self) -> bool:
        """Whether the outcome changes once episodes that got no reward count as the worst finished episode.

        Such an episode scores 0, and how far 0 lies below a finished episode depends only on the rewards' offset.
        """
        episodes = scored([*self.sides.before, *self.sides.after])
        finished = [episode for episode in episodes if episode.end_reason == "done"]
        if not finished or all(map(was_paid, episodes)):
            return False
        scores = _score_range(finished)
        if scores.high - scores.low <= self.tolerance:
            return False  # Every finish pays the same, so finishing is the task.

        def rescored(episode: Episode) -> Episode:
            is_unpaid = episode.score is not None and not was_paid(episode)
            return episode.model_copy(update={"score": scores.low}) if is_unpaid else episode

        sides = Sides(list(map(rescored, self.sides.before)), list(map(rescored, self.sides.after)))
        return self.on(sides).outcome != self.outcome


def _is_scored(pair: Pair) -> bool:
    return pair.before.score is not None and pair.after.score is not None


def _score_or(episode: Episode, default: float) -> float:
    return default if episode.score is None else episode.score


def _score_range(episodes: list[Episode]) -> Interval:
    scores = [episode.score for episode in episodes if episode.score is not None]
    return Interval(min(scores), max(scores))
