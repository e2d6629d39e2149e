"""Infers what a server leaves out of its schema: the schema itself from an example, and the choices of a field.

Choices come from a field's description, or from a legal list: an observation field, such as `legal_moves`, that lists
the values allowed on this turn.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from envs.core.observation import leaves
from envs.core.records import Observation
from envs.schema.budgets import name_words
from envs.schema.listings import stated_values
from envs.schema.nodes import Schema, accepts, child_path, variants

LEGAL_LIST_NAME = re.compile(r"(?:legal|valid|available|allowed|possible)_?(\w+?)s?", re.IGNORECASE)
MOVE_WORDS = ("action", "move", "choice", "option", "command")
# Words that leave a field's meaning as it is: `action_type` takes an action, and `action_input` does not.
NEUTRAL_WORDS = {"type", "kind", "id", "name", "index", "path"}
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


@dataclass(frozen=True)
class Guess:
    """The choices that envlab has inferred for one field, and why."""

    choices: list[Any] | str  # As in `actions.choices`: the values, or the observation field that lists them.
    evidence: str  # A clause that follows "because".


def schema_from_example(value: Any) -> Schema:
    """A JSON Schema for values with the same fields and types as the example."""
    if value is None:
        return {}
    if isinstance(value, dict) and value:
        properties = {name: schema_from_example(item) for name, item in value.items()}
        return {"type": "object", "properties": properties, "required": list(value)}
    if isinstance(value, dict):
        return {"type": "object"}
    if isinstance(value, list):
        return {"type": "array", "items": schema_from_example(value[0]) if value else {}}
    return {"type": JSON_TYPES[type(value)]}


def fields(node: Schema, path: str = "") -> Iterator[tuple[str, Schema]]:
    """The dotted path and the node of every field, at any depth. A list adds nothing to the path."""
    for variant in variants(node):
        for name, field in variant.get("properties", {}).items():
            field_path = child_path(path, name)
            yield field_path, field
            yield from fields(field, field_path)
        if "items" in variant:
            yield from fields(variant["items"], path)


def nodes_by_path(schema: Schema) -> dict[str, list[Schema]]:
    """Each field's nodes: one for each kind of action that has the field."""
    nodes: dict[str, list[Schema]] = {}
    for path, node in fields(schema):
        nodes.setdefault(path, []).append(node)
    return nodes


def stated_choices(schema: Schema, observation: Observation) -> dict[str, Guess]:
    """By path, the choices that the server states outside its schema's enums. They need no confirming."""
    guesses = {}
    for path, nodes in nodes_by_path(schema).items():
        # Choices go by path, so every kind of action that has the field must state the same.
        values, *others = (stated_values(description_of(schema, path, node)) for node in nodes)
        all_agree = all(other == values for other in others)
        if values and all_agree and all(node.get("type") == "string" for node in nodes):
            guesses[path] = Guess(values, "its description says so")
    for source, paths in legal_lists(schema, observation).items():
        if owner := _owner(source, paths, schema):
            guesses[owner] = Guess(source, "that list plainly belongs to it")
    return guesses


def description_of(schema: Schema, path: str, node: Schema) -> str:
    """A field's own description, or else its entry in the docstring of the action's class."""
    if node.get("description"):
        return str(node["description"])
    # A line like "- name (type): text", and the lines that are indented under it.
    entry = rf"^([ \t]*)(?:[-*] )?{re.escape(path)}(?: \([^()]*\))?[ \t]*:(?P<text>.*(?:\n\1[ \t]+\S.*)*)"
    found = re.search(entry, str(schema.get("description", "")), re.MULTILINE)
    return found["text"].strip() if found else ""


def legal_lists(schema: Schema, observation: Observation) -> dict[str, list[str]]:
    """The path of each legal list in the observation, with the paths of the action fields that it might be for."""
    nodes = nodes_by_path(schema)
    found = {}
    for source, values in leaves(observation):
        noun = _listed_noun(source)
        if not noun or not isinstance(values, list) or not values:
            continue
        fitting = [path for path in nodes if _accepts_all(nodes[path], values)]
        paths = [path for path in fitting if noun in path.lower()]
        if noun in MOVE_WORDS:
            paths += [path for path in fitting if noun not in path.lower()]
        found[source] = paths
    return found


def _accepts_all(nodes: list[Schema], values: list[Any]) -> bool:
    return all(any(accepts(node, value) for node in nodes) for value in values)


def _listed_noun(source: str) -> str:
    """What a legal list is a list of: "move", for `legal_moves`. It is "" for any other field."""
    named = LEGAL_LIST_NAME.fullmatch(source.rpartition(".")[2])
    return named[1].lower() if named else ""


def _owner(source: str, paths: list[str], schema: Schema) -> str | None:
    """The field among `paths` that a legal list belongs to. The first rule that matches any must match only one."""
    noun = _listed_noun(source)
    nodes = nodes_by_path(schema)
    enum_paths = [path for path in paths if all("enum" in node for node in nodes[path])]
    matches_by_rule = [
        [path for path in enum_paths if noun in path.lower()],
        [path for path in paths if _meaning(path) == _meaning(noun)],
    ]
    if noun in MOVE_WORDS:
        matches_by_rule.append([path for path in paths if _meaning(path) <= set(MOVE_WORDS)])
        matches_by_rule.append(paths)
    for matches in matches_by_rule:
        if matches:
            return matches[0] if len(matches) == 1 else None
    return None


def _meaning(path: str) -> set[str]:
    """The singular words of a field's name that say what it takes."""
    return {word.removesuffix("s") for word in name_words(path.rpartition(".")[2])} - NEUTRAL_WORDS
