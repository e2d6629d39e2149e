"""Plays a class that was written for TRL's `environment_factory`: its public methods are tools."""

from __future__ import annotations

import contextlib
import copy
import enum
import inspect
import random
import sys
import types
import typing
from collections.abc import Iterator
from typing import Any

from .values import accepted, plain, then

NOT_TOOLS = ("reset", "get_reward", "close")
JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


class ToolEnvironment:
    def __init__(self, instance: Any) -> None:
        self.instance = instance
        self._random_state = random.getstate()
        self._numpy_state: Any = None

    def describe(self) -> dict[str, Any]:
        kind = type(self.instance)
        methods = inspect.getmembers(kind, inspect.isfunction)
        names = [name for name, _ in methods if not name.startswith("_") and name not in NOT_TOOLS]
        return {
            "kind": "tools",
            "name": kind.__name__,
            "goal": inspect.cleandoc(kind.__doc__ or ""),
            "tools": [_tool(name, getattr(self.instance, name)) for name in names],
            "has_get_reward": hasattr(kind, "get_reward"),
        }

    def reset(self, arguments: dict[str, Any]) -> Any:
        if "seed" in arguments:
            self._seed(arguments["seed"])
        with self._own_generators():
            return then(self.instance.reset(**accepted(self.instance.reset, arguments)), self._reply)

    def step(self, action: dict[str, Any]) -> Any:
        tool = getattr(self.instance, action["tool_name"])
        hints = typing.get_type_hints(tool)
        arguments = {name: _as_hinted(value, hints.get(name)) for name, value in action["arguments"].items()}
        with self._own_generators():
            return then(tool(**arguments), self._reply)

    def reward(self) -> Any:
        if hasattr(self.instance, "get_reward"):
            with self._own_generators():
                return self.instance.get_reward()
        return getattr(self.instance, "reward", None)

    def copy(self) -> Any:
        """The instance as it is now. What cannot be copied, such as a client, is shared."""
        duplicate = copy.copy(self.instance)
        for name, value in getattr(duplicate, "__dict__", {}).items():
            with contextlib.suppress(Exception):
                duplicate.__dict__[name] = copy.deepcopy(value)
        return duplicate

    def _reply(self, result: Any) -> dict[str, Any]:
        done = getattr(self.instance, "done", None)
        return {"result": plain(result), "done": None if done is None or callable(done) else bool(done)}

    def _seed(self, seed: Any) -> None:
        generator = random.Random(str(seed))
        self._random_state = generator.getstate()
        if numpy := sys.modules.get("numpy"):
            self._numpy_state = numpy.random.RandomState(generator.getrandbits(32)).get_state()

    @contextlib.contextmanager
    def _own_generators(self) -> Iterator[None]:
        """Gives this instance the global generators to itself. TRL passes no seed, so such classes draw from those."""
        numpy: Any = sys.modules.get("numpy") if self._numpy_state else None
        random.setstate(self._random_state)
        if numpy:
            numpy.random.set_state(self._numpy_state)
        try:
            yield
        finally:
            self._random_state = random.getstate()
            if numpy:
                self._numpy_state = numpy.random.get_state()


def _tool(name: str, method: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(method)
    signature = inspect.signature(method).parameters.values()
    parameters = [each for each in signature if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    return {
        "name": name,
        "docstring": inspect.getdoc(method) or "",
        "properties": {each.name: _schema(hints.get(each.name, str)) for each in parameters},
        "required": [each.name for each in parameters if each.default is each.empty],
    }


def _schema(hint: Any) -> dict[str, Any]:
    """The JSON Schema of a type hint."""
    origin = typing.get_origin(hint) or hint
    members = typing.get_args(hint)
    if hint in JSON_TYPES:
        return {"type": JSON_TYPES[hint]}
    if origin is typing.Literal:
        return {"enum": plain(members)}
    if isinstance(hint, enum.EnumMeta):
        return {"enum": plain(list(hint))}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": list(map(_schema, members))}
    if origin is tuple and members and ... not in members:
        return {"type": "array", "prefixItems": list(map(_schema, members)), "minItems": len(members), "items": False}
    if origin in (list, tuple, set):
        return {"type": "array", "items": _schema(members[0]) if members else {}}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(members[1]) if members else True}
    return {}


def _as_hinted(value: Any, hint: Any) -> Any:
    return hint(value) if isinstance(hint, enum.EnumMeta) else value
