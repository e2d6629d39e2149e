"""An action schema in words."""

import re
from collections.abc import Collection

from envs.schema.guess import fields
from envs.schema.limits import MAX_DESCRIPTION_CHARS, MAX_LISTED_CHOICES
from envs.schema.listings import listings
from envs.schema.normalise import Schema, variants
from envs.schema.space import variant_name

BOUND_WORDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}
METADATA_LINE = re.compile(r"^[ \t]*metadata\s*:.*$", re.MULTILINE)


def describe_actions(schema: Schema, narrowed: Collection[str] = ()) -> str:
    """The schema in few tokens. The grammar enforces the exact form, so the model needs only the sense.

    `narrowed` names the fields whose choices the user has set. Notes on their wider range are left out.
    """
    kinds = variants(schema)
    if len(kinds) == 1:
        lines = ["Reply in JSON with:"]
        for name, field in schema["properties"].items():
            lines.append(_field(schema, name) + _about(field) + _range(name, field, narrowed))
            lines += _notes(field, narrowed)
        return "\n".join([*lines, *_docstring(schema)])
    is_tagged = all(map(variant_name, kinds))
    lines = []
    for kind in kinds:
        lines.append((_signature(kind) if is_tagged else _shape(kind)) + _about(kind))
        lines += _notes(kind, narrowed)
    if is_tagged and len(lines) == len(kinds) and not any("description" in kind for kind in kinds):
        return f"Reply with one action in JSON: {', '.join(lines)}"
    return "\n".join(["Reply with one action in JSON:", *lines])


def describe_field(node: Schema) -> str:
    return _shape(node) + _about(node)


def _signature(kind: Schema) -> str:
    free = [name for name, field in kind["properties"].items() if len(field.get("enum", ())) != 1]
    arguments = ", ".join(_field(kind, name) for name in free)
    return f"{variant_name(kind)}({arguments})" if free else f"{variant_name(kind)}"


def _field(node: Schema, name: str) -> str:
    return f"{name}{'' if name in node['required'] else '?'}: {_shape(node['properties'][name])}"


def _notes(node: Schema, narrowed: Collection[str]) -> list[str]:
    """A line for each field inside the node that has more to say than its shape."""
    lines = []
    for path, field in fields(node):
        name = path.rpartition(".")[2]
        note = _about(field) + _range(name, field, narrowed)
        if note and not any(each.rpartition(".")[2] == name for each in narrowed):
            lines.append(f"  {path}{note}")
    return list(dict.fromkeys(lines))


def _docstring(schema: Schema) -> list[str]:
    """The description of the action as a whole, if it speaks of a field or of its values."""
    text = METADATA_LINE.sub("", str(schema.get("description", "")))
    names_a_field = any(re.search(rf"\b{re.escape(name)}\b", text) for name in schema["properties"])
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    return [_clipped("\n".join(lines))] if names_a_field or len(lines) > 1 or listings(text) else []


def _about(node: Schema) -> str:
    described = (each for each in (node, node.get("items", {})) if each.get("description"))
    text = " ".join(str(next(described, {}).get("description", "")).split())
    return f" - {_clipped(text)}" if text else ""


def _clipped(text: str) -> str:
    extra = len(text) - MAX_DESCRIPTION_CHARS
    return text if extra <= 0 else f"{text[:MAX_DESCRIPTION_CHARS]} [{extra} characters clipped]"


def _range(name: str, node: Schema, narrowed: Collection[str]) -> str:
    """The bounds of a number or a list, where its shape does not give them."""
    if name in narrowed or {"minimum", "maximum"} <= set(node):
        return ""
    if "items" in node and node["minItems"] > 1:
        return f" ({'exactly' if node['minItems'] == node['maxItems'] else 'at least'} {node['minItems']} items)"
    bounds = [f"{word} {_number(node[key])}" for key, word in BOUND_WORDS.items() if key in node]
    return f" ({', '.join(bounds)})" if bounds else ""


def _number(value: float) -> str:
    """Whole numbers in full, and others to six digits."""
    return str(int(value)) if abs(value) < 1e15 and value == int(value) else f"{value:g}"


def _shape(node: Schema) -> str:
    if "enum" in node:
        extra = len(node["enum"]) - MAX_LISTED_CHOICES
        more = [f"... ({extra} more)"] if extra > 0 else []
        return "|".join([*map(str, node["enum"][:MAX_LISTED_CHOICES]), *more])
    if "anyOf" in node:
        return " or ".join(map(_shape, node["anyOf"]))
    if node["type"] == "object" and node.get("additionalProperties"):
        return f"object of {_shape(node['additionalProperties'])} values"
    if node["type"] == "object":
        return "{" + ", ".join(_field(node, name) for name in node["properties"]) + "}"
    if node["type"] == "array":
        return "[" + ", ".join(map(_shape, node.get("prefixItems") or [node["items"]])) + "]"
    if "minimum" in node and "maximum" in node:
        return f"{_number(node['minimum'])} to {_number(node['maximum'])}"
    return "text" if node["type"] == "string" else node["type"]
