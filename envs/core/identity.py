"""What counts as one task, measured from episodes.

A result on 64 episodes is worth little if they are one question asked 64 times, so envlab counts distinct tasks.
Seeds do not tell: many servers show the same task for every seed. The rule is that episodes whose first observations
are equal, noise apart (see noise.py), are plays of one task, unless the same actions then go differently. In that case
the task has hidden state, and its seed or its reset arguments tell it from the others.

For example, over the seeds 1, 2 and 3:

    first observation                     answer to the same action            tasks
    "6 times 7?" for all                  the same for all                     1
    "6 times 7?", "2 + 2?", "9 - 4?"      (not needed)                         3
    "Query the database." for all         other rows for each seed             3, with `hidden_by_seed`
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from envs.core.noise import MAX_SLIGHT_SHARE, Noise, measure_noise, reward_range
from envs.core.records import ROUNDING, Episode, canonical
from envs.core.repeats import repeats, shared_turns
from envs.core.seeds import derive

# The largest gap among a few replays understates the largest among many.
NOISE_MARGIN = 4
MIN_AGREEING_SEEDS = 4


def arguments_of(episode: Episode) -> str:
    """The episode's reset arguments without its seed, as text that can be compared."""
    return canonical({key: value for key, value in episode.reset.items() if key != "seed"})


class _Outcome(NamedTuple):
    """How the environment answered one accepted action."""

    history: int  # a hash of the first observation and of the accepted actions, this one included
    observation: int  # the fingerprint of the next observation
    is_done: bool
    reward: float
    is_last_turn: bool

    def differs_from(self, other: "_Outcome", max_reward_gap: float) -> bool:
        if self.observation != other.observation or self.is_done != other.is_done:
            return True
        return abs(self.reward - other.reward) > max_reward_gap


