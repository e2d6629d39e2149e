"""One action schema for a server's MCP tools, and for its own typed action if it has both."""

from typing import Any

from envs.core.errors import SchemaError
from envs.schema.normalise import Schema, normalise, variants

Tool = dict[str, Any]
MCP_STEP_TYPES = ("call_tool", "list_tools")


def usable_tools(tools: list[Tool]) -> tuple[list[Tool], dict[str, str]]:
    """The tools that can be offered, and for each other tool, by name, why not."""
    usable = []
    faults = {}
    for tool in tools:
        try:
            normalise(tools_schema([tool]))
        except SchemaError as error:
            faults[str(tool["name"])] = str(error)
        else:
            usable.append(tool)
    return usable, faults


def tools_schema(tools: list[Tool], typed: Schema | None = None) -> Schema:
    """A union with one variant a tool, after the typed action."""
    definitions: Schema = {}
    members = [_embed(typed, "action", definitions)] if typed else []
    for position, tool in enumerate(tools):
        given = tool.get("input_schema") or tool.get("inputSchema") or {}
        if not isinstance(given, dict):
            raise SchemaError("Its input schema is not an object.")
        arguments = _embed({"type": "object", "properties": {}, **given}, f"tool{position}", definitions)
        members.append(
            {
                "type": "object",
                "description": tool.get("description") or "",
                "properties": {"tool_name": {"const": tool["name"]}, "arguments": arguments},
                "required": ["tool_name", "arguments"],
            }
        )
    return {"anyOf": members, "$defs": definitions} if definitions else {"anyOf": members}


def has_own_action(schema: Schema) -> bool:
    """Whether the server's action is more than the envelope of a tool call."""
    for variant in variants(normalise(schema)[0]):
        fields = variant["properties"]
        types = fields.get("type", {}).get("enum")
        if types and not all(name in MCP_STEP_TYPES for name in types):
            return True
        if not types and "tool_name" not in fields:
            return True
    return False


def _embed(schema: Schema, name: str, definitions: Schema) -> Schema:
    """The schema as part of a larger one. If it has references, a copy in `definitions` is their new root."""
    moved = _reroot(schema, f"#/$defs/{name}")
    if moved != schema:
        definitions[name] = moved
    return moved


def _reroot(node: Any, root: str) -> Any:
    if isinstance(node, list):
        return [_reroot(item, root) for item in node]
    if not isinstance(node, dict):
        return node
    moved = {key: _reroot(value, root) for key, value in node.items()}
    reference = node.get("$ref")
    if isinstance(reference, str) and reference.startswith("#"):
        moved["$ref"] = root + reference.removeprefix("#")
    return moved
