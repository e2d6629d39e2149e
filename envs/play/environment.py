"""A connected environment: what is known of it, and its sessions."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

from envs.core.assumptions import Assumption
from envs.core.records import Action
from envs.core.reward_meanings import described_parts, one_line
from envs.core.reward_weights import labels
from envs.core.scoring import Floors
from envs.core.spec import PlaySpec
from envs.core.tasks import Tasks
from envs.play.pool import Pool
from envs.schema.normalise import Schema
from envs.schema.space import ActionSpace
from envs.user_code.process import UserProcess
from envs.user_code.rewards import RewardFunctions

MAX_ACCEPTED_ACTIONS = 64


@dataclass
class Environment:
    """What `connect` returns. Close it, or use it in a `with`, to free its sessions.

    `dataclasses.replace` gives a copy with other settings that shares the sessions. Close only the original.
    """

    spec: PlaySpec
    name: str
    goal: str  # the environment's description of itself
    dialect: str  # the protocol that it speaks, "in_process", or "python" for a class
    actions: ActionSpace
    schema_origin: str  # where the action schema came from, in words for the user
    tasks: Tasks
    pool: Pool
    observation_schema: Schema | None = None
    has_oracle: bool = False
    runs_code: bool = False  # whether an action is code that runs on this machine
    copies: int = 1  # the server processes that were started for it
    shown_field: str | None = None  # an observation field that is a whole prompt, and is shown without its name
    # Gives what the environment declares of itself in `openenv.yaml` and its metadata. It may download the former.
    read_declarations: Callable[[], dict[str, Any]] = dict
    reward_functions: RewardFunctions = field(default_factory=RewardFunctions)
    assumptions: list[Assumption] = field(default_factory=list)
    floors: Floors = field(default_factory=Floors)  # the worst rewards that the check's random play has shown
    # The latest actions that the server accepted, which blame.py tries in place of a refused one.
    accepted: deque[Action] = field(default_factory=lambda: deque(maxlen=MAX_ACCEPTED_ACTIONS))
    resources: ExitStack = field(default_factory=ExitStack)  # closed with it

    @property
    def process(self) -> UserProcess:
        """Where the user's own code runs. It is started only if there is any."""
        return self.reward_functions.process

    @property
    def reward_meanings(self) -> dict[str, str]:
        """What each part of the reward pays for, where the schema or a reward function's docstring says so."""
        meanings = described_parts(self.observation_schema or {})
        for references in (self.spec.reward.functions, self.spec.reward.shaping):
            for reference, label in zip(references, labels(references), strict=True):
                if docstring := self.process.docstrings.get(reference):
                    meanings[label] = one_line(docstring)
        return meanings

    @property
    def parallelism(self) -> int:
        """How many requests can be under way at once. In process they share this machine's cores."""
        if self.dialect == "in_process":
            return min(self.pool.capacity, os.cpu_count() or 1)
        return 1 if self.dialect == "python" else self.pool.capacity

    def close(self) -> None:
        self.pool.close()
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
