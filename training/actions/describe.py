"""An action schema in words."""

from envs.schema.normalise import Schema, variants
from envs.schema.space import variant_name

MOST_LISTED_CHOICES = 24
MOST_DESCRIPTION_CHARS = 160


def describe_actions(schema: Schema) -> str:
    """The schema in few tokens. The grammar enforces the exact form, so the model needs only the sense."""
    kinds = variants(schema)
    if len(kinds) > 1 and all(map(variant_name, kinds)):
        separator = "\n" if any("description" in kind for kind in kinds) else ", "
        return f"Reply with one action in JSON:{separator.lstrip(',')}{separator.join(map(_signature, kinds))}"
    if len(kinds) > 1:
        return "Reply with one action in JSON:\n" + "\n".join(map(_shape, kinds))
    fields = schema["properties"]
    return "Reply in JSON with:\n" + "\n".join(_field(schema, name) + _about(fields[name]) for name in fields)


def _signature(kind: Schema) -> str:
    free = [name for name, field in kind["properties"].items() if len(field.get("enum", ())) != 1]
    arguments = ", ".join(_field(kind, name) for name in free)
    return f"{variant_name(kind)}({arguments}){_about(kind)}" if free else f"{variant_name(kind)}{_about(kind)}"


def _field(node: Schema, name: str) -> str:
    return f"{name}{'' if name in node['required'] else '?'}: {_shape(node['properties'][name])}"


def _about(node: Schema) -> str:
    text = " ".join(str(node.get("description", "")).split("\n\n")[0].split())
    return f" - {text[:MOST_DESCRIPTION_CHARS]}" if text else ""


def _shape(node: Schema) -> str:
    if "enum" in node:
        more = ["..."] if len(node["enum"]) > MOST_LISTED_CHOICES else []
        return "|".join([*map(str, node["enum"][:MOST_LISTED_CHOICES]), *more])
    if "anyOf" in node:
        return " or ".join(map(_shape, node["anyOf"]))
    if node["type"] == "object":
        return "{" + ", ".join(_field(node, name) for name in node["properties"]) + "}"
    if node["type"] == "array":
        return "[" + ", ".join(map(_shape, node.get("prefixItems") or [node["items"]])) + "]"
    if "minimum" in node and "maximum" in node:
        return f"{node['minimum']:g} to {node['maximum']:g}"
    return "text" if node["type"] == "string" else node["type"]


def describe_field(node: Schema) -> str:
    return _shape(node) + _about(node)
