"""A Gymnasium `Env` as an environment."""

from typing import Any

from envs.core.assumptions import Assumption
from envs.core.records import Action, Reply
from envs.core.spec import ActionSpec, PlaySpec
from envs.core.tasks import Catalogue, Tasks
from envs.play.environment import Environment
from envs.schema.space import ActionSpace
from envs.sources.classes.first_task import first_reply, task_assumption
from envs.sources.classes.instance import InstanceSession, batching_pool
from envs.sources.errors import StepRefused
from envs.sources.replies import read_reply
from envs.user_code.process import UserProcess

UNNAMED_ACTIONS = Assumption(
    kind="choices",
    subject="action",
    detail="The actions are bare numbers, which tell a model nothing.",
    undo="Name them in `env.action_names`.",
)
ROUNDED_NUMBERS = Assumption(
    kind="field",
    subject="observation",
    detail="A fraction in an observation is rounded to four digits, or from 100 upwards to two decimals.",
    undo="To show more, have a wrapper give it as text.",
)


class GymSession(InstanceSession):
    """`actions` is the whole action space. Gymnasium leaves it to the caller to keep to it."""

    def __init__(self, process: UserProcess, actions: ActionSpace) -> None:
        super().__init__(process)
        self.actions = actions

    def reset(self, arguments: dict[str, Any]) -> Reply:
        return read_reply(self.instance.reset(arguments) | {"done": False})

    def step(self, action: Action) -> Reply:
        if problem := self.actions.problem(action):
            raise StepRefused(problem)
        return read_reply(self.instance.step(action))

    def render(self) -> str | None:
        return self.instance.call("render")


def open_gymnasium(described: dict[str, Any], spec: PlaySpec, process: UserProcess) -> Environment:
    every_action = ActionSpace(described["action_schema"], ActionSpec())
    tasks = Tasks(Catalogue(), spec.env)
    observation = first_reply(GymSession(process, every_action), tasks, spec.env).observation
    assumptions = [task_assumption(tasks, spec.env)]
    if described["is_unnamed"]:
        assumptions.append(UNNAMED_ACTIONS)
    if _has_fractions(observation):
        assumptions.append(ROUNDED_NUMBERS)
    return Environment(
        spec=spec,
        name=described["name"],
        goal=described["goal"],
        dialect="python",
        actions=ActionSpace(spec.env.action_schema or every_action.original, spec.actions, observation),
        schema_origin="`env.action_schema`" if spec.env.action_schema else "its action space",
        tasks=tasks,
        pool=batching_pool(lambda: GymSession(process, every_action), process, spec.env),
        assumptions=assumptions,
    )


def _has_fractions(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_fractions, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float)
