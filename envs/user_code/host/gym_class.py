"""Plays a Gymnasium `Env`."""

from __future__ import annotations

import importlib
import inspect
import math
import re
from typing import Any

from .values import Refusal, accepted, plain

MAX_BOX_VALUES = 32
MAX_LISTED_NUMBERS = 256
SIGNIFICANT_DIGITS = 4


class GymEnvironment:
    """An action is `{"action": value}`, or the fields of a `Dict` space. `names` stand for a discrete one's numbers."""

    def __init__(self, instance: Any, names: list[str]) -> None:
        self.instance = instance
        self.space = instance.action_space
        self.numpy = importlib.import_module("numpy")
        self.choices: list[Any] = []  # what a policy calls each action of a discrete space
        if _kind(self.space) == "Discrete":
            self.choices = names or list(range(int(self.space.start), int(self.space.start + self.space.n)))
            if len(self.choices) != self.space.n:
                raise Refusal(f"`env.action_names` has {len(names)} names, but there are {self.space.n} actions")
        elif names:
            raise Refusal(f"`env.action_names` is for a Discrete space, and the action space is {self.space}")
        self.has_names = bool(names)

    def describe(self) -> dict[str, Any]:
        core = getattr(self.instance, "unwrapped", self.instance)
        schema = {"enum": self.choices} if self.has_names else _schema(self.space)
        if _kind(self.space) != "Dict":
            schema = {"type": "object", "properties": {"action": schema}, "required": ["action"]}
        spec = getattr(self.instance, "spec", None)
        return {
            "kind": "gymnasium",
            "name": spec.id if spec else type(core).__name__,
            "goal": _first_paragraph(type(core).__doc__ or ""),
            "action_schema": schema | {"additionalProperties": False},
            "is_unnamed": bool(self.choices) and not self.has_names,
        }

    def reset(self, arguments: dict[str, Any]) -> dict[str, Any]:
        options = {name: value for name, value in arguments.items() if name != "seed"}
        keywords = {"seed": arguments.get("seed"), "options": options or None}
        observation, info = self.instance.reset(**accepted(self.instance.reset, keywords))
        return self._reply(observation, info)

    def step(self, action: dict[str, Any]) -> dict[str, Any]:
        if self.choices:
            value = int(self.space.start) + self.choices.index(action["action"])
        else:
            value = self._value(self.space, action if _kind(self.space) == "Dict" else action["action"])
        observation, reward, terminated, truncated, info = self.instance.step(value)
        return self._reply(observation, info) | {"reward": plain(reward), "done": bool(terminated or truncated)}

    def _reply(self, observation: Any, info: Any) -> dict[str, Any]:
        fields = _rounded(plain(observation))
        if not isinstance(fields, dict):
            fields = {"observation": fields}
        mask = self._mask(fields, info)
        if mask is not None:
            fields.pop("action_mask", None)
            fields["legal_actions"] = [choice for choice, is_legal in zip(self.choices, mask, strict=True) if is_legal]
        return {"observation": fields, "info": plain(info)}

    def _mask(self, fields: dict[str, Any], info: Any) -> Any:
        """The action mask, from wherever Gymnasium, PettingZoo or Stable Baselines would look for it."""
        if not self.choices:
            return None
        for holder in (info or {}, fields):
            if "action_mask" in holder:
                return holder["action_mask"]
        method = getattr(getattr(self.instance, "unwrapped", self.instance), "action_masks", None)
        return method() if callable(method) else None

    def _value(self, space: Any, value: Any) -> Any:
        kind = _kind(space)
        if kind == "Dict":
            return {name: self._value(inner, value[name]) for name, inner in space.items()}
        if kind == "Tuple":
            return tuple(map(self._value, space, value))
        if kind in ("Discrete", "Text"):
            return value
        return self.numpy.asarray(value, dtype=space.dtype).reshape(space.shape)


def _kind(space: Any) -> str:
    """The name of the Gymnasium class that the space is, or derives from."""
    return next((base.__name__ for base in type(space).__mro__ if base.__module__.startswith("gym")), "")


def _schema(space: Any) -> dict[str, Any]:
    """The JSON Schema of an action space. An array of any shape is written as one flat list."""
    kind = _kind(space)
    if kind == "Discrete":
        return _range("integer", int(space.start), int(space.start + space.n - 1))
    if kind == "Text":
        characters = "".join(f"\\x{ord(each):02x}" if each.isascii() else each for each in sorted(space.character_set))
        return {"type": "string", "minLength": space.min_length, "maxLength": space.max_length} | {
            "pattern": f"^[{characters}]*$"
        }
    if kind == "Dict":
        properties = {name: _schema(inner) for name, inner in space.items()}
        return {"type": "object", "properties": properties, "required": list(properties)}
    if kind == "Tuple":
        return _fixed_list(list(map(_schema, space)))
    if kind in ("Box", "MultiDiscrete", "MultiBinary") and math.prod(space.shape) <= MAX_BOX_VALUES:
        return _fixed_list(_array_items(space, kind))
    raise Refusal(
        f"its action space is {space}. envlab plays Discrete, Text, Dict and Tuple spaces, "
        f"and arrays of up to {MAX_BOX_VALUES} numbers"
    )


def _array_items(space: Any, kind: str) -> list[dict[str, Any]]:
    if kind == "MultiBinary":
        return [_range("integer", 0, 1)] * math.prod(space.shape)
    if kind == "MultiDiscrete":
        low, high = space.start, space.start + space.nvec - 1
    else:
        low, high = space.low, space.high
    number = "number" if space.dtype.kind == "f" else "integer"
    return [_range(number, *bounds) for bounds in zip(low.ravel().tolist(), high.ravel().tolist(), strict=True)]


def _range(number: str, low: float, high: float) -> dict[str, Any]:
    if number == "integer" and high - low < MAX_LISTED_NUMBERS:
        return {"enum": list(range(int(low), int(high) + 1))}
    bounds = {"minimum": low, "maximum": high}
    return {"type": number} | {name: bound for name, bound in bounds.items() if math.isfinite(bound)}


def _fixed_list(items: list[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "array", "prefixItems": items, "minItems": len(items), "maxItems": len(items)}


def _rounded(value: Any) -> Any:
    """Further digits of a measurement would cost tokens and tell a model nothing. Whole parts are kept."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    if isinstance(value, float):
        return round(value, 2) if abs(value) >= 100 else float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    return value


def _first_paragraph(docstring: str) -> str:
    """The first paragraph that is prose, and not a heading or a picture."""
    text = re.sub(r"(?m)^#.*$", "", inspect.cleandoc(docstring))
    paragraphs = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    return next((paragraph for paragraph in paragraphs if paragraph[:1].isalpha()), "")
