"""What envlab can ask of the user's process."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from typing import Any

from . import imports
from .gym_class import GymEnvironment
from .gym_render import render
from .openenv_class import OpenEnvEnvironment
from .rewards import call_reward_function
from .tool_class import ToolEnvironment
from .values import Fields, Refusal, then


class Methods:
    """Each public method is one call. Functions go by their reference, and instances by a number of envlab's."""

    def __init__(self) -> None:
        self._functions: dict[str, Any] = {}
        self._new_instance: Callable[[], Any] = object
        self._described: Any = None  # the first instance, in its adapter
        self._instances: dict[int, Any] = {}
        self._ended: dict[int, Any] = {}  # copies of instances as their episodes ended, for reward functions

    def load_function(self, reference: str, location: str, name: str, folders: list[str]) -> str:
        """Returns its docstring. That of any other callable, such as a `partial`, would describe its class."""
        function = imports.load(location, name, folders)
        if not callable(function):
            raise Refusal("it is not a function")
        self._functions[reference] = function
        return (inspect.getdoc(function) or "") if inspect.isroutine(function) else ""

    def apply(self, reference: str, observation: dict[str, Any]) -> Any:
        return self._functions[reference](Fields(observation))

    def reward(self, reference: str, arguments: dict[str, Any], ended: list[int]) -> Any:
        if ended:
            arguments["environments"] = [self._ended[key] for key in ended]
        return call_reward_function(self._functions[reference], arguments)

    def load_class(
        self, location: str, name: str, folders: list[str], arguments: dict[str, Any], action_names: list[str]
    ) -> dict[str, Any]:
        """Loads a class, or a function that returns an instance, and describes its first instance."""
        factory = imports.load(location, name, folders)
        return self._adopt(lambda: factory(**arguments), action_names)

    def load_gymnasium(self, id: str, arguments: dict[str, Any], action_names: list[str]) -> dict[str, Any]:
        gymnasium = importlib.import_module("gymnasium")
        try:
            return self._adopt(lambda: gymnasium.make(id, **{"disable_env_checker": True, **arguments}), action_names)
        except gymnasium.error.Error as error:
            raise Refusal(str(error)) from None

    def _adopt(self, make: Callable[[], Any], action_names: list[str]) -> dict[str, Any]:
        first = make()
        unused = [first]
        adapter = _adapter(first, make, action_names)
        self._new_instance = lambda: adapter(unused.pop() if unused else make())
        self._described = adapter(first)
        return self._described.describe()

    def document(self, method: str, path: str, body: Any) -> Any:
        return self._described.document(method, path, body)

    def reset(self, instance: int, arguments: dict[str, Any]) -> Any:
        if instance not in self._instances:
            self._instances[instance] = self._new_instance()
        return self._instances[instance].reset(arguments)

    def step(self, instance: int, action: dict[str, Any]) -> Any:
        return self._instances[instance].step(action)

    def state(self, instance: int) -> Any:
        return self._instances[instance].state()

    def render(self, instance: int) -> str | None:
        return render(self._instances[instance].instance)

    def conclude(self, instance: int, pays: bool, keep_as: int | None, forget: list[int]) -> Any:
        """The reward of a TRL class's ended episode, if it `pays` one."""
        for key in forget:
            self._ended.pop(key, None)
        environment = self._instances[instance]

        def keep(reward: Any) -> Any:
            if keep_as is not None:
                self._ended[keep_as] = environment.copy()
            return reward

        return then(environment.reward() if pays else None, keep)

    def close(self, instance: int) -> Any:
        environment = self._instances.pop(instance, None)
        close = getattr(environment.instance, "close", None) if environment else None
        return close() if close else None


def _adapter(instance: Any, make: Callable[[], Any], action_names: list[str]) -> Callable[[Any], Any]:
    """What wraps such an instance. Its kind is told without importing a library that the user may not have."""
    libraries = {base.__module__.partition(".")[0] for base in type(instance).__mro__}
    if "gymnasium" in libraries or hasattr(instance, "action_space"):
        return lambda each: GymEnvironment(each, action_names)
    if action_names:
        raise Refusal("`env.action_names` is only for a Gymnasium environment")
    if libraries & {"openenv", "openenv_core"}:
        return lambda each: OpenEnvEnvironment(each, make)
    if inspect.isroutine(getattr(instance, "reset", None)):
        return ToolEnvironment
    raise Refusal(f"{type(instance).__name__} has no method `reset`")
