"""A class as TRL's `environment_factory` takes it: its public methods are the tools."""

import random
from typing import Literal


class Thermostat:
    """Bring the room to the wanted temperature."""

    def reset(self, **kwargs: object) -> str:
        self.wanted = random.randint(10, 30)
        self.temperature = self.wanted + random.choice([-3, -2, -1, 1, 2, 3])
        self.turns = 0
        self.done = False
        return self._reading()

    def turn(self, direction: Literal["up", "down"]) -> str:
        """Changes the temperature by one degree.

        Args:
            direction: Which way to turn the dial.
        """
        self.temperature += 1 if direction == "up" else -1
        self.turns += 1
        self.done = self.temperature == self.wanted or self.turns == 3
        return self._reading()

    def get_reward(self) -> float:
        return float(self.temperature == self.wanted)

    def _reading(self) -> str:
        return f"It is {self.temperature} degrees, and {self.wanted} are wanted."
