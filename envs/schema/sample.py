"""Values that fit a normalised schema: random ones, and the plain choices one by one."""

import itertools
import json
import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from envs.schema.normalise import DEFAULT_FREE_KEYS, Schema

WORDS = ("yes", "no", "a", "b", "0", "1", "2", "check", "done", "next", "up", "left")
OPEN_SPAN = 10
MAX_WALKED_BYTES = 400
MAX_LISTED_NUMBERS = 12
MAX_LISTED_ITEMS = 32


def random_value(node: Schema, rng: random.Random, words: Sequence[str] = WORDS) -> Any:
    if "enum" in node:
        return rng.choice(node["enum"])
    if "anyOf" in node:
        return random_value(rng.choice(node["anyOf"]), rng, words)
    match node["type"]:
        case "object":
            if values := node["additionalProperties"]:
                count = rng.randint(0, min(node["maxProperties"], DEFAULT_FREE_KEYS))
                return {rng.choice(words): random_value(values, rng, words) for _ in range(count)}
            return {
                name: random_value(field, rng, words)
                for name, field in node["properties"].items()
                if name in node["required"] or rng.random() < 0.5
            }
        case "array":
            count = rng.randint(node["minItems"], min(node["maxItems"], node["minItems"] + 3))
            return [random_value(item, rng, words) for item in _items(node, count)]
        case "string":
            return fit_text(node, " ".join(rng.choices(words, k=rng.choice((1, 1, 2, 4)))), rng)
        case "integer" | "number":
            first, last, unit = _grid(node)
            return _number(node, rng.randint(first, last) * unit)
        case "boolean":
            return rng.random() < 0.5
    return None


def listed_values(node: Schema, texts: Callable[[Schema], list[str]], most: int) -> list[Any]:
    """Up to `most` values: every closed choice, the ends of each range, and `texts` for free strings."""
    return list(itertools.islice(_listed(node, texts, most), most))


def fit_text(node: Schema, text: str, rng: random.Random) -> str:
    """`text` cut or padded to the node's length, or a random match where the node has a pattern."""
    if "pattern" in node or "format" in node:
        return _random_match(node, rng)
    return text[: node.get("maxLength")].ljust(node.get("minLength", 0), "x")


def _listed(node: Schema, texts: Callable[[Schema], list[str]], most: int) -> Iterator[Any]:
    if "enum" in node:
        yield from node["enum"]
    elif "anyOf" in node:
        # In turns, so that one large variant cannot crowd out the others.
        missing = object()
        rounds = itertools.zip_longest(*(_listed(v, texts, most) for v in node["anyOf"]), fillvalue=missing)
        yield from (value for values in rounds for value in values if value is not missing)
    elif node["type"] == "object":
        fields = node["properties"]
        names = [name for name in fields if name in node["required"]]
        shapes = [names] if len(names) == len(fields) else [names, list(fields)]
        for shape in shapes:
            columns = [listed_values(fields[name], texts, most) for name in shape]
            yield from (dict(zip(shape, row, strict=True)) for row in _combinations(columns, most // len(shapes)))
    elif node["type"] == "array":
        longest = min(node["maxItems"], max(node["minItems"], MAX_LISTED_ITEMS))
        for count in dict.fromkeys((node["minItems"], longest)):
            columns = [listed_values(item, texts, most) for item in _items(node, count)]
            yield [column[place % len(column)] for place, column in enumerate(columns)]
    elif node["type"] == "string":
        yield from texts(node)
    elif node["type"] in ("integer", "number"):
        first, last, unit = _grid(node)
        few = last - first < MAX_LISTED_NUMBERS
        places = range(first, last + 1) if few else (first, last, (first + last) // 2)
        yield from (_number(node, place * unit) for place in places)
        if not {"maximum", "exclusiveMaximum"} & set(node):
            yield _number(node, (abs(last) + 1) * 100_000 * unit)
    else:
        yield from (False, True) if node["type"] == "boolean" else (None,)


def _combinations(columns: list[list[Any]], most: int) -> Iterator[tuple[Any, ...]]:
    """All of them if they are few, else a spread in which every value of every column comes early."""
    if math.prod(map(len, columns)) <= max(most, 1):
        yield from itertools.product(*columns)
        return
    longest, rng = max(map(len, columns)), random.Random(0)
    for place in range(max(most, 1)):
        yield tuple(c[place % len(c)] if place < longest else rng.choice(c) for c in columns)


def _items(node: Schema, count: int) -> list[Schema]:
    return node.get("prefixItems") or [node["items"]] * count


def _grid(node: Schema) -> tuple[int, int, Fraction]:
    """The allowed numbers as multiples `first` to `last` of a unit."""
    bounds = {key: Fraction(str(node[key])) for key in node if key.lower().endswith(("minimum", "maximum"))}
    low = max((value for key, value in bounds.items() if key.lower().endswith("minimum")), default=None)
    high = min((value for key, value in bounds.items() if key.lower().endswith("maximum")), default=None)
    unit = Fraction(str(node.get("multipleOf", 1)))
    span = OPEN_SPAN * max(unit, Fraction(1))
    if low is None:
        low = Fraction(0) if high is None or high > 0 else high - span
    if high is None:
        high = low + span
    if node["type"] == "integer":
        unit = Fraction(unit.numerator)
    elif "multipleOf" not in node:
        unit = Fraction(10) ** (math.floor(math.log10(high - low)) - 2) if high > low else abs(low) or unit
    first, last = math.ceil(low / unit), math.floor(high / unit)
    first += first * unit == bounds.get("exclusiveMinimum")
    last -= last * unit == bounds.get("exclusiveMaximum")
    return min(first, last), last, unit


def _number(node: Schema, value: Fraction) -> int | float:
    return int(value) if node["type"] == "integer" else float(value)


@cache
def _bytes() -> LLTokenizer:
    return LLTokenizer("byte")


def _random_match(node: Schema, rng: random.Random) -> str:
    """Walks the string's grammar a byte at a time, preferring letters and digits."""
    # A pattern may match anywhere, and a walk that is free to wander would hardly ever spell it.
    whole = node | {"pattern": f"^({node['pattern']})$"} if re.fullmatch(r"[^^$]+", node.get("pattern", "")) else node
    grammar = LLMatcher.grammar_from_json_schema(whole)
    if LLMatcher.validate_grammar(grammar):
        grammar = LLMatcher.grammar_from_json_schema(node)
    matcher, text = LLMatcher(_bytes(), grammar, log_level=0), bytearray()
    while not matcher.is_stopped() and len(text) < node.get("minLength", 0) + MAX_WALKED_BYTES:
        allowed = [byte for byte, bias in enumerate(matcher.compute_logit_bias()[:256]) if bias]
        if not allowed:
            break
        plain = [byte for byte in allowed if bytes([byte]).isalnum()]
        marks = [byte for byte in allowed if byte in b"@.-:/ "]
        if ord('"') in allowed and not text.endswith(b"\\") and rng.random() < 0.4:
            byte = ord('"')
        else:
            byte = rng.choice(marks if marks and rng.random() < 0.2 else plain or allowed)
        matcher.consume_token(byte)
        text.append(byte)
    return json.loads(text) if matcher.is_accepting() else "x"  # The caller validates, and tries again.
