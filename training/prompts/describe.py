"""Describes an action schema to the model, in few tokens.

The grammar enforces the exact form, so the model needs only the sense. A schema with one kind of action becomes

    Reply in JSON with:
    verdict: approve|reject
    why?: text - One sentence

where `?` marks an optional field. One with several kinds becomes

    Reply with one action in JSON: buy(quantity: 1 to 1000), sell(quantity: 1 to 1000), hold
"""

import re
from collections.abc import Collection

from envs.schema.guess import fields
from envs.schema.limits import MAX_DESCRIPTION_CHARS, MAX_LISTED_CHOICES
from envs.schema.listings import listings
from envs.schema.normalise import Schema, variants
from envs.schema.space import variant_name

BOUND_WORDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}
METADATA_LINE = re.compile(r"^[ \t]*metadata\s*:.*$", re.MULTILINE)  # OpenEnv's own field, which no model fills
MAX_WHOLE_NUMBER = 1e15  # A larger one is written with an exponent.


def describe_actions(schema: Schema, narrowed: Collection[str] = ()) -> str:
    """Returns the part of the system prompt that says which actions there are.

    `narrowed` names the fields whose choices the user has set. Notes on their wider range are left out.
    """
    kinds = variants(schema)
    if len(kinds) == 1:
        return _describe_one_kind(schema, narrowed)
    return _describe_kinds(kinds, narrowed)


def describe_field(node: Schema) -> str:
    """Returns a field's type and description, as in `1 to 1000 - Shares to buy`."""
    return _type(node) + _description(node)


def _describe_one_kind(schema: Schema, narrowed: Collection[str]) -> str:
    lines = ["Reply in JSON with:"]
    for name, field in schema["properties"].items():
        lines.append(_typed_field(schema, name) + _description(field) + _bounds(name, field, narrowed))
        lines += _nested_notes(field, narrowed)
    if docstring := _action_docstring(schema):
        lines.append(docstring)
    return "\n".join(lines)


def _describe_kinds(kinds: list[Schema], narrowed: Collection[str]) -> str:
    all_have_names = all(map(variant_name, kinds))
    lines = []
    for kind in kinds:
        heading = _signature(kind) if all_have_names else _type(kind)
        lines.append(heading + _description(kind))
        lines += _nested_notes(kind, narrowed)
    has_notes = len(lines) > len(kinds) or any("description" in kind for kind in kinds)
    if all_have_names and not has_notes:
        return f"Reply with one action in JSON: {', '.join(lines)}"
    return "\n".join(["Reply with one action in JSON:", *lines])


def _signature(kind: Schema) -> str:
    """Writes a kind of action as a call, without the fields that have only one possible value."""
    open_fields = [name for name, field in kind["properties"].items() if len(field.get("enum", ())) != 1]
    if not open_fields:
        return str(variant_name(kind))
    arguments = ", ".join(_typed_field(kind, name) for name in open_fields)
    return f"{variant_name(kind)}({arguments})"


def _typed_field(parent: Schema, name: str) -> str:
    optional = "" if name in parent["required"] else "?"
    return f"{name}{optional}: {_type(parent['properties'][name])}"


def _nested_notes(node: Schema, narrowed: Collection[str]) -> list[str]:
    """Returns a line for each field inside the node that has more to say than its type."""
    narrowed_names = {path.rpartition(".")[2] for path in narrowed}
    lines = []
    for path, field in fields(node):
        name = path.rpartition(".")[2]
        note = _description(field) + _bounds(name, field, narrowed)
        if note and name not in narrowed_names:
            lines.append(f"  {path}{note}")
    return list(dict.fromkeys(lines))


def _action_docstring(schema: Schema) -> str:
    """Returns the description of the action as a whole, if it speaks of a field or of its values."""
    text = METADATA_LINE.sub("", str(schema.get("description", "")))
    names_a_field = any(re.search(rf"\b{re.escape(name)}\b", text) for name in schema["properties"])
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    if names_a_field or len(lines) > 1 or listings(text):
        return _clipped("\n".join(lines))
    return ""


def _description(node: Schema) -> str:
    """Returns the description of the node, or else that of its items, as a suffix on one line."""
    description = node.get("description") or node.get("items", {}).get("description") or ""
    text = " ".join(str(description).split())
    return f" - {_clipped(text)}" if text else ""


def _clipped(text: str) -> str:
    extra = len(text) - MAX_DESCRIPTION_CHARS
    return text if extra <= 0 else f"{text[:MAX_DESCRIPTION_CHARS]} [{extra} characters clipped]"


def _bounds(name: str, node: Schema, narrowed: Collection[str]) -> str:
    """Returns the bounds of a number or a list as a suffix, unless `_type` gives them."""
    if name in narrowed or ("minimum" in node and "maximum" in node):
        return ""
    if "items" in node and node["minItems"] > 1:
        word = "exactly" if node["minItems"] == node["maxItems"] else "at least"
        return f" ({word} {node['minItems']} items)"
    bounds = [f"{word} {_number(node[keyword])}" for keyword, word in BOUND_WORDS.items() if keyword in node]
    return f" ({', '.join(bounds)})" if bounds else ""


def _number(value: float) -> str:
    """Writes whole numbers in full, and others to six digits."""
    if abs(value) < MAX_WHOLE_NUMBER and value == int(value):
        return str(int(value))
    return f"{value:g}"


def _type(node: Schema) -> str:
    """Writes the values that the node allows, as in `a|b`, `[text]` or `1 to 9`."""
    if "enum" in node:
        listed = [str(value) for value in node["enum"][:MAX_LISTED_CHOICES]]
        unlisted = len(node["enum"]) - len(listed)
        if unlisted:
            listed.append(f"... ({unlisted} more)")
        return "|".join(listed)
    if "anyOf" in node:
        return " or ".join(map(_type, node["anyOf"]))
    if node["type"] == "object" and node.get("additionalProperties"):
        return f"object of {_type(node['additionalProperties'])} values"
    if node["type"] == "object":
        return "{" + ", ".join(_typed_field(node, name) for name in node["properties"]) + "}"
    if node["type"] == "array":
        return "[" + ", ".join(map(_type, node.get("prefixItems") or [node["items"]])) + "]"
    if "minimum" in node and "maximum" in node:
        return f"{_number(node['minimum'])} to {_number(node['maximum'])}"
    return "text" if node["type"] == "string" else node["type"]
