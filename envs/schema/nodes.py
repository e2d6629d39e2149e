"""Reads and builds the nodes of a normalised schema.

A node is the schema of one value, and has exactly one of `enum`, `anyOf` or a single `type`. The members of an `anyOf`
are its variants. At the top of an action schema, each variant is one kind of action.
"""

from typing import Any

from jsonschema import Draft202012Validator

Schema = dict[str, Any]


def variants(node: Schema) -> list[Schema]:
    """The members of a union. Any other node is its own only variant."""
    return node.get("anyOf", [node])


def union(nodes: list[Schema]) -> Schema:
    """A node that accepts what any of `nodes` accepts, with no nested unions and no duplicates."""
    members: list[Schema] = []
    for node in nodes:
        members += [variant for variant in variants(node) if variant not in members]
    return members[0] if len(members) == 1 else {"anyOf": members}


def tag_of(node: Schema) -> str | None:
    """The field that says what kind of action an object is: its first constant, or else its first enum."""
    enums = {name: field["enum"] for name, field in node.get("properties", {}).items() if "enum" in field}
    for name, values in enums.items():
        if len(values) == 1:
            return name
    return next(iter(enums), None)


def accepts(node: Schema, value: Any) -> bool:
    return Draft202012Validator(node).is_valid(value)


def without(node: Schema, *keywords: str) -> Schema:
    """A copy of the node that lacks these keywords."""
    return {keyword: value for keyword, value in node.items() if keyword not in keywords}


def only(node: Schema, *keywords: str) -> Schema:
    """Those of these keywords that the node has, in the order given."""
    return {keyword: node[keyword] for keyword in keywords if keyword in node}


def child_path(path: str, name: str) -> str:
    """The dotted path of a field of the object at `path`. The action itself is at the empty path."""
    return f"{path}.{name}" if path else name
