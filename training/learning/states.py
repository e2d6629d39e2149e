"""What counts as one state: turns at which the model reads the same, apart from ids and clocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from envs.core.noise import Noise
from envs.core.observation import lookup
from envs.core.records import Episode, Observation, Turn, canonical
from envs.core.seeds import derive
from training.spec.run_spec import RunSpec

StateId = int


@dataclass(frozen=True)
class States:
    """Gives each state a number, which is the same in every process."""

    history: int | None = None  # as `prompt.history`
    paths: tuple[str, ...] = ()  # the observation fields that count; empty: all
    noise: Noise = Noise()  # noqa: RUF009 - it is frozen

    @classmethod
    def of(cls, spec: RunSpec, noise: Noise) -> Self:
        paths = spec.named_fields if spec.prompt.paths else []
        return cls(spec.prompt.history, tuple(paths), noise)

    def at(self, turns: Sequence[Turn], observation: Observation) -> StateId:
        """The state in which `observation` follows these turns."""
        in_view = turns[self._first_in_view(len(turns)) :]
        return self._combine([self._turn(turn) for turn in in_view], self._observation(observation), turns)

    def along(self, episode: Episode) -> list[StateId]:
        """The state before each turn, and then the final one."""
        observations = [self._observation(observation) for observation in episode.observations]
        turns = [(seen, _answer(turn)) for seen, turn in zip(observations, episode.turns, strict=False)]
        return [
            self._combine(turns[self._first_in_view(count) : count], observation, episode.turns[:count])
            for count, observation in enumerate(observations)
        ]

    def _first_in_view(self, turns: int) -> int:
        return 0 if self.history is None else max(0, turns - self.history)

    def _observation(self, observation: Observation) -> int:
        shown = {path: lookup(observation, path) for path in self.paths} or observation
        return self.noise.fingerprint(shown)

    def _turn(self, turn: Turn) -> tuple[int, str]:
        return self._observation(turn.observation), _answer(turn)

    def _combine(self, in_view: list[tuple[int, str]], observation: int, turns: Sequence[Turn]) -> StateId:
        # The model is told of an invalid action even if that turn is out of view.
        was_refused = bool(turns and turns[-1].error)
        return derive(in_view, observation, was_refused)


def _answer(turn: Turn) -> str:
    return turn.completion if turn.action is None else canonical(turn.action)
