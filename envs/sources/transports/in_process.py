"""A session on a bundled environment in this process. Its replies are those that its server would send."""

import copy
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from envs.core.errors import Rejected
from envs.core.records import Action, Reply
from envs.core.session import Session
from envs.sources.errors import StepRefused
from envs.sources.openenv_internals import observation_payload
from envs.sources.replies import read_reply

if TYPE_CHECKING:
    from envs.bundled.base import BundledEnvironment


class InProcessSession(Session):
    def __init__(self, env_class: "type[BundledEnvironment]") -> None:
        self.environment = env_class()

    def reset(self, arguments: dict[str, Any]) -> Reply:
        try:
            return read_reply(observation_payload(self.environment.reset(**arguments)))
        except (ValueError, TypeError) as error:
            raise Rejected(str(error)) from error

    def step(self, action: Action) -> Reply:
        try:
            typed_action = self.environment.action_type.model_validate(action)
            observation = self.environment.step(typed_action)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            raise StepRefused(f"{field}: {first['msg']}" if field else first["msg"]) from error
        except ValueError as error:
            raise StepRefused(str(error)) from error
        return read_reply(observation_payload(observation))

    def state(self) -> dict[str, Any]:
        return self.environment.state.model_dump()

    def snapshot(self) -> "BundledEnvironment":
        return copy.deepcopy(self.environment)

    def restore(self, snapshot: "BundledEnvironment") -> None:
        self.environment = copy.deepcopy(snapshot)

    def oracle_action(self) -> Action:
        return self.environment.oracle_action()

    def close(self) -> None:
        self.environment.close()
