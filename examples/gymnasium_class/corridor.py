"""A Gymnasium `Env` with an action mask, and a solver for it."""

from typing import Any

import gymnasium
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Walk along the corridor to the door."""

    def __init__(self, length: int = 5) -> None:
        self.length = length
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Dict(you=spaces.Discrete(length), door=spaces.Discrete(length))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.you, self.door = self.np_random.choice(self.length, size=2, replace=False)
        self.moves_left = abs(self.you - self.door)
        return self._observation(), self._info()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.you += 1 if action else -1
        self.moves_left -= 1
        has_arrived = self.you == self.door
        return self._observation(), float(has_arrived), has_arrived, self.moves_left == 0, self._info()

    def _observation(self) -> dict[str, int]:
        return {"you": self.you, "door": self.door}

    def _info(self) -> dict[str, Any]:
        return {"action_mask": [self.you > 0, self.you < self.length - 1]}


def solve(observation: dict[str, Any]) -> str:
    return "right" if observation["door"] > observation["you"] else "left"
