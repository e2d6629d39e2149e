"""What the bundled environments share on top of OpenEnv's `Environment`, and how they are served."""

import logging
import random
import uuid
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from fastapi import FastAPI
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import Field

from envs.bundled import reward_meanings
from envs.core.assumptions import Assumption
from envs.core.chat import Endpoint
from envs.core.errors import EndpointError, EnvlabError, Lost
from envs.core.seeds import FIRST_HELD_OUT_SEED
from envs.core.spec import EnvSpec
from envs.core.tasks import Catalogue
from envs.play.pool import MAX_SESSIONS
from envs.tables.splits import Split

RewardParts = dict[str, float]  # A turn's reward is the sum of these named parts.
REWARD_DECIMALS = 9  # Rounding makes equal rewards compare equal, whatever parts they were summed from.

logger = logging.getLogger(__name__)


def reward_parts_field(name: str) -> Any:
    """An observation's `reward_parts`, whose schema says what each part pays for, as any environment's may."""
    parts: dict[str, Any] = {part: {"description": meaning} for part, meaning in reward_meanings(name).items()}
    return Field(default_factory=dict, description="The last reward, by name", json_schema_extra={"properties": parts})


class BundledObservation(Observation):
    """The base of each bundled observation. A subclass's docstring and field descriptions go into its schema."""

    reward_parts: RewardParts = Field(default_factory=dict, description="The last reward, by name")


@dataclass(frozen=True)
class UserData:
    """The tasks that were read from `env.data`. They replace the generated ones."""

    tasks: Sequence[Any]  # each as `start` takes it
    split: Split
    action_type: type[Action] | None = None  # set where the file decides what an action may say
    goal: str | None = None  # set where the environment's own goal no longer fits
    has_answers: bool = True  # whether the file says enough for an oracle
    assumptions: list[Assumption] = field(default_factory=list)  # what was decided in reading the file


