"""What the bundled environments share on top of OpenEnv's `Environment`, and how they are served."""

import random
import tomllib
import uuid
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from fastapi import FastAPI
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import Field

from envs.core.assumptions import Assumption
from envs.core.chat import Endpoint
from envs.core.errors import EnvlabError, Lost
from envs.core.seeds import FIRST_HELD_OUT_SEED
from envs.core.spec import EnvSpec
from envs.core.tasks import Catalogue
from envs.play.pool import MAX_SESSIONS
from envs.tables.splits import Split

Item = TypeVar("Item")
Parts = dict[str, float]


class PaidObservation(Observation):
    reward_parts: Parts = Field(default_factory=dict, description="The last reward, by name")


@dataclass(frozen=True)
class Data:
    """The user's own tasks. `action_type` is set where the file decides what an action may say."""

    tasks: Sequence[Any]
    split: Split
    action_type: type[Action] | None = None
    goal: str | None = None
    has_answers: bool = True
    assumptions: list[Assumption] = field(default_factory=list)  # what was decided in reading the file


def read_content(beside: str, name: str) -> dict[str, Any]:
    return tomllib.loads(Path(beside).with_name(name).read_text("utf-8"))


def side(items: Sequence[Item], split: str) -> list[Item]:
    """Every fourth item of a list of content is held out."""
    return [item for place, item in enumerate(items) if (place % 4 == 3) == (split == "test")]


class BundledEnvironment(Environment[Any, Any, Any]):
    """A subclass makes a task, starts it, pays an action, and says what can be seen."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    name: ClassVar[str]
    goal: ClassVar[str]
    action_type: ClassVar[type[Action]]
    observation_type: ClassVar[type[PaidObservation]]
    family_argument: ClassVar[str] = "family"
    families: ClassVar[tuple[str, ...]]
    other_arguments: ClassVar[tuple[str, ...]] = ()
    default_families: ClassVar[tuple[str, ...]] = ()  # empty: all
    runs_code: ClassVar[bool] = False
    takes_judge: ClassVar[bool] = False
    waits: ClassVar[bool] = False  # whether a step waits on something outside Python, so that threads help

    data: ClassVar[Data | None] = None
    judge: ClassVar[Endpoint | None] = None
    served: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()
        self.over = True
        self._state = State()

    @abstractmethod
    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> Any:
        """A task. Content for the test split never occurs in training."""

    @abstractmethod
    def start(self, task: Any) -> None: ...

    @abstractmethod
    def play(self, action: Any) -> Parts | None:
        """Takes the action, sets `over` if it ends the episode, and returns its reward by name."""

    @abstractmethod
    def observe(self) -> dict[str, Any]: ...

    @abstractmethod
    def oracle_action(self) -> dict[str, Any]:
        """The best action now, from the hidden state."""

    @classmethod
    def read_data(cls, source: str, spec: EnvSpec) -> Data:
        raise EnvlabError(f"{cls.name} generates its tasks, and takes no `env.data`. Choose some with `env.tasks`.")

    @classmethod
    def configured(cls, spec: EnvSpec) -> type[Self]:
        """A subclass that holds the user's data and judge, since OpenEnv's server makes instances from a class."""
        settings: dict[str, Any] = {}
        if spec.judge:
            if not cls.takes_judge:
                raise EnvlabError(f"{cls.name} uses no judge. Unset `env.judge`.")
            settings |= {"judge": Endpoint(spec.judge), "waits": True}
        if spec.data:
            data = cls.read_data(spec.data, spec)
            settings |= {
                "data": data,
                "action_type": data.action_type or cls.action_type,
                "goal": data.goal or cls.goal,
            }
        return type(cls.__name__, (cls,), settings)

    @classmethod
    def catalogue(cls) -> Catalogue:
        if cls.data:
            train, test = ([{"row": row} for row in rows] for rows in (cls.data.split.train, cls.data.split.test))
            return Catalogue([*train, *test], train, test, "row")
        offered, chosen = (
            [{cls.family_argument: name} for name in names]
            for names in (cls.families, cls.default_families or cls.families)
        )
        return Catalogue(offered, chosen, argument=cls.family_argument)

    def reset(self, seed: int | None = None, episode_id: str | None = None, **arguments: Any) -> PaidObservation:
        seed = random.randrange(FIRST_HELD_OUT_SEED) if seed is None else seed
        if type(seed) is not int:
            raise ValueError(f"`seed` must be a whole number, not {seed!r}.")
        split = arguments.get("split") or ("test" if seed >= FIRST_HELD_OUT_SEED else "train")
        if split not in ("train", "test"):
            raise ValueError(f"`split` must be train or test, not {split!r}.")
        if self.data:
            row = arguments.get("row", random.Random(seed).choice(getattr(self.data.split, split)))
            if type(row) is not int or not 0 <= row < len(self.data.tasks):
                raise ValueError(f"`row` must be from 0 to {len(self.data.tasks) - 1}, not {row!r}.")
            self.start(self.data.tasks[row])
        else:
            family = arguments.get(self.family_argument) or random.Random(seed).choice(
                self.default_families or self.families
            )
            if family not in self.families:
                raise ValueError(f"`{self.family_argument}` must be one of {', '.join(self.families)}, not {family!r}.")
            self.start(self.generate(family, random.Random(f"{family} {seed}"), split, arguments))
        self.over, self._state = False, State(episode_id=episode_id or str(uuid.uuid4()))
        return self.observation_type(**self.observe())

    def step(self, action: Any, timeout_s: float | None = None, **kwargs: Any) -> PaidObservation:
        if self.over:
            raise ValueError("The episode is over. Reset to play another.")
        self._state.step_count += 1
        try:
            parts = self.play(action)
        except Lost:
            if not self.served:
                raise
            # The protocol's errors blame the action. No reward leaves the episode unscored instead.
            parts, self.over = None, True
        reward = None if parts is None else round(sum(parts.values()), 9)
        return self.observation_type(**self.observe(), reward=reward, reward_parts=parts or {}, done=self.over)

    @property
    def state(self) -> State:
        return self._state

    def get_metadata(self) -> EnvironmentMetadata:
        return EnvironmentMetadata(name=self.name, description=self.goal, version="1.0.0")


def create_app(kind: type[BundledEnvironment], sessions: int = MAX_SESSIONS) -> FastAPI:
    served = type(kind.__name__, (kind,), {"served": True})
    app = create_fastapi_app(served, kind.action_type, kind.observation_type, sessions, env_name=kind.name)
    catalogue = kind.catalogue()

    @app.get("/tasks")
    def tasks() -> list[dict[str, Any]] | dict[str, Any]:
        if catalogue.test:
            return {"train": catalogue.train, "test": catalogue.test, "shuffled": True}
        return [row | {"default": row in catalogue.train} for row in catalogue.offered]

    return app
