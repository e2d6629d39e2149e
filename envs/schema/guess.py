"""What a schema leaves unsaid: a schema from an example, and choices from a description or observation."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from envs.core.observation import leaves
from envs.core.records import Observation
from envs.schema.budgets import name_words
from envs.schema.listings import stated_values
from envs.schema.normalise import Schema, accepts, variants

LEGAL_KEY = re.compile(r"(?:legal|valid|available|allowed|possible)_?(\w+?)s?", re.IGNORECASE)
ANY_MOVE = ("action", "move", "choice", "option", "command")
# Words that leave a field's meaning as it is: `action_type` takes an action, and `action_input` does not.
NEUTRAL_WORDS = {"type", "kind", "id", "name", "index", "path"}
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


@dataclass(frozen=True)
class Guess:
    choices: list[Any] | str  # as in `actions.choices`: the values, or the observation field that lists them
    evidence: str  # a clause that follows "because"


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


def stated_choices(schema: Schema, observation: Observation) -> dict[str, Guess]:
    """The choices that the server states outside its schema's enums. They need no confirming."""
    guesses = {}
    for path, nodes in nodes_by_path(schema).items():
        # Choices go by path, so every kind of action that has the field must state the same.
        stated = [stated_values(description_of(schema, path, node)) for node in nodes]
        if stated[0] and stated.count(stated[0]) == len(nodes) and all(node.get("type") == "string" for node in nodes):
            guesses[path] = Guess(stated[0], "its description says so")
    for source, paths in legal_lists(schema, observation).items():
        if owner := _owner(source, paths, schema):
            guesses[owner] = Guess(source, "that list plainly belongs to it")
    return guesses


def nodes_by_path(schema: Schema) -> dict[str, list[Schema]]:
    """Each field's schemas: one for each kind of action that has it."""
    nodes: dict[str, list[Schema]] = {}
    for path, node in fields(schema):
        nodes.setdefault(path, []).append(node)
    return nodes


def description_of(schema: Schema, path: str, node: Schema) -> str:
    """A field's own description, or else its entry in the docstring of the action's class."""
    if node.get("description"):
        return str(node["description"])
    entry = rf"^([ \t]*)(?:[-*] )?{re.escape(path)}(?: \([^()]*\))?[ \t]*:(.*(?:\n\1[ \t]+\S.*)*)"
    found = re.search(entry, str(schema.get("description", "")), re.MULTILINE)
    return found[2].strip() if found else ""


def legal_lists(schema: Schema, observation: Observation) -> dict[str, list[str]]:
    """Each list of legal values in the observation, with the paths of the fields that it might be for."""
    nodes = nodes_by_path(schema)
    found = {}
    for source, values in leaves(observation):
        stem = _stem(source)
        if not stem or not isinstance(values, list) or not values:
            continue
        fitting = [path for path in nodes if all(any(accepts(node, v) for node in nodes[path]) for v in values)]
        named = [path for path in fitting if stem in path.lower()]
        found[source] = [*named, *(path for path in fitting if path not in named and stem in ANY_MOVE)]
    return found


def _stem(source: str) -> str | None:
    """What a list of legal values is a list of: "move", for `legal_moves`."""
    named = LEGAL_KEY.fullmatch(source.rpartition(".")[2])
    return named[1].lower() if named else None


def _owner(source: str, paths: list[str], schema: Schema) -> str | None:
    """The one field among `paths` that a list of legal values plainly belongs to."""
    stem = _stem(source) or ""
    nodes = nodes_by_path(schema)

    def meaning(name: str) -> set[str]:
        return {word.removesuffix("s") for word in name_words(name.rpartition(".")[2])} - NEUTRAL_WORDS

    plainest_first = [
        [path for path in paths if all("enum" in node for node in nodes[path]) and stem in path.lower()],
        [path for path in paths if meaning(path) == meaning(stem)],
    ]
    if stem in ANY_MOVE:
        plainest_first += [[path for path in paths if meaning(path) <= set(ANY_MOVE)], paths]
    owners = next(filter(None, plainest_first), [])
    return owners[0] if len(owners) == 1 else None