@dataclass(frozen=True)
class TaskIdentity:
    """Tells which episodes of an environment played the same task."""

    noise: Noise = field(default_factory=Noise)
    hidden_by_seed: bool = False  # whether the seed sets state that the first observation does not show
    hidden_by_arguments: bool = False  # whether the reset arguments may
    # Where only some tasks draw on their seed: the reset arguments of those that were seen not to.
    fixed_arguments: frozenset[str] = frozenset()

    @classmethod
    def measure(cls, episodes: Sequence[Episode], noise: Noise | None = None) -> Self:
        """Looks for hidden state in the episodes. It measures their noise too, unless that is given."""
        return cls(noise or measure_noise(episodes))._with_hidden_state(episodes)

    def opening(self, episode: Episode) -> int:
        """The fingerprint of the first observation: equal for episodes that a policy cannot tell apart at the start."""
        return self.noise.fingerprint(episode.first_observation, episode.reset.get("seed"))

    def key(self, episode: Episode) -> Hashable:
        """A value that is equal for plays of one task."""
        if self.hidden_by_seed and arguments_of(episode) not in self.fixed_arguments:
            if "seed" in episode.reset:
                return episode.task
            # Where no seed is sent, each group of an evaluation is a draw of its own.
            return episode.task, episode.group
        arguments = arguments_of(episode) if self.hidden_by_arguments else None
        return self.opening(episode), arguments

    def count(self, episodes: Iterable[Episode]) -> int:
        """The number of distinct tasks."""
        return len({self.key(episode) for episode in episodes})

    def tolerance(self, episodes: Iterable[Episode]) -> float:
        """The most by which two scores may differ through slight noise or rounding alone."""
        played = list(episodes)
        rounding = ROUNDING * max((abs(episode.score or 0) for episode in played), default=0)
        if not self.noise.reward_is_slight:
            return rounding
        paid_turns = max((sum(turn.reward is not None for turn in episode.turns) for episode in played), default=1)
        # Independent noise in n rewards grows with the square root of n.
        summed_noise = NOISE_MARGIN * self.noise.reward * paid_turns**0.5
        return max(rounding, min(summed_noise, MAX_SLIGHT_SHARE * reward_range(played)))

    def divergence(self, first: Episode, second: Episode) -> int | None:
        """The first turn that the environment answered differently, while the actions were the same. 0 is the reset."""
        max_reward_gap = NOISE_MARGIN * self.noise.reward if self.noise.reward_is_slight else 0.0
        turns = range(shared_turns(first, second) + 1)
        for turn, one, other in zip(turns, first.observations, second.observations, strict=False):
            if one != other and self.noise.fingerprint(one) != self.noise.fingerprint(other):
                return turn
            if turn == 0:
                continue
            if _ends_at(first, turn) != _ends_at(second, turn) or _reward_gap(first, second, turn) > max_reward_gap:
                return turn
        return None

    def irreproducible(self, episodes: Iterable[Episode]) -> tuple[Episode, Episode] | None:
        """Two plays of one task and seed that went differently, if there are any."""
        for first, second in repeats(_played_from_reset(episodes)):
            if self.divergence(first, second) is not None:
                return first, second
        return None

    def _with_hidden_state(self, episodes: Sequence[Episode]) -> Self:
        """Finds whether episodes that opened alike and were played alike went differently, by seed or by arguments."""
        played = _played_from_reset(episodes)
        # A reward that differs between plays of one seed is noise however large it is, and so shows nothing.
        max_reward_gap = MAX_SLIGHT_SHARE * reward_range(played) if self.noise.reward_is_slight else float("inf")

        first_outcome: dict[int, _Outcome] = {}  # by history
        first_outcome_with: dict[tuple[str, int], _Outcome] = {}  # by reset arguments and history
        seeds_tried: dict[tuple[str, int], set[str]] = defaultdict(set)  # by the same, for whole episodes
        hidden_by_arguments = False
        varying_arguments: set[str] = set()  # those under which the seed changed an outcome
        for episode in played:
            arguments = arguments_of(episode)
            for outcome in self._outcomes(episode):
                key = (arguments, outcome.history)
                if outcome.differs_from(first_outcome_with.setdefault(key, outcome), max_reward_gap):
                    varying_arguments.add(arguments)
                if outcome.differs_from(first_outcome.setdefault(outcome.history, outcome), max_reward_gap):
                    hidden_by_arguments = True
                if outcome.is_last_turn:
                    seeds_tried[key].add(episode.task)

        fixed_arguments: set[str] = set()
        if varying_arguments:
            well_tried = {
                arguments for (arguments, _), seeds in seeds_tried.items() if len(seeds) >= MIN_AGREEING_SEEDS
            }
            fixed_arguments = well_tried - varying_arguments
        return replace(
            self,
            hidden_by_seed=bool(varying_arguments),
            hidden_by_arguments=hidden_by_arguments,
            fixed_arguments=frozenset(fixed_arguments),
        )

    def _outcomes(self, episode: Episode) -> Iterator[_Outcome]:
        history = self.opening(episode)
        seed = episode.reset.get("seed")
        for number, (turn, after) in enumerate(zip(episode.turns, episode.observations[1:], strict=True), start=1):
            if turn.error:
                continue
            history = derive(history, canonical([turn.action, turn.paid_at_cut]))
            yield _Outcome(
                history=history,
                observation=self.noise.fingerprint(after, seed, without_ids=True),
                is_done=_ends_at(episode, number),
                reward=turn.reward or 0.0,
                is_last_turn=number == len(episode.turns),
            )


def _played_from_reset(episodes: Iterable[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.end_reason != "lost" and not episode.lead_in]


def _ends_at(episode: Episode, turn: int) -> bool:
    return episode.end_reason == "done" and turn == len(episode.turns)


def _reward_gap(first: Episode, second: Episode, turn: int) -> float:
    """How far the two rewards of a turn lie apart, beyond rounding. Turns count from 1."""
    if first.turns[turn - 1].paid_at_cut != second.turns[turn - 1].paid_at_cut:
        return 0.0
    one = first.turns[turn - 1].reward or 0.0
    other = second.turns[turn - 1].reward or 0.0
    return max(0.0, abs(one - other) - ROUNDING * abs(one))
