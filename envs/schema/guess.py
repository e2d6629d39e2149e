"""What a schema leaves unsaid: a schema from an example, and choices from a description or observation."""

import re
from collections.abc import Iterator
from typing import Any

from envs.observation import leaves
from envs.records import Observation
from envs.schema.normalise import Schema, accepts, variants

LEGAL_KEY = re.compile(r"(?:legal|valid|available|allowed|possible)_?(\w+?)s?", re.IGNORECASE)
ANY_MOVE = ("action", "move", "choice", "option", "command")
WORD = r"""['"`]?[\w.-]*\w['"`]?"""
SEPARATOR = r"\s*(?:,\s*(?:or\s+)?|\||/|\s+or\s+)\s*"
LISTING = re.compile(rf"(?:^|one of:?|either|:|\()\s*[\[{{]?({WORD}(?:{SEPARATOR}{WORD})+)[\]}})]?\.?\s*$", re.I)
OPEN_ENDED = re.compile(r"e\.g|example|such as|\blike\b|\betc\b|\.\.\.|format|separated", re.IGNORECASE)
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


def schema_from_example(value: Any) -> Schema:
    if isinstance(value, dict) and value:
        fields = {name: schema_from_example(item) for name, item in value.items()}
        return {"type": "object", "properties": fields, "required": list(value)}
    if isinstance(value, dict):
        return {"type": "object"}
    if isinstance(value, list):
        return {"type": "array", "items": schema_from_example(value[0]) if value else {}}
    return {"type": JSON_TYPES[type(value)]} if value is not None else {}


def fields(node: Schema, path: str = "") -> Iterator[tuple[str, Schema]]:
    """Every field at any depth, with its dotted path."""
    for variant in variants(node):
        for name, field in variant.get("properties", {}).items():
            where = f"{path}.{name}" if path else name
            yield where, field
            yield from fields(field, where)
        if "items" in variant:
            yield from fields(variant["items"], path)


def guess_choices(schema: Schema, observation: Observation) -> dict[str, list[Any] | str]:
    """Choices for fields, in the form of `actions.choices`."""
    guesses: dict[str, list[Any] | str] = {}
    every = list(fields(schema))
    for path, field in every:
        # A class's docstring may describe its fields, a line each.
        line = re.search(rf"^\s*{re.escape(path)}(:.*)$", str(schema.get("description", "")), re.MULTILINE)
        description = str(field.get("description") or (line[1] if line else ""))
        if field.get("type") == "string" and (values := described_values(description)):
            guesses[path] = values
    for source, values in leaves(observation):
        named = LEGAL_KEY.fullmatch(source.rpartition(".")[2])
        if not named or not isinstance(values, list) or not values:
            continue
        stem = named[1].lower()
        paths = dict.fromkeys(path for path, _ in every)
        fitting = [p for p in paths if all(any(accepts(f, v) for q, f in every if q == p) for v in values)]
        matching = [path for path in fitting if stem in path.lower()]
        if not matching and stem in ANY_MOVE:
            matching = [p for p in fitting if any(word in p.lower() for word in (*ANY_MOVE, "type"))] or fitting
        if len(matching) == 1:
            guesses[matching[0]] = source
    return guesses


def described_values(description: str) -> list[str]:
    """The values in a description such as "One of: buy, sell, hold". Examples do not count."""
    listing = LISTING.search(re.sub(r"""(?<=['"`]) \([^(),]*\)""", "", description))  # As in "stop" (ends it).
    if not listing or OPEN_ENDED.search(description):
        return []
    values = re.split(SEPARATOR, listing[1])
    announced = re.search(r"one of|either", description, re.IGNORECASE) or "|" in listing[1]
    if not (announced or len(values) > 2 or all(value[0] in "'\"`" for value in values)):
        return []
    return [value.strip("'\"`") for value in values]
