"""A connected environment: what is known of it, and its sessions."""

import os
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Self

from envs.core.assumptions import Assumption
from envs.core.errors import EnvlabError, Fatal, Rejected
from envs.core.records import Action, Task
from envs.core.scoring import Floors
from envs.core.spec import PlaySpec
from envs.core.tasks import Tasks
from envs.play.pool import Pool
from envs.schema.normalise import Schema
from envs.schema.space import ActionSpace


@dataclass
class Environment:
    spec: PlaySpec
    name: str
    goal: str
    dialect: str
    actions: ActionSpace
    schema_origin: str
    tasks: Tasks
    pool: Pool
    observation_schema: Schema | None = None
    has_oracle: bool = False
    runs_code: bool = False
    copies: int = 1
    assumptions: list[Assumption] = field(default_factory=list)
    floors: Floors = field(default_factory=Floors)  # what the check's random play has shown
    accepted: deque[Action] = field(default_factory=lambda: deque(maxlen=64))  # the latest actions that got through
    resources: ExitStack = field(default_factory=ExitStack)

    @property
    def parallelism(self) -> int:
        """Steps that can be under way at once. In process they share this machine's cores."""
        return min(self.pool.capacity, os.cpu_count() or 1) if self.dialect == "in_process" else self.pool.capacity

    def survives(self, task: Task, actions: list[Action]) -> bool:
        """Whether a new session lives through these actions, refused or not."""
        try:
            session, _ = self.pool.reset(task.reset)
        except EnvlabError:
            return False
        try:
            for action in actions:
                try:
                    session.step(action)
                except Rejected as rejection:
                    if isinstance(rejection, Fatal):
                        raise
        except EnvlabError:
            self.pool.release(session, broken=True)
            return False
        self.pool.release(session)
        return True

    def close(self) -> None:
        self.pool.close()
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
