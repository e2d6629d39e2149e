"""Lists every action of a schema that allows only a few."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any

from envs.core.records import Action, canonical
from envs.schema.nodes import Schema
from envs.schema.numbers import grid_of

MAX_CLOSED_ACTIONS = 256
_ABSENT = object()  # stands for an optional field that is left out


class _Open(Exception):
    """The node allows free text, a fraction, or too many values."""


def closed_actions(schema: Schema) -> list[Action] | None:
    """Every action of a normalised schema, or None if there are more than `MAX_CLOSED_ACTIONS`."""
    try:
        return list({canonical(action): action for action in _values(schema)}.values())
    except _Open:
        return None


def _values(node: Schema) -> list[Any]:
    values: list[Any]
    if "enum" in node:
        values = node["enum"]
    elif "anyOf" in node:
        values = [value for variant in node["anyOf"] for value in _values(variant)]
    elif node["type"] == "boolean":
        values = [False, True]
    elif node["type"] == "null":
        values = [None]
    elif node["type"] == "integer":
        values = _integers(node)
    elif node["type"] == "object" and not node["additionalProperties"]:
        values = _objects(node)
    elif node["type"] == "array":
        values = _lists(node)
    else:
        raise _Open
    _require_few(len(values))
    return values


def _integers(node: Schema) -> list[Any]:
    has_lower_bound = "minimum" in node or "exclusiveMinimum" in node
    has_upper_bound = "maximum" in node or "exclusiveMaximum" in node
    if not (has_lower_bound and has_upper_bound):
        raise _Open
    grid = grid_of(node)
    _require_few(grid.last - grid.first + 1)
    return [grid.value(index) for index in range(grid.first, grid.last + 1)]


def _objects(node: Schema) -> list[dict[str, Any]]:
    fields = {
        name: _values(field) if name in node["required"] else [_ABSENT, *_values(field)]
        for name, field in node["properties"].items()
    }
    return [
        {name: value for name, value in zip(fields, combination, strict=True) if value is not _ABSENT}
        for combination in _combinations(fields.values())
    ]


def _lists(node: Schema) -> list[list[Any]]:
    if "prefixItems" in node:
        return [list(items) for items in _combinations([_values(item) for item in node["prefixItems"]])]
    choices = _values(node["items"])
    lengths = range(node["minItems"], node["maxItems"] + 1)
    return [list(items) for length in lengths for items in _combinations([choices] * length)]


def _combinations(choices: Collection[list[Any]]) -> Iterator[tuple[Any, ...]]:
    """Every way to pick one value from each list."""
    _require_few(math.prod(map(len, choices)))
    return itertools.product(*choices)


def _require_few(count: int) -> None:
    if count > MAX_CLOSED_ACTIONS:
        raise _Open
