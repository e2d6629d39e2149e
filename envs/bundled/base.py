"""What a bundled environment adds to OpenEnv's `Environment`, and how it is served."""

from abc import abstractmethod
from typing import Any, ClassVar

from fastapi import FastAPI
from openenv.core.env_server import Action, Environment, Observation, create_fastapi_app

from envs.connect.pool import MOST_SESSIONS


class BundledEnvironment(Environment[Any, Any, Any]):
    SUPPORTS_CONCURRENT_SESSIONS = True

    action_type: ClassVar[type[Action]]
    observation_type: ClassVar[type[Observation]]
    task_argument: ClassVar[str]
    task_names: ClassVar[tuple[str, ...]]  # the first is the default

    @abstractmethod
    def oracle_action(self) -> dict[str, Any]:
        """The best action now, from the hidden state."""


def create_app(kind: type[BundledEnvironment], sessions: int = MOST_SESSIONS) -> FastAPI:
    name = kind().get_metadata().name
    app = create_fastapi_app(kind, kind.action_type, kind.observation_type, sessions, env_name=name)

    @app.get("/tasks")
    def tasks() -> list[dict[str, Any]]:
        return [{kind.task_argument: task, "default": task == kind.task_names[0]} for task in kind.task_names]

    return app
