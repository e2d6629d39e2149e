"""Plays an OpenEnv `Environment` as its server would."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import typing
from collections.abc import Callable
from functools import cached_property
from http import HTTPStatus
from typing import Any

from .values import Refusal, accepted, then

# For each route of the task API, the method behind it and the key that its answer stands under.
TASK_API = {
    "splits": ("list_splits", None),
    "tasks": ("list_tasks", "tasks"),
    "num_tasks": ("num_tasks", "num_tasks"),
    "task": ("get_task", "task"),
    "task_range": ("get_task_range", "tasks"),
}


class OpenEnvEnvironment:
    """`make` gives further instances, which OpenEnv's app needs."""

    def __init__(self, instance: Any, make: Callable[[], Any]) -> None:
        self.instance = instance
        self.make = make
        self.server = importlib.import_module("openenv.core.env_server")
        self.serialization = importlib.import_module("openenv.core.env_server.serialization")

    def describe(self) -> dict[str, Any]:
        return {"kind": "openenv"}

    def document(self, method: str, path: str, body: Any) -> Any:
        """The status and the JSON with which OpenEnv's server would answer, as for `/schema`.

        The task API is answered here. OpenEnv's app would make an instance for each request, on another thread.
        """
        route = path.rpartition("/")[2]
        if path.count("/") < 2 or route not in TASK_API:
            response = self._client.request(method, path, json=body)
            return response.status_code, response.json()
        name, key = TASK_API[route]
        if not hasattr(self.instance, name):
            return HTTPStatus.NOT_IMPLEMENTED, None
        answer = getattr(self.instance, name)(**body or {})
        return then(answer, lambda value: (HTTPStatus.OK, {key: value} if key else value))

    def reset(self, arguments: dict[str, Any]) -> Any:
        reset = self._method("reset")
        return then(reset(**accepted(reset, arguments)), self.serialization.serialize_observation)

    def step(self, action: dict[str, Any]) -> Any:
        try:
            typed = self.serialization.deserialize_action(action, self._action_class)
        except ValueError as error:
            [first, *_] = error.errors()  # type: ignore[attr-defined]
            raise Refusal(f"{'.'.join(map(str, first['loc']))}: {first['msg']}".lstrip(": ")) from None
        return then(self._method("step")(typed), self.serialization.serialize_observation)

    def state(self) -> Any:
        return self.instance.state

    def _method(self, name: str) -> Any:
        """The async form of `reset` or `step` if the class has one of its own, and else the plain form."""
        is_overridden = getattr(type(self.instance), f"{name}_async") is not getattr(
            self.server.Environment, f"{name}_async"
        )
        return getattr(self.instance, f"{name}_async" if is_overridden else name)

    @cached_property
    def _client(self) -> Any:
        observation_class = self._subclass_of(self.server.Observation)
        app = self.server.create_fastapi_app(self.make, self._action_class, observation_class)
        return importlib.import_module("starlette.testclient").TestClient(app)

    @cached_property
    def _action_class(self) -> Any:
        if isinstance(self.instance, getattr(self.server, "MCPEnvironment", ())):
            return self.server.CallToolAction
        return self._subclass_of(self.server.Action)

    def _subclass_of(self, base: type) -> type:
        """The user's action or observation type: from `step`'s hints and the bases, an attribute, or the module."""
        kind = type(self.instance)
        hints: list[Any] = []
        with contextlib.suppress(NameError):  # A hint may name what is imported only for type checkers.
            hints += typing.get_type_hints(kind.step).values()
        hints += [each for parent in getattr(kind, "__orig_bases__", ()) for each in typing.get_args(parent)]
        in_module = list(inspect.unwrap(kind.step).__globals__.values())
        attributes = [value for parent in kind.__mro__ for value in vars(parent).values()]
        for candidates in (hints, attributes, in_module):
            found = {each for each in candidates if _is_own_subclass(each, base)}
            if len(found) == 1:
                return found.pop()
        return base


def _is_own_subclass(value: Any, base: type) -> bool:
    is_class = inspect.isclass(value) and typing.get_origin(value) is None
    return is_class and issubclass(value, base) and not value.__module__.startswith("openenv.core")
