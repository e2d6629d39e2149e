"""How many tokens a policy may spend on each free string, and on a whole action."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from envs.core.spec import ActionSpec
from envs.schema.normalise import Schema, variants

SHORT_TOKENS = 32
TEXT_TOKENS = 128
REPLY_TOKENS = 256
PROGRAM_TOKENS = 512
MIN_TURN_TOKENS = 128
MAX_TURN_TOKENS = 1024
# Rough costs, from which a turn's budget is added up.
CHOICE_TOKENS = 2
NUMBER_TOKENS = 6
ITEM_TOKENS = 8
SYNTAX_TOKENS = 24

IDENTIFIER = re.compile(r"\b(id|name|date|time|path|file|filename|sku|key|url|type|kind|label)s?$")
PROGRAM = re.compile(r"\b(code|program|script|python|source|patch|diff|json|yaml|html|solution|proof|contents)\b")
REPLY = re.compile(
    r"\b(sql|query|response|reply|message|body|essay|report|summary|explanation|reasoning|rationale|suggestion)\b"
)
ANY_KEY = "*"


@dataclass(frozen=True)
class Budgets:
    """Strings go by the key that they stand under, which is the same in every action format."""

    strings: dict[str, int]
    other_strings: int
    turn: int

    def string(self, key: str) -> int:
        return self.strings.get(key, self.other_strings)


def fit_budgets(schema: Schema, spec: ActionSpec) -> Budgets:
    """The budgets that the user has set, and for the rest, ones that fit the schema."""
    strings: dict[str, int] = {}
    for key, node, in_list in free_strings(schema):
        strings[key] = max(strings.get(key, 0), spec.string_tokens or _string_tokens(key, node, in_list))
    needed = _value_tokens(schema, strings) + SYNTAX_TOKENS
    turn = spec.max_tokens or min(max(needed, MIN_TURN_TOKENS), max_turn_tokens(spec))
    return Budgets(strings, spec.string_tokens or SHORT_TOKENS, turn)


def max_turn_tokens(spec: ActionSpec) -> int:
    """A bound on the turn's budget, for what must be sized before the schema is known."""
    return spec.max_tokens or max(MAX_TURN_TOKENS, (spec.string_tokens or 0) + SYNTAX_TOKENS)


def free_strings(node: Schema, key: str = "", in_list: bool = False) -> Iterator[tuple[str, Schema, bool]]:
    """Each string without choices: the key that it stands under, its schema, and whether a list holds it."""
    for variant in variants(node):
        if variant.get("type") == "string":
            yield key, {"description": node.get("description", ""), **variant}, in_list
        for name, field in variant.get("properties", {}).items():
            yield from free_strings(field, name, in_list)
        for item in _items(variant):
            yield from free_strings(item, key, in_list=True)
        if values := variant.get("additionalProperties"):
            yield from free_strings(values, ANY_KEY, in_list=True)


def name_words(name: str) -> list[str]:
    """The words of a name in snake case or camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _items(node: Schema) -> list[Schema]:
    return [node["items"]] if "items" in node else node.get("prefixItems", [])


def _string_tokens(key: str, node: Schema, in_list: bool) -> int:
    """Too large a budget costs only time, and only if the model uses it, so an unknown string gets a fair one."""
    name = " ".join(name_words(key))
    about = f"{name} {node['description']}".lower()
    is_identifier = IDENTIFIER.search(name) or "format" in node
    is_program = not is_identifier and PROGRAM.search(about)
    if key == ANY_KEY or (in_list and not is_program):
        return SHORT_TOKENS  # One entry among many.
    if "maxLength" in node:
        return min(max(node["maxLength"], SHORT_TOKENS), PROGRAM_TOKENS)
    if is_identifier:
        return SHORT_TOKENS
    if is_program:
        return PROGRAM_TOKENS
    return REPLY_TOKENS if REPLY.search(about) else TEXT_TOKENS


def _value_tokens(node: Schema, strings: dict[str, int], key: str = "", in_list: bool = False) -> int:
    """About how many tokens a model chooses in a long value of this schema."""
    if "anyOf" in node:
        return max(_value_tokens(variant, strings, key, in_list) for variant in node["anyOf"])
    match node.get("type"):
        case "string":
            return ITEM_TOKENS if in_list and strings[key] <= SHORT_TOKENS else strings[key]
        case "integer" | "number":
            return NUMBER_TOKENS
        case "array":
            item = max(_value_tokens(each, strings, key, in_list=True) for each in _items(node))
            return node["maxItems"] * (item + 1)
        case "object" if values := node.get("additionalProperties"):
            return node["maxProperties"] * (ITEM_TOKENS + _value_tokens(values, strings, ANY_KEY))
        case "object":
            return sum(_value_tokens(field, strings, name, in_list) for name, field in node["properties"].items())
    return CHOICE_TOKENS
