"""The one rule by which turns become a score: in training, evaluation, the baselines and the checks.

An episode that the environment failed on has no score. A finished episode scores what it earned. One that was cut
short scores no more than the worst finished episode, and one that the policy abandoned no more than either. So not
playing never gains, even where every reward is a cost.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from envs.core.records import UNSCORED, Episode, score
from envs.core.spec import RewardSpec

FULL_MARKS = 1.0


class Rank(IntEnum):
    ABANDONED = 0  # by invalid actions, or by filling the context
    CUT_SHORT = 1  # valid play that reached the limit of turns
    FINISHED = 2


def was_paid(episode: Episode) -> bool:
    return bool(episode.extra) or any(turn.reward is not None for turn in episode.turns)


def rank(episode: Episode, spec: RewardSpec) -> Rank:
    if episode.end_reason == "done":
        return Rank.FINISHED
    if episode.end_reason in ("invalid_action", "context_full") or all(turn.error for turn in episode.turns):
        return Rank.ABANDONED
    if episode.end_reason == "one_turn":
        # Step credit asks for one action, which is complete once it has been paid.
        return Rank.FINISHED if was_paid(episode) else Rank.CUT_SHORT
    return Rank.FINISHED if spec.cut_short == "earned" else Rank.CUT_SHORT


def is_scorable(episode: Episode) -> bool:
    if episode.end_reason in UNSCORED or not episode.turns:
        return False
    return episode.end_reason != "done" or was_paid(episode)


def is_success(episode: Episode, threshold: float) -> bool:
    """A score that is only a cap, or that giving up earned, is no success."""
    if episode.score is None or episode.capped_from is not None:
        return False
    is_abandoned = episode.end_reason in ("invalid_action", "context_full")
    return not is_abandoned and (episode.score >= threshold or math.isclose(episode.score, threshold, rel_tol=1e-12))


def earned(episode: Episode, spec: RewardSpec, invalid_turn: float) -> float:
    """The episode's own rewards, with each invalid turn paid `invalid_turn`."""
    return (score(episode.turns, spec.reduce, invalid_turn) or 0.0) + sum(episode.extra.values())


@dataclass(frozen=True)
class Floors:
    """The worst that has been seen of an environment. Infinite where nothing of the kind has."""

    turn: float = math.inf
    finished: float = math.inf
    cut_short: float = math.inf

    @property
    def invalid_turn(self) -> float:
        """An invalid turn earns nothing, and must not dodge what a valid one may cost."""
        return min(0.0, self.turn)

    def including(self, episodes: Iterable[Episode], spec: RewardSpec) -> "Floors":
        scorable = list(filter(is_scorable, episodes))
        rewards = [turn.reward for episode in scorable for turn in episode.turns if turn.reward is not None]
        turn = min([self.turn, *rewards])
        worst = {Rank.FINISHED: self.finished, Rank.CUT_SHORT: self.cut_short, Rank.ABANDONED: math.inf}
        for episode in scorable:
            level = rank(episode, spec)
            worst[level] = min(worst[level], Floors(turn).uncapped(episode, spec))
        return Floors(turn, worst[Rank.FINISHED], worst[Rank.CUT_SHORT])

    def uncapped(self, episode: Episode, spec: RewardSpec) -> float:
        # An invalid turn adds nothing to a sum, unless it used up a turn that would have had a cost.
        is_free = spec.reduce == "sum" and (episode.end_reason == "done" or rank(episode, spec) is Rank.ABANDONED)
        return earned(episode, spec, 0.0 if is_free else self.invalid_turn)

    def cap(self, level: Rank) -> float:
        if level is Rank.FINISHED:
            return math.inf
        return self.finished if level is Rank.CUT_SHORT else min(self.finished, self.cut_short)


def set_scores(episodes: Sequence[Episode], spec: RewardSpec, known: Floors) -> None:
    """Scores the episodes against each other and against what is `known`. It may be repeated as more is seen."""
    floors = known.including(episodes, spec)
    for episode in episodes:
        episode.score = episode.capped_from = None
        if is_scorable(episode):
            uncapped = floors.uncapped(episode, spec)
            episode.score = min(uncapped, floors.cap(rank(episode, spec)))
            if episode.score < uncapped:
                episode.capped_from = uncapped


def keep_ranks(group: Sequence[Episode], rewards: Sequence[float], spec: RewardSpec) -> list[float]:
    """A group's training rewards, with each rank moved down as a whole until it lies below the better ones.

    Within a rank, the order that a cap has flattened comes back, so that progress counts before any episode finishes.
    """
    moved = list(rewards)
    ceiling = math.inf
    for level in sorted(Rank, reverse=True):
        members = [index for index, episode in enumerate(group) if rank(episode, spec) is level]
        if not members:
            continue
        taken = {index: _taken_by_the_cap(group[index]) for index in members}
        for index in members:
            moved[index] += taken[index] - max(taken.values())
        excess = max(0.0, max(moved[index] for index in members) - ceiling)
        for index in members:
            moved[index] -= excess
        ceiling = min(moved[index] for index in members) - spec.invalid_penalty
    return moved


def _taken_by_the_cap(episode: Episode) -> float:
    return 0.0 if episode.capped_from is None else episode.capped_from - (episode.score or 0.0)
