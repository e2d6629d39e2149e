"""Applies the settings `actions.drop`, `actions.fix` and `actions.choices` to a normalised schema."""

import difflib
from collections.abc import Container
from typing import Any

from envs.core.errors import SchemaError
from envs.core.records import canonical
from envs.core.spec import ActionSpec
from envs.schema.guess import fields
from envs.schema.nodes import Schema, accepts, child_path, only, union, variants, without


def matching_name(path: str, names: Container[str]) -> str | None:
    """The entry of `names` that means the field at `path`. A setting may give the whole path, or its last part."""
    return next((name for name in (path, path.rpartition(".")[2]) if name in names), None)


def require_fields(schema: Schema, names: list[str]) -> None:
    """Raises `SchemaError`, with a suggestion, if one of the names means no field of the schema."""
    known = sorted({name for path, _ in fields(schema) for name in (path, path.rpartition(".")[2])})
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean `{nearest[0]}`?" if nearest else f"Its fields are: {', '.join(known)}."
            raise SchemaError(f"The action has no field `{name}`. {hint}")


def narrow(node: Schema, spec: ActionSpec, path: str = "") -> Schema | None:
    """The node with the settings applied, or None if no value then fits it."""
    if "anyOf" in node:
        narrowed = [narrow(variant, spec, path) for variant in variants(node)]
        kept = [variant for variant in narrowed if variant]
        return {**without(node, "anyOf"), **union(kept)} if kept else None
    if "items" in node:
        items = narrow(node["items"], spec, path)
        return {**node, "items": items} if items else None
    if "properties" in node:
        return _narrow_object(node, spec, path)
    return node


def _narrow_object(node: Schema, spec: ActionSpec, path: str) -> Schema | None:
    properties = {}
    required = set(node["required"])
    for name, field in node["properties"].items():
        field_path = child_path(path, name)
        if matching_name(field_path, spec.drop):
            if name in required and "default" not in field:
                return None
            continue
        if matching_name(field_path, spec.fix):
            required.add(name)
        if narrowed := _narrow_field(field, spec, field_path):
            properties[name] = narrowed
        elif name in required:
            return None
    return {**node, "properties": properties, "required": [name for name in properties if name in required]}


def _narrow_field(field: Schema, spec: ActionSpec, path: str) -> Schema | None:
    if name := matching_name(path, spec.fix):
        value = spec.fix[name]
        return {"enum": [value]} if accepts(field, value) else None
    if name := matching_name(path, spec.choices):
        choices = spec.choices[name]
        # An empty list lifts a guess. A string names an observation field, and is applied turn by turn.
        if isinstance(choices, list) and choices:
            return _limited_to(field, choices)
    return narrow(field, spec, path)


def _limited_to(field: Schema, choices: list[Any]) -> Schema | None:
    """The field as an enum of the choices that fit it. If none does and it is a list, they apply to its items."""
    fitting = {canonical(value): value for value in choices if accepts(field, value)}
    if fitting:
        return {"enum": list(fitting.values()), **only(field, "description")}
    if "items" not in field:
        return None
    items = _limited_to(field["items"], choices)
    return {**field, "items": items} if items else None
