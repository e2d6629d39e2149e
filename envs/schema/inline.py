"""Replaces `$ref` and `allOf` in a schema with the keywords that they stand for."""

from typing import NamedTuple

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from envs.core.errors import SchemaError
from envs.schema.errors import Unsatisfiable
from envs.schema.keywords import KEYWORDS_BY_TYPE
from envs.schema.nodes import Schema, without

MAX_RECURSION = 2  # How many times a recursive type is unrolled.


class Inlined(NamedTuple):
    schema: Schema  # It has no `$ref` or `allOf` at its top level.
    open_refs: tuple[str, ...]  # The references that were followed on the way from the root to here.


def inline(schema: Schema | bool, root: Schema, open_refs: tuple[str, ...]) -> Inlined:
    """Inlines the top level of `schema`, which is a part of `root`. Its fields and items are left as they are."""
    flat = _as_keywords(schema)
    while "$ref" in flat or "allOf" in flat:
        if "$ref" in flat:
            ref = flat["$ref"]
            if open_refs.count(ref) >= MAX_RECURSION:
                raise Unsatisfiable(f"The action schema requires `{ref}` inside itself without end.")
            open_refs = (*open_refs, ref)
            flat = _intersection(_resolve(ref, root), without(flat, "$ref"))
        else:
            parts = flat["allOf"]
            flat = without(flat, "allOf")
            # The parts are siblings, so a reference in one is not recursion in the next.
            outer_refs = open_refs
            for part in parts:
                inlined = inline(part, root, outer_refs)
                flat = _intersection(flat, inlined.schema)
                open_refs = (*open_refs, *inlined.open_refs[len(outer_refs) :])
    return Inlined(flat, open_refs)


def _as_keywords(schema: Schema | bool) -> Schema:
    """In JSON Schema, `true` accepts every value and `false` accepts none."""
    if isinstance(schema, bool):
        return {} if schema else {"enum": []}
    return schema


def _resolve(ref: str, root: Schema) -> Schema:
    """The part of `root` that `ref` names. The registry has no `retrieve` function, so nothing is ever fetched."""
    missing = SchemaError(f"The action schema refers to `{ref}`, which it does not contain.")
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
    try:
        target = resolver.lookup(ref).contents
    except Unresolvable as error:
        raise missing from error
    if not isinstance(target, dict | bool):
        raise missing
    return _as_keywords(target)


def _intersection(base: Schema, extra: Schema) -> Schema:
    """A schema for the values that fit both. Where a keyword cannot be combined, that of `extra` wins."""
    merged = {**base, **extra}
    shared = base.keys() & extra.keys()
    for keyword in shared:
        if keyword.startswith(("min", "exclusiveMin")):
            merged[keyword] = max(base[keyword], extra[keyword])
        elif keyword.startswith(("max", "exclusiveMax")):
            merged[keyword] = min(base[keyword], extra[keyword])
        elif keyword == "enum":
            merged[keyword] = [value for value in extra[keyword] if value in base[keyword]]
        elif keyword in ("required", "allOf"):
            merged[keyword] = [*base[keyword], *extra[keyword]]
    if "type" in shared:
        merged |= _shared_type(base, extra)
    if "properties" in shared:
        merged["properties"] = _shared_properties(base, extra)
    return merged


def _shared_type(base: Schema, extra: Schema) -> Schema:
    in_both = _types(base) & _types(extra)
    names = [name for name in KEYWORDS_BY_TYPE if name in in_both]
    if not names:
        return {"enum": []}
    return {"type": names[0] if len(names) == 1 else names}


def _types(schema: Schema) -> set[str]:
    stated = schema["type"]
    names = {stated} if isinstance(stated, str) else set(stated)
    if "number" in names:
        names.add("integer")
    return names


def _shared_properties(base: Schema, extra: Schema) -> dict[str, Schema]:
    names = list(extra["properties"])
    if extra.get("additionalProperties") is not False:
        names += base["properties"]
    sides = (base["properties"], extra["properties"])
    return {name: {"allOf": [side[name] for side in sides if name in side]} for name in names}
