"""Converts between the user's values and JSON."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from collections.abc import Callable, Mapping
from typing import Any

JSON_SCALARS = (str, int, float, bool, type(None))


class Refusal(Exception):
    """A request that is wrong in itself, as an unknown action is. The user's code has no part in it."""


class Fields(dict):
    """A dict whose items are attributes too, for code that was written for a typed observation or record."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no field `{name}`, only: {', '.join(self)}") from None

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return dict(self)


def plain(value: Any) -> Any:
    """The value as JSON can hold it. Anything unknown becomes its text."""
    if type(value) in JSON_SCALARS:
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, JSON_SCALARS):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    if hasattr(value, "tolist"):  # NumPy and torch
        return plain(value.tolist())
    if hasattr(value, "model_dump"):
        return plain(value.model_dump())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(dataclasses.asdict(value))
    return str(value)


def then(result: Any, convert: Callable[[Any], Any]) -> Any:
    """Converts what the user's function returned. If the function is async, so is this."""
    if not inspect.isawaitable(result):
        return convert(result)

    async def awaited() -> Any:
        return convert(await result)

    return awaited()


def accepted(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of the keyword arguments that the function takes."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {key: value for key, value in arguments.items() if takes_all or key in parameters}
