"""Values that fit a normalised schema: drawn at random, or enumerated."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from envs.schema.nodes import Schema
from envs.schema.normalise import DEFAULT_FREE_KEYS
from envs.schema.numbers import grid_of
from envs.schema.patterns import FILLER, random_match

TextsFor = Callable[[Schema], list[str]]  # The texts to try in a free string, given its node.

WORDS = ("yes", "no", "a", "b", "0", "1", "2", "check", "done", "next", "up", "left")
WORD_COUNTS = (1, 1, 2, 4)
MAX_EXTRA_ITEMS = 3  # In a random list, beyond its `minItems`.
MAX_LISTED_NUMBERS = 12
MAX_LISTED_ITEMS = 32
EXTREME_FACTOR = 100_000  # How far past its grid a number without a maximum is tried.


def random_value(node: Schema, rng: random.Random, words: Sequence[str] = WORDS) -> Any:
    """A random value for the node. Free text and free keys are made of `words`."""
    if "enum" in node:
        return rng.choice(node["enum"])
    if "anyOf" in node:
        return random_value(rng.choice(node["anyOf"]), rng, words)
    match node["type"]:
        case "object":
            return _random_object(node, rng, words)
        case "array":
            longest = min(node["maxItems"], node["minItems"] + MAX_EXTRA_ITEMS)
            length = rng.randint(node["minItems"], longest)
            return [random_value(item, rng, words) for item in _item_nodes(node, length)]
        case "string":
            word_count = rng.choice(WORD_COUNTS)
            return fit_text(node, " ".join(rng.choices(words, k=word_count)), rng)
        case "integer" | "number":
            grid = grid_of(node)
            return grid.value(rng.randint(grid.first, grid.last))
        case "boolean":
            return rng.random() < 0.5
    return None


def _random_object(node: Schema, rng: random.Random, words: Sequence[str]) -> dict[str, Any]:
    if free_values := node["additionalProperties"]:
        key_count = rng.randint(0, min(node["maxProperties"], DEFAULT_FREE_KEYS))
        return {rng.choice(words): random_value(free_values, rng, words) for _ in range(key_count)}
    return {
        name: random_value(field, rng, words)
        for name, field in node["properties"].items()
        if name in node["required"] or rng.random() < 0.5
    }


def fit_text(node: Schema, text: str, rng: random.Random) -> str:
    """`text` cut or padded to the node's length, or a random match where the node has a pattern."""
    if "pattern" in node or "format" in node:
        return random_match(node, rng)
    return text[: node.get("maxLength")].ljust(node.get("minLength", 0), FILLER)


def listed_values(node: Schema, texts: TextsFor, limit: int) -> list[Any]:
    """Enumerates up to `limit` values: every enum member, the ends of each range, and `texts` for free strings."""
    return list(itertools.islice(_values(node, texts, limit), limit))


def _values(node: Schema, texts: TextsFor, limit: int) -> Iterator[Any]:
    if "enum" in node:
        yield from node["enum"]
    elif "anyOf" in node:
        # Round robin, so that one large variant cannot crowd out the others.
        yield from _round_robin([_values(variant, texts, limit) for variant in node["anyOf"]])
    elif node["type"] == "object":
        yield from _objects(node, texts, limit)
    elif node["type"] == "array":
        yield from _arrays(node, texts, limit)
    elif node["type"] == "string":
        yield from texts(node)
    elif node["type"] in ("integer", "number"):
        yield from _numbers(node)
    elif node["type"] == "boolean":
        yield from (False, True)
    else:
        yield None


def _round_robin(iterators: list[Iterator[Any]]) -> Iterator[Any]:
    exhausted = object()
    for one_of_each in itertools.zip_longest(*iterators, fillvalue=exhausted):
        yield from (value for value in one_of_each if value is not exhausted)


def _objects(node: Schema, texts: TextsFor, limit: int) -> Iterator[dict[str, Any]]:
    """Objects with only the required fields, and then objects with every field."""
    fields = node["properties"]
    required = [name for name in fields if name in node["required"]]
    field_sets = [required]
    if len(required) < len(fields):
        field_sets.append(list(fields))
    for names in field_sets:
        columns = [listed_values(fields[name], texts, limit) for name in names]
        for row in _combinations(columns, max(1, limit // len(field_sets))):
            yield dict(zip(names, row, strict=True))


def _combinations(columns: list[list[Any]], limit: int) -> Iterator[tuple[Any, ...]]:
    """The columns' product if it is small enough, or else `limit` rows in which each value of a column comes early."""
    if math.prod(map(len, columns)) <= limit:
        yield from itertools.product(*columns)
        return
    longest = max(map(len, columns))
    rng = random.Random(0)
    for row in range(limit):
        if row < longest:
            yield tuple(column[row % len(column)] for column in columns)
        else:
            yield tuple(rng.choice(column) for column in columns)


def _arrays(node: Schema, texts: TextsFor, limit: int) -> Iterator[list[Any]]:
    """The shortest list and a long one, whose items cycle through their own values."""
    longest = min(node["maxItems"], max(node["minItems"], MAX_LISTED_ITEMS))
    for length in dict.fromkeys((node["minItems"], longest)):
        columns = [listed_values(item, texts, limit) for item in _item_nodes(node, length)]
        yield [column[position % len(column)] for position, column in enumerate(columns)]


def _numbers(node: Schema) -> Iterator[int | float]:
    """All of a short range, or its ends and its middle. Then a huge number, if there is no maximum."""
    grid = grid_of(node)
    if grid.last - grid.first < MAX_LISTED_NUMBERS:
        yield from map(grid.value, range(grid.first, grid.last + 1))
    else:
        yield from map(grid.value, (grid.first, grid.last, (grid.first + grid.last) // 2))
    if "maximum" not in node and "exclusiveMaximum" not in node:
        yield grid.value((abs(grid.last) + 1) * EXTREME_FACTOR)


def _item_nodes(node: Schema, length: int) -> list[Schema]:
    return node.get("prefixItems") or [node["items"]] * length
