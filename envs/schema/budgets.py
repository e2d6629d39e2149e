"""Token budgets: how many tokens a policy may spend on each free string, and on a whole action.

A free string is one without choices. When a budget runs out, the grammar closes the string or the action.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from envs.core.spec import ActionSpec
from envs.schema.nodes import Schema, variants

# A string's budget, by what it seems to hold.
SHORT_TOKENS = 32
TEXT_TOKENS = 128
REPLY_TOKENS = 256
PROGRAM_TOKENS = 512
# Rough costs, from which a turn's budget is added up.
CHOICE_TOKENS = 2
NUMBER_TOKENS = 6
ITEM_TOKENS = 8
SYNTAX_TOKENS = 24
MIN_TURN_TOKENS = 128
MAX_TURN_TOKENS = 1024

IDENTIFIER = re.compile(r"\b(id|name|date|time|path|file|filename|sku|key|url|type|kind|label)s?$")
PROGRAM = re.compile(r"\b(code|program|script|python|source|patch|diff|json|yaml|html|solution|proof|contents)\b")
REPLY = re.compile(
    r"\b(sql|query|response|reply|message|body|essay|report|summary|explanation|reasoning|rationale|suggestion)\b"
)
ANY_KEY = "*"  # Stands for every key of a free-form object.


@dataclass(frozen=True)
class Budgets:
    """An action's budgets, in tokens. Strings are looked up by JSON key, which is the same in every action format."""

    strings: dict[str, int]
    other_strings: int
    turn: int

    def string(self, key: str) -> int:
        return self.strings.get(key, self.other_strings)


class FreeString(NamedTuple):
    key: str  # The JSON key of the string, or of the list that holds it.
    node: Schema
    in_collection: bool  # Whether it is one entry of a list or of a free-form object.


def fit_budgets(schema: Schema, spec: ActionSpec) -> Budgets:
    """The budgets that the user has set, and for the rest, ones that fit the schema."""
    strings: dict[str, int] = {}
    for string in free_strings(schema):
        tokens = spec.string_tokens or _string_tokens(string)
        strings[string.key] = max(strings.get(string.key, 0), tokens)
    needed = _value_tokens(schema, strings) + SYNTAX_TOKENS
    turn = spec.max_tokens or min(max(needed, MIN_TURN_TOKENS), max_turn_tokens(spec))
    return Budgets(strings, other_strings=spec.string_tokens or SHORT_TOKENS, turn=turn)


def max_turn_tokens(spec: ActionSpec) -> int:
    """An upper bound on the turn's budget, for what must be sized before the schema is known."""
    return spec.max_tokens or max(MAX_TURN_TOKENS, (spec.string_tokens or 0) + SYNTAX_TOKENS)


def free_strings(node: Schema, key: str = "", in_collection: bool = False) -> Iterator[FreeString]:
    """Every string without choices, at any depth."""
    for variant in variants(node):
        if variant.get("type") == "string":
            described = {"description": node.get("description", ""), **variant}
            yield FreeString(key, described, in_collection)
        for name, field in variant.get("properties", {}).items():
            yield from free_strings(field, name, in_collection)
        for item in _item_nodes(variant):
            yield from free_strings(item, key, in_collection=True)
        if values := variant.get("additionalProperties"):
            yield from free_strings(values, ANY_KEY, in_collection=True)


def name_words(name: str) -> list[str]:
    """The words of a name in snake case or camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _item_nodes(node: Schema) -> list[Schema]:
    return [node["items"]] if "items" in node else node.get("prefixItems", [])


def _string_tokens(string: FreeString) -> int:
    """Sizes a string by its name and description.

    Too large a budget costs only time, and only if the model uses it, so a string of unknown purpose gets a fair one.
    """
    node = string.node
    name = " ".join(name_words(string.key))
    name_and_description = f"{name} {node['description']}".lower()
    is_identifier = IDENTIFIER.search(name) or "format" in node
    is_program = not is_identifier and PROGRAM.search(name_and_description)
    if string.key == ANY_KEY or (string.in_collection and not is_program):
        return SHORT_TOKENS  # One entry among many.
    if "maxLength" in node:
        return min(max(node["maxLength"], SHORT_TOKENS), PROGRAM_TOKENS)
    if is_identifier:
        return SHORT_TOKENS
    if is_program:
        return PROGRAM_TOKENS
    return REPLY_TOKENS if REPLY.search(name_and_description) else TEXT_TOKENS


def _value_tokens(node: Schema, strings: dict[str, int], key: str = "", in_list: bool = False) -> int:
    """About how many tokens a model samples for a long value of this node. Forced tokens do not count."""
    if "anyOf" in node:
        return max(_value_tokens(variant, strings, key, in_list) for variant in node["anyOf"])
    match node.get("type"):
        case "string":
            is_short_item = in_list and strings[key] <= SHORT_TOKENS
            return ITEM_TOKENS if is_short_item else strings[key]
        case "integer" | "number":
            return NUMBER_TOKENS
        case "array":
            item_tokens = max(_value_tokens(item, strings, key, in_list=True) for item in _item_nodes(node))
            return node["maxItems"] * (item_tokens + 1)  # One more for the comma.
        case "object" if values := node.get("additionalProperties"):
            return node["maxProperties"] * (ITEM_TOKENS + _value_tokens(values, strings, ANY_KEY))
        case "object":
            return sum(_value_tokens(field, strings, name, in_list) for name, field in node["properties"].items())
    return CHOICE_TOKENS
