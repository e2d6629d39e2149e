"""Sets of values that a free string might be limited to, and actions in which to try them on the server."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from envs.core.observation import leaves, lookup
from envs.core.records import Action, Observation
from envs.schema.budgets import name_words
from envs.schema.guess import ANY_MOVE, Guess, description_of, legal_lists, nodes_by_path
from envs.schema.listings import listings
from envs.schema.normalise import Schema, accepts, tag_of, variants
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
# Such a field names a thing in the episode, and things come and go.
REFERENCE_WORDS = {"id", "ids", "path", "file", "sku", "date"}
MAX_TAG_VALUES = 3
FILLER = "x"


@dataclass(frozen=True)
class Candidate:
    origin: Origin
    values: tuple[str, ...]
    source: str | None = None  # for a legal list, its path in the observation

    def values_at(self, observation: Observation) -> list[str]:
        listed = lookup(observation, self.source) if self.source else None
        return list(map(str, listed if isinstance(listed, list) and listed else self.values))

    @property
    def guess(self) -> Guess:
        return Guess(self.source or list(self.values), EVIDENCE[self.origin])


def open_strings(schema: Schema) -> list[str]:
    """The paths of the fields that take any text, in every kind of action that has them."""
    nodes = nodes_by_path(schema)
    # Choices for `name` would also bind `inner.name`.
    inner_names = {path.rpartition(".")[2] for path in nodes if "." in path}
    return [path for path in nodes if path not in inner_names and all(map(_is_open, nodes[path]))]


def legal_candidates(schema: Schema, path: str, observation: Observation) -> list[Candidate]:
    sources = [source for source, paths in legal_lists(schema, observation).items() if path in paths]
    return [Candidate("legal list", tuple(map(str, lookup(observation, source))), source) for source in sources]


def described_candidates(schema: Schema, path: str) -> list[Candidate]:
    node = nodes_by_path(schema)[path][0]
    return _fitting(node, "description", description_of(schema, path, node))


def complaint_candidates(schema: Schema, path: str, complaint: str) -> list[Candidate]:
    return _fitting(nodes_by_path(schema)[path][0], "complaint", complaint)


def prose_candidates(schema: Schema, path: str, goal: str, observation: Observation) -> list[Candidate]:
    """What is listed in text that is not about this field alone."""
    node = nodes_by_path(schema)[path][0]
    docstrings = (str(kind.get("description", "")) for kind in variants(schema) if _has(kind, path))
    return [
        *_fitting(node, "docstring", "\n\n".join(docstrings)),
        *_fitting(node, "goal", goal),
        *(each for text in texts_in(observation) for each in _fitting(node, "observation", text)),
    ]


def texts_in(observation: Observation) -> list[str]:
    return [value for _, value in leaves(observation) if isinstance(value, str)]


def is_reference(path: str) -> bool:
    return bool(REFERENCE_WORDS.intersection(name_words(path)[-1:]))


def names_a_move(path: str) -> bool:
    return bool({*ANY_MOVE, "type", "verb", "tool", "operation", "decision"}.intersection(name_words(path)[-1:]))


def carriers(schema: Schema, path: str) -> list[list[Action]]:
    """For each kind of action that has the field, a few plain actions to put a value into, the likeliest first."""
    return [list(_carriers(kind, path)) for kind in variants(schema) if _has(kind, path)]


def with_value(carrier: Any, path: str, value: str) -> Any:
    if isinstance(carrier, list):
        return [with_value(item, path, value) for item in carrier]
    if not path:
        return value
    name, _, rest = path.partition(".")
    return {**carrier, name: with_value(carrier.get(name, {}), rest, value)}


def _is_open(node: Schema) -> bool:
    kinds = [kind for kind in variants(node) if kind.get("type") != "null"]
    return len(kinds) == 1 and kinds[0].get("type") == "string" and not {"pattern", "format"} & set(kinds[0])


def _has(node: Schema, path: str) -> bool:
    return path in nodes_by_path(node)


def _fitting(node: Schema, origin: Origin, text: str) -> list[Candidate]:
    return [Candidate(origin, tuple(values)) for values in listings(text) if all(accepts(node, v) for v in values)]


def _carriers(kind: Schema, path: str) -> Iterator[Action]:
    """A field may be read under one value of the tag only, and its name or description often says which."""
    action = _plain(kind, path)
    tag = tag_of(kind)
    if tag is None:
        yield action
        return
    about = set(name_words(f"{path} {description_of(kind, path, nodes_by_path(kind)[path][0])}"))
    values = sorted(kind["properties"][tag]["enum"], key=lambda value: -len(about & set(name_words(str(value)))))
    for value in values[:MAX_TAG_VALUES]:
        yield {**action, tag: value}


def _plain(node: Schema, path: str) -> Any:
    """A value with the required fields, and with those that lead to `path`."""
    node = next((kind for kind in variants(node) if path and _has(kind, path)), variants(node)[0])
    if "enum" in node:
        return node["enum"][0]
    if "items" in node:
        return [_plain(node["items"], path)] * max(node["minItems"], 1 if path else 0)
    if "properties" in node:
        wanted, _, rest = path.partition(".")
        names = [name for name in node["properties"] if name == wanted or name in node["required"]]
        return {name: _plain(node["properties"][name], rest if name == wanted else "") for name in names}
    rng = random.Random(0)
    if node["type"] == "string":
        listed = listings(str(node.get("description", "")))
        return fit_text(node, listed[0][0] if listed else FILLER, rng)
    return random_value(node, rng)
