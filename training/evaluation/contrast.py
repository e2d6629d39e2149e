"""One evaluation against another: which episodes are compared, the test, and whether its verdict can stand."""

import statistics as averages
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from envs.core.identity import TaskIdentity, arguments_of
from envs.core.records import Episode
from envs.core.scoring import was_paid
from training.evaluation import statistics
from training.evaluation.statistics import ALPHA
from training.store.report import Delta, Verdict

Pair = tuple[Episode, Episode]
TaskKey = tuple[str, int]


def by_task(episodes: list[Episode]) -> dict[TaskKey, Episode]:
    """Keyed by task, and by which repeat of it each episode is."""
    repeats: Counter[str] = Counter()
    keyed = {}
    for episode in episodes:
        keyed[episode.task, repeats[episode.task]] = episode
        repeats[episode.task] += 1
    return keyed


def on_shared_tasks(before: list[Episode], after: list[Episode]) -> tuple[list[Episode], list[Episode]]:
    """Leaves out tasks that only one side played, since they may simply be easier."""
    first, second = by_task(before), by_task(after)
    shared = first.keys() & second.keys()
    if 2 * len(shared) >= min(len(first), len(second)):
        return [e for key, e in first.items() if key in shared], [e for key, e in second.items() if key in shared]
    # Other seeds of the same reset arguments are still a fair sample of the same tasks.
    arguments = set(map(arguments_of, before)) & set(map(arguments_of, after))
    return [e for e in before if arguments_of(e) in arguments], [e for e in after if arguments_of(e) in arguments]


class Contrast:
    """Scores that differ by no more than `tolerance` tie. `is_seeded` is whether a seed reproduces its episode."""

    def __init__(
        self, before: list[Episode], after: list[Episode], identity: TaskIdentity, tolerance: float, is_seeded: bool
    ) -> None:
        self.before, self.after = before, after
        self.identity, self.tolerance, self.is_seeded = identity, tolerance, is_seeded
        first = by_task(before)
        self.matched = [(first[key], episode) for key, episode in by_task(after).items() if key in first]
        self.pairs = [pair for pair in self.matched if all(episode.score is not None for episode in pair)]

    def of(self, before: list[Episode], after: list[Episode]) -> "Contrast":
        """The same test on other episodes."""
        return Contrast(before, after, self.identity, self.tolerance, self.is_seeded)

    @cached_property
    def why_unpaired(self) -> str | None:
        if not len(self.matched) == len(self.before) == len(self.after):
            return "the two were evaluated on different tasks"
        if not self.is_seeded:
            return "the environment does not reproduce an episode from its seed"
        if any(self.identity.opening(first) != self.identity.opening(second) for first, second in self.pairs):
            return "the same task and seed did not start the same way in both"
        return None

    @property
    def is_paired(self) -> bool:
        return self.why_unpaired is None

    @cached_property
    def counted(self) -> tuple[list[Episode], list[Episode]]:
        """The episodes of each side that the test rests on."""
        if self.is_paired:
            return [first for first, _ in self.pairs], [second for _, second in self.pairs]
        return _scored(self.before), _scored(self.after)

    def change(self, pair: Pair) -> float:
        change = (pair[1].score or 0.0) - (pair[0].score or 0.0)
        return change if abs(change) > self.tolerance else 0.0

    @cached_property
    def delta(self) -> Delta | None:
        """The test runs on scores brought to the range 0 to 1, so that no offset or scale of the rewards sways it."""
        first, second = self.counted
        if not (first and second):
            return None
        lowest, highest = _bounds([*first, *second])
        unit = highest - lowest if highest - lowest > self.tolerance else 1.0
        if self.is_paired:
            delta = statistics.paired(self._clusters((pair[1], self.change(pair) / unit) for pair in self.pairs))
        else:
            sides = [self._clusters((e, ((e.score or 0.0) - lowest) / unit) for e in side) for side in (first, second)]
            delta = statistics.unpaired(sides[0], sides[1])
        return Delta(mean=delta.mean * unit, low=delta.low * unit, high=delta.high * unit, p=delta.p)

    @property
    def tested(self) -> Verdict:
        """What the test alone says."""
        if self.delta is None or self.delta.p > ALPHA:
            return "no_detectable_change"
        return "improved" if self.delta.low > 0 else "worse"

    @property
    def verdict(self) -> Verdict | None:
        return None if self.why_withheld else self.tested

    @cached_property
    def why_withheld(self) -> str | None:
        if self.delta is None:
            return "no held-out task could be scored on both sides, so there is nothing to compare"
        if self.tested == "no_detectable_change":
            return None
        if self._unscored_could_explain(1 if self.tested == "improved" else -1):
            first, second = (len(side) - len(_scored(side)) for side in (self.before, self.after))
            return (
                f"{first} of {len(self.before)} episodes before and {second} of {len(self.after)} after could not be "
                "scored, which is enough to explain the change"
            )
        if self._unpaid_could_explain():
            return (
                "the change comes from episodes that were never paid. Counted like the worst finished episode, "
                "and not as 0, they leave no detectable change"
            )
        return None

    def _clusters(self, values: Iterable[tuple[Episode, float]]) -> list[list[float]]:
        """Plays of one task are one piece of evidence."""
        clusters = defaultdict(list)
        for episode, value in values:
            clusters[self.identity.key(episode)].append(value)
        return list(clusters.values())

    def _unscored_could_explain(self, direction: int) -> bool:
        """Whether the change would be gone if every unscored episode had gone against it, as far as any did go."""
        lowest, highest = _bounds([*self.before, *self.after])
        stand_ins = (highest, lowest) if direction > 0 else (lowest, highest)

        def filled(episode: Episode, side: int) -> float:
            return stand_ins[side] if episode.score is None else episode.score

        if not self.is_paired:
            first, second = (
                averages.fmean(filled(episode, side) for episode in episodes)
                for side, episodes in enumerate((self.before, self.after))
            )
            return direction * (second - first) <= 0
        largest = max(abs(self.change(pair)) for pair in self.pairs)
        gained = sum(direction * self.change(pair) for pair in self.pairs)
        missing = [pair for pair in self.matched if any(episode.score is None for episode in pair)]
        at_risk = sum(min(largest, direction * (filled(first, 0) - filled(second, 1))) for first, second in missing)
        return gained - at_risk <= 1e-9 * gained + self.tolerance * len(missing)

    def _unpaid_could_explain(self) -> bool:
        """An episode that was never paid scores 0, and how far that lies below a finished one is only an offset."""
        episodes = _scored([*self.before, *self.after])
        finished = [episode for episode in episodes if episode.end_reason == "done"]
        if not finished or all(map(was_paid, episodes)):
            return False
        lowest, highest = _bounds(finished)
        if highest - lowest <= self.tolerance:
            return False  # Every finish pays the same, so finishing is the task.

        def pinned(episode: Episode) -> Episode:
            is_unpaid = episode.score is not None and not was_paid(episode)
            return episode.model_copy(update={"score": lowest}) if is_unpaid else episode

        return self.of(list(map(pinned, self.before)), list(map(pinned, self.after))).tested != self.tested


def _scored(episodes: list[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.score is not None]


def _bounds(episodes: list[Episode]) -> tuple[float, float]:
    scores = [episode.score for episode in episodes if episode.score is not None]
    return min(scores), max(scores)
