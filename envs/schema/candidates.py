"""Proposes choices for a free string, and builds the actions in which to try them on the server.

A candidate is a set of values that the field might be limited to. A carrier is an otherwise plain action that one such
value is put into. `envs.sources.choices` sends them, and keeps a candidate if the server tells its values from junk.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from envs.core.observation import leaves, lookup
from envs.core.records import Action, Observation
from envs.schema.budgets import name_words
from envs.schema.guess import MOVE_WORDS, Guess, description_of, legal_lists, nodes_by_path
from envs.schema.listings import listings
from envs.schema.nodes import Schema, accepts, tag_of, variants
from envs.schema.patterns import FILLER
from envs.schema.sample import fit_text, random_value

Origin = Literal["legal list", "complaint", "description", "docstring", "goal", "observation"]
EVIDENCE: dict[Origin, str] = {
    "legal list": "the server treats those values differently from junk in this field",
    "complaint": "the server lists them when it is sent junk, and treats them differently",
    "description": "its description lists them, and the server treats them differently from junk",
    "docstring": "the action's description lists them, and the server treats them differently from junk",
    "goal": "the goal lists them, and the server treats them differently from junk",
    "observation": "the first observation lists them, and the server treats them differently from junk",
}
REFERENCE_WORDS = {"id", "ids", "path", "file", "sku", "date"}
VERB_WORDS = {*MOVE_WORDS, "type", "verb", "tool", "operation", "decision"}
MAX_TAG_VALUES = 3


@dataclass(frozen=True)
class Candidate:
    """Values that a field might be limited to, and where they were read."""

    origin: Origin
    values: tuple[str, ...]
    source: str | None = None  # For a legal list, its path in the observation.

    def values_at(self, observation: Observation) -> list[str]:
        """The values on this turn. Only those of a legal list change."""
        listed = lookup(observation, self.source) if self.source else None
        if isinstance(listed, list) and listed:
            return list(map(str, listed))
        return list(self.values)

    @property
    def guess(self) -> Guess:
        """The guess to record, once the server has confirmed this candidate."""
        return Guess(self.source or list(self.values), EVIDENCE[self.origin])


def open_strings(schema: Schema) -> list[str]:
    """The paths of the fields that take any text, in every kind of action that has them."""
    nodes = nodes_by_path(schema)
    # Choices for `name` would also bind `inner.name`.
    inner_names = {path.rpartition(".")[2] for path in nodes if "." in path}
    return [path for path in nodes if path not in inner_names and all(map(_takes_any_text, nodes[path]))]


def legal_candidates(schema: Schema, path: str, observation: Observation) -> list[Candidate]:
    """The observation's legal lists that might be for this field."""
    sources = [source for source, paths in legal_lists(schema, observation).items() if path in paths]
    return [Candidate("legal list", tuple(map(str, lookup(observation, source))), source) for source in sources]


def described_candidates(schema: Schema, path: str) -> list[Candidate]:
    """The lists in the field's own description."""
    node = _node_at(schema, path)
    return _candidates_in(description_of(schema, path, node), "description", node)


def complaint_candidates(schema: Schema, path: str, complaint: str) -> list[Candidate]:
    """The lists in what the server said when this field held junk."""
    return _candidates_in(complaint, "complaint", _node_at(schema, path))


def prose_candidates(schema: Schema, path: str, goal: str, observation: Observation) -> list[Candidate]:
    """The lists in text that is not about this field alone: the action's docstring, the goal and the observation."""
    node = _node_at(schema, path)
    docstrings = [str(variant.get("description", "")) for variant in _variants_with(schema, path)]
    found = _candidates_in("\n\n".join(docstrings), "docstring", node)
    found += _candidates_in(goal, "goal", node)
    for text in texts_in(observation):
        found += _candidates_in(text, "observation", node)
    return found


def texts_in(observation: Observation) -> list[str]:
    return [value for _, value in leaves(observation) if isinstance(value, str)]


def is_reference(path: str) -> bool:
    """Whether the field names a thing in the episode, such as a file. Things come and go, so no list of them holds."""
    return _last_word(path) in REFERENCE_WORDS


def names_a_move(path: str) -> bool:
    """Whether the field's name suggests that it says what to do, as `command` and `action_type` do."""
    return _last_word(path) in VERB_WORDS


def carriers(schema: Schema, path: str) -> list[list[Action]]:
    """For each kind of action that has the field, a few plain actions to put a value into, the likeliest first."""
    return [list(_carriers(variant, path)) for variant in _variants_with(schema, path)]


def with_value(carrier: Any, path: str, value: str) -> Any:
    """A copy of the carrier with `value` at `path`. In a list, every item gets it."""
    if isinstance(carrier, list):
        return [with_value(item, path, value) for item in carrier]
    if not path:
        return value
    name, _, rest = path.partition(".")
    return {**carrier, name: with_value(carrier.get(name, {}), rest, value)}


def _last_word(path: str) -> str:
    words = name_words(path)
    return words[-1] if words else ""


def _takes_any_text(node: Schema) -> bool:
    not_null = [variant for variant in variants(node) if variant.get("type") != "null"]
    if len(not_null) != 1:
        return False
    [variant] = not_null
    return variant.get("type") == "string" and "pattern" not in variant and "format" not in variant


def _node_at(schema: Schema, path: str) -> Schema:
    return nodes_by_path(schema)[path][0]


def _variants_with(node: Schema, path: str) -> list[Schema]:
    return [variant for variant in variants(node) if path in nodes_by_path(variant)]


def _candidates_in(text: str, origin: Origin, node: Schema) -> list[Candidate]:
    fitting = [values for values in listings(text) if all(accepts(node, value) for value in values)]
    return [Candidate(origin, tuple(values)) for values in fitting]


def _carriers(variant: Schema, path: str) -> Iterator[Action]:
    """One action for each likely value of the tag.

    The server may read a field under one value of the tag only, and the field's name or description often says which.
    """
    action = _plain_value(variant, path)
    tag = tag_of(variant)
    if tag is None:
        yield action
        return
    description = description_of(variant, path, _node_at(variant, path))
    field_words = set(name_words(f"{path} {description}"))

    def shared_words(tag_value: Any) -> int:
        return len(field_words & set(name_words(str(tag_value))))

    likeliest_first = sorted(variant["properties"][tag]["enum"], key=shared_words, reverse=True)
    for value in likeliest_first[:MAX_TAG_VALUES]:
        yield {**action, tag: value}


def _plain_value(node: Schema, path: str) -> Any:
    """A value with only the required fields, and those that lead to `path`."""
    leading_there = _variants_with(node, path) if path else []
    node = (leading_there or variants(node))[0]
    if "enum" in node:
        return node["enum"][0]
    if "items" in node:
        length = max(node["minItems"], 1 if path else 0)
        return [_plain_value(node["items"], path)] * length
    if "properties" in node:
        wanted, _, rest = path.partition(".")
        value = {}
        for name, field in node["properties"].items():
            if name == wanted:
                value[name] = _plain_value(field, rest)
            elif name in node["required"]:
                value[name] = _plain_value(field, "")
        return value
    rng = random.Random(0)
    if node["type"] == "string":
        listed = listings(str(node.get("description", "")))
        return fit_text(node, listed[0][0] if listed else FILLER, rng)
    return random_value(node, rng)
