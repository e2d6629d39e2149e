"""What counts as one task, measured from episodes.

Episodes that open alike, noise apart, are plays of one task, unless the same actions then go differently. In that
case the task has hidden state, and its seed or its reset arguments tell it from the others.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from envs.core.noise import SLIGHT, Noise, measure_noise, repeats, reward_range, shared_turns
from envs.core.records import ROUNDING, Episode, canonical
from envs.core.seeds import derive

# The largest gap among a few replays understates the largest among many.
NOISE_MARGIN = 4
MIN_AGREEING_SEEDS = 4


def arguments_of(episode: Episode) -> str:
    return canonical({key: value for key, value in episode.reset.items() if key != "seed"})


@dataclass(frozen=True)
class TaskIdentity:
    noise: Noise = field(default_factory=Noise)
    hidden_by_seed: bool = False
    hidden_by_arguments: bool = False
    # Where only some tasks draw on their seed: the reset arguments of those that were seen not to.
    fixed_arguments: frozenset[str] = frozenset()

    @classmethod
    def measure(cls, episodes: Sequence[Episode], noise: Noise | None = None) -> Self:
        return cls(noise or measure_noise(episodes))._with_hidden_state(episodes)

    def opening(self, episode: Episode) -> int:
        """Equal for episodes that a policy cannot tell apart at their start."""
        return self.noise.fingerprint(episode.first_observation, episode.reset.get("seed"))

    def key(self, episode: Episode) -> Hashable:
        """Equal for plays of one task."""
        if self.hidden_by_seed and arguments_of(episode) not in self.fixed_arguments:
            # Where no seed is sent, each place in an evaluation is a draw of its own.
            return episode.task if "seed" in episode.reset else (episode.task, episode.group)
        return self.opening(episode), arguments_of(episode) if self.hidden_by_arguments else None

    def count(self, episodes: Iterable[Episode]) -> int:
        return len(set(map(self.key, episodes)))

    def tolerance(self, episodes: Iterable[Episode]) -> float:
        """The most by which two scores may differ through slight noise or rounding alone."""
        played = list(episodes)
        rounding = ROUNDING * max((abs(episode.score or 0) for episode in played), default=0)
        if not self.noise.reward_is_slight:
            return rounding
        paid_turns = max((sum(turn.reward is not None for turn in episode.turns) for episode in played), default=1)
        return max(rounding, min(NOISE_MARGIN * self.noise.reward * paid_turns**0.5, SLIGHT * reward_range(played)))

    def divergence(self, first: Episode, second: Episode) -> int | None:
        """The first turn that the environment answered differently, while the actions were the same. 0 is the reset."""
        shared = shared_turns(first, second)
        slight = NOISE_MARGIN * self.noise.reward if self.noise.reward_is_slight else 0.0
        for turn in range(shared + 1):
            one, other = first.observations[turn], second.observations[turn]
            if one != other and self.noise.fingerprint(one) != self.noise.fingerprint(other):
                return turn
            if turn and (_ends_at(first, turn) != _ends_at(second, turn) or _gap(first, second, turn) > slight):
                return turn
        return None

    def irreproducible(self, episodes: Iterable[Episode]) -> tuple[Episode, Episode] | None:
        """Two plays of one task and seed that went differently, if there are any."""
        whole = (episode for episode in episodes if episode.end_reason != "lost" and not episode.lead_in)
        return next((pair for pair in repeats(whole) if self.divergence(*pair) is not None), None)

    def _with_hidden_state(self, episodes: Sequence[Episode]) -> Self:
        """Finds whether episodes that looked alike and were played alike went differently, by seed or by arguments."""
        played = [episode for episode in episodes if episode.end_reason != "lost" and not episode.lead_in]
        # A reward that differs between plays of one seed is noise however large it is, and so shows nothing.
        slight = SLIGHT * reward_range(played) if self.noise.reward_is_slight else float("inf")
        answers: dict[int, tuple[Hashable, float]] = {}

        def is_new_answer(question: int, answer: Hashable, reward: float) -> bool:
            known, known_reward = answers.setdefault(question, (answer, reward))
            return known != answer or abs(known_reward - reward) > slight

        by_arguments = False
        vary_by_seed: set[str] = set()
        seeds_asked: dict[tuple[str, int], set[str]] = defaultdict(set)
        for episode in played:
            question, arguments, seed = self.opening(episode), arguments_of(episode), episode.reset.get("seed")
            for number, (turn, seen) in enumerate(zip(episode.turns, episode.observations[1:], strict=True), 1):
                if turn.error:
                    continue
                question = derive(question, canonical(turn.action))
                answer = self.noise.fingerprint(seen, seed, without_ids=True), _ends_at(episode, number)
                if is_new_answer(derive(question, arguments), answer, turn.reward or 0.0):
                    vary_by_seed.add(arguments)
                by_arguments |= is_new_answer(question, answer, turn.reward or 0.0)
                if number == len(episode.turns):
                    seeds_asked[arguments, question].add(episode.task)
        agreed = {arguments for (arguments, _), seeds in seeds_asked.items() if len(seeds) >= MIN_AGREEING_SEEDS}
        return replace(
            self,
            hidden_by_seed=bool(vary_by_seed),
            hidden_by_arguments=by_arguments,
            fixed_arguments=frozenset(agreed - vary_by_seed if vary_by_seed else ()),
        )


def _ends_at(episode: Episode, turn: int) -> bool:
    return episode.end_reason == "done" and turn == len(episode.turns)


def _gap(first: Episode, second: Episode, turn: int) -> float:
    one, other = (episode.turns[turn - 1].reward or 0.0 for episode in (first, second))
    return max(0.0, abs(one - other) - ROUNDING * abs(one))
