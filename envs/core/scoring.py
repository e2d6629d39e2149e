"""The one rule by which turns become a score: in training, evaluation, the baselines and the checks.

Summing the rewards is not enough. Where every turn costs something, a policy that gives up at once would beat one that
does the task. So each episode has a rank, and its score is capped by the worst score seen in the ranks above it:

    finished    the environment said `done`                     what it earned
    cut short   valid play reached `env.max_turns`              at most the worst finished episode
    abandoned   by invalid actions, or by filling the context   at most the worst of both ranks above

An episode that the environment failed on has no rank and no score, and takes no part in any mean or advantage.

For example, in a maze where each move costs 1, the exit pays 5 and `env.max_turns` is 10:

    episode                      earned   score
    finds the exit in 3 moves       2        2
    finds the exit in 9 moves      -4       -4
    wanders for 10 moves          -10      -10    already below the cap of -4
    writes three invalid actions    0      -10    capped, and `capped_from` is 0
    loses its session               -     None

The worst scores seen so far are the `Floors`. They come from the check's random play, and from the episodes that are
scored together. A cap only ties an episode with the rank above, so for training `keep_ranks` moves it strictly below.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from envs.core.records import ROUNDING, UNSCORED, EndReason, Episode, score
from envs.core.spec import RewardSpec

FULL_MARKS = 1.0  # a success, where scores look like marks out of 1
ABANDONING: tuple[EndReason, ...] = ("invalid_action", "context_full")


class Rank(IntEnum):
    """How far an episode got. No episode scores above one of a higher rank."""

    ABANDONED = 0
    CUT_SHORT = 1
    FINISHED = 2


def was_paid(episode: Episode) -> bool:
    """Whether the environment or a reward function gave the episode any reward, 0 included."""
    return bool(episode.extra) or any(turn.reward is not None for turn in episode.turns)


def rank(episode: Episode, spec: RewardSpec) -> Rank:
    if episode.end_reason == "done":
        return Rank.FINISHED
    if episode.end_reason in ABANDONING or all(turn.error for turn in episode.turns):
        return Rank.ABANDONED
    if episode.end_reason == "one_turn":
        # Step credit asks for one action, which is complete once it has been paid.
        return Rank.FINISHED if was_paid(episode) else Rank.CUT_SHORT
    return Rank.FINISHED if spec.cut_short == "earned" else Rank.CUT_SHORT


def is_scorable(episode: Episode) -> bool:
    """False where the environment failed, which includes finishing without any reward."""
    if episode.end_reason in UNSCORED or not episode.turns:
        return False
    return episode.end_reason != "done" or was_paid(episode)


def is_success(episode: Episode, threshold: float) -> bool:
    """Whether the score reaches the threshold. A capped or abandoned episode is no success, whatever its score."""
    if episode.score is None or episode.capped_from is not None or episode.end_reason in ABANDONING:
        return False
    return episode.score >= threshold or math.isclose(episode.score, threshold, rel_tol=ROUNDING)


def earned(episode: Episode, spec: RewardSpec, invalid_turn: float) -> float:
    """The episode's own rewards and those of the reward functions, with each invalid turn paid `invalid_turn`."""
    return (score(episode.turns, spec.reduce, invalid_turn) or 0.0) + sum(episode.extra.values())


@dataclass(frozen=True)
class Floors:
    """The worst rewards that have been seen of an environment. Each is infinite until one of its kind has been."""

    turn: float = math.inf  # the lowest reward of one turn
    finished: float = math.inf  # the lowest score of a finished episode
    cut_short: float = math.inf  # the least that an episode earned before it was cut short

    @property
    def invalid_turn(self) -> float:
        """What an invalid turn is paid: nothing, or the worst cost of a valid turn, so that it dodges no cost."""
        return min(0.0, self.turn)

    def including(self, episodes: Iterable[Episode], spec: RewardSpec) -> "Floors":
        """These floors, lowered wherever one of the episodes did worse."""
        scorable = [episode for episode in episodes if is_scorable(episode)]
        rewards = [turn.reward for episode in scorable for turn in episode.turns if turn.reward is not None]
        turn_floor = Floors(turn=min([self.turn, *rewards]))
        worst = {Rank.FINISHED: self.finished, Rank.CUT_SHORT: self.cut_short, Rank.ABANDONED: math.inf}
        for episode in scorable:
            level = rank(episode, spec)
            worst[level] = min(worst[level], turn_floor.uncapped(episode, spec))
        return Floors(turn_floor.turn, worst[Rank.FINISHED], worst[Rank.CUT_SHORT])

    def uncapped(self, episode: Episode, spec: RewardSpec) -> float:
        """The episode's score before its cap."""
        # An invalid turn adds nothing to a sum, unless it used up a turn that would have had a cost.
        is_free = spec.reduce == "sum" and (episode.end_reason == "done" or rank(episode, spec) is Rank.ABANDONED)
        return earned(episode, spec, 0.0 if is_free else self.invalid_turn)

    def cap(self, level: Rank) -> float:
        """The highest score that an episode of this rank can get."""
        if level is Rank.FINISHED:
            return math.inf
        if level is Rank.CUT_SHORT:
            return self.finished
        return min(self.finished, self.cut_short)


def set_scores(episodes: Sequence[Episode], spec: RewardSpec, known: Floors) -> None:
    """Sets each episode's `score` and `capped_from`, with floors from these episodes and from those `known`.

    It can be called again when more episodes have been seen.
    """
    floors = known.including(episodes, spec)
    for episode in episodes:
        episode.score = None
        episode.capped_from = None
        if is_scorable(episode):
            uncapped = floors.uncapped(episode, spec)
            episode.score = min(uncapped, floors.cap(rank(episode, spec)))
            if episode.score < uncapped:
                episode.capped_from = uncapped


def keep_ranks(group: Sequence[Episode], rewards: Sequence[float], spec: RewardSpec) -> list[float]:
    """A group's training rewards, with each rank moved down until it lies `invalid_penalty` below the better ones.

    Within a rank, the differences that a cap has flattened come back, so that progress counts before any episode
    finishes. Say one episode finished with -1, and two were cut short with 5 and 2. All three score -1, and with a
    penalty of 0.1 they are trained on -1, -1.1 and -4.1.
    """
    moved = list(rewards)
    ceiling = math.inf
    for level in sorted(Rank, reverse=True):
        members = [index for index, episode in enumerate(group) if rank(episode, spec) is level]
        if not members:
            continue
        lost_to_cap = {index: _lost_to_cap(group[index]) for index in members}
        for index in members:
            moved[index] += lost_to_cap[index] - max(lost_to_cap.values())
        excess = max(0.0, max(moved[index] for index in members) - ceiling)
        for index in members:
            moved[index] -= excess
        ceiling = min(moved[index] for index in members) - spec.invalid_penalty
    return moved


def _lost_to_cap(episode: Episode) -> float:
    return 0.0 if episode.capped_from is None else episode.capped_from - (episode.score or 0.0)