class BundledEnvironment(Environment[Any, Any, Any]):
    """An OpenEnv environment whose tasks are generated from a seed, or read from the user's table.

    This class implements OpenEnv's `reset`, `step` and `state`. A subclass supplies the rules: `reset` calls its
    `generate`, `start` and `observe`, and `step` calls its `play` and `observe`. The instance is deep-copied to take
    a snapshot of an episode, so it must hold only plain data.
    """

    SUPPORTS_CONCURRENT_SESSIONS = True

    # A subclass sets these.
    name: ClassVar[str]
    goal: ClassVar[str]  # opens the system prompt
    action_type: ClassVar[type[Action]]
    observation_type: ClassVar[type[BundledObservation]]
    families: ClassVar[tuple[str, ...]]  # the kinds of task that it generates

    # A subclass may set these.
    default_families: ClassVar[tuple[str, ...]] = ()  # those played unless the user chooses; empty means all
    family_argument: ClassVar[str] = "family"  # the reset argument that chooses a family
    other_arguments: ClassVar[tuple[str, ...]] = ()  # further reset arguments that `generate` reads
    runs_code: ClassVar[bool] = False  # whether it runs code that the policy wrote
    takes_judge: ClassVar[bool] = False  # whether `env.judge` applies
    waits: ClassVar[bool] = False  # whether a turn waits on something outside Python, so that threads help

    # `configured` and `create_app` set these.
    data: ClassVar[UserData | None] = None
    judge: ClassVar[Endpoint | None] = None
    is_served: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()
        self.done = True
        self._state = State()

    @abstractmethod
    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> Any:
        """Makes a task of this family, with `rng` as its only source of chance. The splits must share no content."""

    @abstractmethod
    def start(self, task: Any) -> None:
        """Sets up the state for an episode of this task. Other episodes may share the task, so leave it unchanged."""

    @abstractmethod
    def play(self, action: Any) -> RewardParts | None:
        """Takes the action and returns its reward, or None if it has none. Sets `done` if the episode ends."""

    @abstractmethod
    def observe(self) -> dict[str, Any]:
        """The fields of the observation, in the present state."""

    @abstractmethod
    def oracle_action(self) -> dict[str, Any]:
        """The best action now. It may use hidden state that no policy can see."""

    @classmethod
    def read_data(cls, source: str, spec: EnvSpec) -> UserData:
        """Reads the table that `env.data` names. A subclass that can play the user's own tasks overrides this."""
        raise EnvlabError(f"{cls.name} generates its tasks, and takes no `env.data`. Choose some with `env.tasks`.")

    @classmethod
    def configured(cls, spec: EnvSpec) -> type[Self]:
        """A subclass that holds the user's data and judge, since OpenEnv's server makes instances from a class."""
        attributes: dict[str, Any] = {}
        if spec.judge:
            if not cls.takes_judge:
                raise EnvlabError(f"{cls.name} uses no judge. Unset `env.judge`.")
            attributes["judge"] = Endpoint(spec.judge)
            attributes["waits"] = True
        if spec.data:
            data = cls.read_data(spec.data, spec)
            attributes["data"] = data
            attributes["action_type"] = data.action_type or cls.action_type
            attributes["goal"] = data.goal or cls.goal
        return type(cls.__name__, (cls,), attributes)

    @classmethod
    def catalogue(cls) -> Catalogue:
        """The tasks on offer, as reset arguments: the rows of the user's table, or else the families."""
        if cls.data:
            train = [{"row": row} for row in cls.data.split.train]
            test = [{"row": row} for row in cls.data.split.test]
            return Catalogue(offered=train + test, train=train, test=test, argument="row")
        offered = [{cls.family_argument: family} for family in cls.families]
        train_families = [{cls.family_argument: family} for family in cls.default_families or cls.families]
        return Catalogue(offered=offered, train=train_families, argument=cls.family_argument)

    def reset(self, seed: int | None = None, episode_id: str | None = None, **arguments: Any) -> BundledObservation:
        """Starts an episode. The seed decides whatever the arguments leave open, the split included."""
        if seed is None:
            seed = random.randrange(FIRST_HELD_OUT_SEED)
        if type(seed) is not int:
            raise ValueError(f"`seed` must be a whole number, not {seed!r}.")
        split = arguments.get("split") or ("test" if seed >= FIRST_HELD_OUT_SEED else "train")
        if split not in ("train", "test"):
            raise ValueError(f"`split` must be train or test, not {split!r}.")

        if self.data:
            self.start(_task_from_table(self.data, seed, split, arguments))
        else:
            self.start(self._generated_task(seed, split, arguments))
        self.done = False
        self._state = State(episode_id=episode_id or str(uuid.uuid4()))
        return self.observation_type(**self.observe())

    def step(self, action: Any, timeout_s: float | None = None, **kwargs: Any) -> BundledObservation:
        """Plays one turn."""
        if self.done:
            raise ValueError("The episode is over. Reset to play another.")
        self._state.step_count += 1
        try:
            parts = self.play(action)
        except (Lost, EndpointError) as error:
            if not self.is_served:
                raise
            logger.warning(str(error))
            # A client would blame a protocol error on the action. Ending with no reward leaves the episode unscored.
            parts = None
            self.done = True
        reward = None if parts is None else round(sum(parts.values()), REWARD_DECIMALS)
        return self.observation_type(**self.observe(), reward=reward, reward_parts=parts or {}, done=self.done)

    @property
    def state(self) -> State:
        return self._state

    def get_metadata(self) -> EnvironmentMetadata:
        return EnvironmentMetadata(name=self.name, description=self.goal, version="1.0.0")

    def _generated_task(self, seed: int, split: str, arguments: dict[str, Any]) -> Any:
        family = arguments.get(self.family_argument)
        if not family:
            family = random.Random(seed).choice(self.default_families or self.families)
        if family not in self.families:
            raise ValueError(f"`{self.family_argument}` must be one of {', '.join(self.families)}, not {family!r}.")
        return self.generate(family, random.Random(f"{family} {seed}"), split, arguments)


def _task_from_table(data: UserData, seed: int, split: str, arguments: dict[str, Any]) -> Any:
    """The task in the given `row`, or else in a row of the split that the seed picks."""
    rows = data.split.test if split == "test" else data.split.train
    row = arguments["row"] if "row" in arguments else random.Random(seed).choice(rows)
    if type(row) is not int or not 0 <= row < len(data.tasks):
        raise ValueError(f"`row` must be from 0 to {len(data.tasks) - 1}, not {row!r}.")
    return data.tasks[row]


def create_app(environment_class: type[BundledEnvironment], sessions: int = MAX_SESSIONS) -> FastAPI:
    """OpenEnv's standard server for the environment, with one more route, `/tasks`, that lists its tasks."""
    served_class = type(environment_class.__name__, (environment_class,), {"is_served": True})
    app = create_fastapi_app(
        served_class,
        environment_class.action_type,
        environment_class.observation_type,
        max_concurrent_envs=sessions,
        env_name=environment_class.name,
    )
    catalogue = environment_class.catalogue()

    @app.get("/tasks")
    def tasks() -> list[dict[str, Any]] | dict[str, Any]:
        if catalogue.test:
            return {"train": catalogue.train, "test": catalogue.test, "shuffled": True}
        return [row | {"default": row in catalogue.train} for row in catalogue.offered]

    return app
