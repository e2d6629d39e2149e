"""An OpenEnv `Environment`, played without a server."""

import random
from typing import Any, Literal

from openenv.core.env_server import Action, Environment, Observation, State
from openenv.core.env_server.types import EnvironmentMetadata


class Answer(Action):
    parity: Literal["even", "odd"]


class Question(Observation):
    number: int


class Parity(Environment[Answer, Question, State]):
    def __init__(self, largest: int = 99) -> None:
        super().__init__()
        self.largest = largest

    def reset(self, seed: int | None = None, episode_id: str | None = None, **kwargs: Any) -> Question:
        self.number = random.Random(seed).randint(0, self.largest)
        return Question(number=self.number)

    def step(self, action: Answer, timeout_s: float | None = None, **kwargs: Any) -> Question:
        is_right = action.parity == ("odd" if self.number % 2 else "even")
        return Question(number=self.number, reward=float(is_right), done=True)

    @property
    def state(self) -> State:
        return State()

    def get_metadata(self) -> EnvironmentMetadata:
        return EnvironmentMetadata(name="parity", description="Say whether the number is even or odd.")
