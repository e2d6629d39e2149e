"""A bundled environment, played without a server."""

import copy
from dataclasses import replace
from typing import Any

from openenv.core.env_server.serialization import serialize_observation
from pydantic import ValidationError

from envs.bundled.base import BundledEnvironment
from envs.core.errors import EnvlabError, Rejected
from envs.core.records import Action, Reply
from envs.core.session import Session
from envs.core.spec import PlaySpec
from envs.core.tasks import Tasks
from envs.play.environment import Environment
from envs.play.pool import MAX_SESSIONS, Pool
from envs.schema.space import ActionSpace
from envs.sources.replies import read_reply
from envs.sources.task_assumptions import bundled_assumptions

TRIED_TASKS = 64


class InProcessSession(Session):
    def __init__(self, kind: type[BundledEnvironment]) -> None:
        self.environment = kind()

    def reset(self, arguments: dict[str, Any]) -> Reply:
        try:
            return read_reply(serialize_observation(self.environment.reset(**arguments)))
        except (ValueError, TypeError) as error:
            raise Rejected(str(error)) from error

    def step(self, action: Action) -> Reply:
        try:
            observation = self.environment.step(self.environment.action_type.model_validate(action))
        except ValidationError as error:
            first = error.errors()[0]
            raise Rejected(f"{'.'.join(map(str, first['loc']))}: {first['msg']}".lstrip(": ")) from error
        except ValueError as error:
            raise Rejected(str(error)) from error
        return read_reply(serialize_observation(observation))

    def state(self) -> dict[str, Any]:
        return self.environment.state.model_dump()

    def snapshot(self) -> BundledEnvironment:
        return copy.deepcopy(self.environment)

    def restore(self, snapshot: BundledEnvironment) -> None:
        self.environment = copy.deepcopy(snapshot)

    def oracle_action(self) -> Action:
        return self.environment.oracle_action()

    def close(self) -> None:
        self.environment.close()


def connect_in_process(kind: type[BundledEnvironment], spec: PlaySpec) -> Environment:
    # The test rows of `env.data` are shuffled when the table is split.
    tasks = Tasks(replace(kind.catalogue(), is_shuffled=True), spec.env)
    assumptions = bundled_assumptions(tasks, spec.env)
    if kind.data is None and tasks.test_rows != tasks.train_rows:
        # Such a row's own seed would choose training content.
        tasks.test_rows = [{"split": "test"} | row if "seed" in row else row for row in tasks.test_rows]
    read = {kind.family_argument, "seed", "split", "row", *kind.other_arguments}
    if (
        spec.env.tasks
        and tasks.train_rows[0]
        and not (spec.reward.functions or spec.reward.shaping or read & set(tasks.train_rows[0]))
    ):
        raise EnvlabError(
            f"{kind.name} reads none of {', '.join(tasks.train_rows[0])} at reset. Your own content goes in `env.data`."
        )
    session = InProcessSession(kind)
    try:
        for arguments in reversed(tasks.offered[:TRIED_TASKS]):
            first = session.reset(tasks.task(arguments, 0).reset)
    except Rejected as error:
        raise EnvlabError(f"{spec.env.source} refuses the task {arguments}: {error}") from error
    metadata = session.environment.get_metadata()
    schema = spec.env.action_schema or kind.action_type.model_json_schema()
    return Environment(
        spec=spec,
        name=metadata.name,
        goal=metadata.description,
        dialect="in_process",
        actions=ActionSpace(schema, spec.actions, first.observation),
        schema_origin="`env.action_schema`" if spec.env.action_schema else "its action type",
        observation_schema=kind.observation_type.model_json_schema(),
        tasks=tasks,
        pool=Pool(lambda: InProcessSession(kind), spec.env.capacity or MAX_SESSIONS, threaded=kind.waits),
        runs_code=kind.runs_code,
        assumptions=[*assumptions, *(kind.data.assumptions if kind.data else [])],
        has_oracle=kind.data is None or kind.data.has_answers,
    )
