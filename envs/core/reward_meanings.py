"""What each part of a reward pays for, as an observation's schema describes it."""

from collections.abc import Iterator
from typing import Any

from envs.core.rendering import truncated
from envs.core.visibility import PARTS_KEY, REWARD_KEY, SIDE_KEYS

MAX_CHARS = 200
MAX_DEPTH = 3  # A schema may refer to itself.


def described_parts(schema: dict[str, Any]) -> dict[str, str]:
    """The descriptions of the fields that a reply's parts are read from, under the names that those parts get."""
    fields = _properties(schema, schema)
    owners = [fields, *(_properties(fields.get(key), schema) for key in SIDE_KEYS)]
    meanings: dict[str, str] = {}
    for owner in owners:
        for key, field in owner.items():
            if PARTS_KEY.fullmatch(key) or key == "reward":
                meanings |= dict(_descriptions(_properties(field, schema), schema))
            elif REWARD_KEY.fullmatch(key) and _may_be_number(field, schema):
                meanings |= dict(_descriptions({key: field}, schema))
    return meanings


def one_line(description: str) -> str:
    """The first paragraph, cut short if it is long."""
    text = " ".join(description.strip().partition("\n\n")[0].split())
    return truncated(text, MAX_CHARS)


def _descriptions(fields: dict[str, Any], root: dict[str, Any], depth: int = 1) -> Iterator[tuple[str, str]]:
    for key, field in fields.items():
        if inner := _properties(field, root):
            if depth < MAX_DEPTH:
                yield from ((f"{key}.{path}", text) for path, text in _descriptions(inner, root, depth + 1))
        elif isinstance(field, dict) and isinstance(field.get("description"), str) and _may_be_number(field, root):
            yield key, one_line(field["description"])


def _may_be_number(field: Any, root: dict[str, Any]) -> bool:
    return not any(variant.get("type") in ("string", "array", "object") for variant in _variants(field, root))


def _properties(node: Any, root: dict[str, Any]) -> dict[str, Any]:
    found = (variant.get("properties") for variant in _variants(node, root))
    return next((properties for properties in found if isinstance(properties, dict)), {})


def _variants(node: Any, root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The node and its alternatives, each with a reference to the schema's own definitions followed."""
    if not isinstance(node, dict):
        return
    alternatives = node.get("anyOf") or node.get("allOf")
    definitions = root.get("$defs") or root.get("definitions")
    for variant in [node, *(alternatives if isinstance(alternatives, list) else [])]:
        if isinstance(variant, dict) and "$ref" in variant and isinstance(definitions, dict):
            variant = definitions.get(str(variant["$ref"]).rpartition("/")[2])
        if isinstance(variant, dict):
            yield variant
