"""Token budgets for vLLM, which cannot close a string after a number of tokens. The schema limits its characters."""

from typing import Any

from envs.schema.budgets import ANY_KEY, Budgets
from envs.schema.normalise import Schema

CHARS_PER_TOKEN = 4


def with_max_lengths(node: Schema, budgets: Budgets, key: str = "") -> Schema:
    """Returns the schema with a `maxLength` on each free string. `key` is the one that the node stands under."""
    if node.get("type") == "string" and "pattern" not in node and "format" not in node:
        budget = CHARS_PER_TOKEN * budgets.string(key)
        max_length = min(node.get("maxLength", budget), budget)
        return node | {"maxLength": max(node.get("minLength", 0), max_length)}

    bounded = dict(node)
    if "items" in node:
        bounded["items"] = with_max_lengths(node["items"], budgets, key)
    if node.get("additionalProperties"):
        bounded["additionalProperties"] = with_max_lengths(node["additionalProperties"], budgets, ANY_KEY)
    for keyword in ("anyOf", "prefixItems"):
        if keyword in node:
            bounded[keyword] = [with_max_lengths(child, budgets, key) for child in node[keyword]]
    if "properties" in node:
        fields = node["properties"].items()
        bounded["properties"] = {name: with_max_lengths(field, budgets, name) for name, field in fields}
    return bounded


def has_full_string(value: Any, budgets: Budgets, key: str = "") -> bool:
    """Whether a string in the JSON value has just the length that its budget allows."""
    if isinstance(value, dict):
        return any(has_full_string(item, budgets, name) for name, item in value.items())
    if isinstance(value, list):
        return any(has_full_string(item, budgets, key) for item in value)
    return isinstance(value, str) and len(value) == CHARS_PER_TOKEN * budgets.string(key)
