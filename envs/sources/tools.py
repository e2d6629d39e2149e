"""Builds one action schema for a server's MCP tools, and for its own typed action if it has both."""

from typing import Any

from envs.core.errors import SchemaError
from envs.schema.normalise import Schema, normalise, variants
from envs.sources.openenv_internals import MCP_STEP_TYPES

Tool = dict[str, Any]


def tools_schema(tools: list[Tool], own_action: Schema | None = None) -> Schema:
    """A union of the server's own action, if it has one, and a `{tool_name, arguments}` object for each tool."""
    definitions: Schema = {}
    members = []
    if own_action:
        members.append(_embed(own_action, "action", definitions))
    for position, tool in enumerate(tools):
        input_schema = tool.get("input_schema") or tool.get("inputSchema") or {}
        if not isinstance(input_schema, dict):
            raise SchemaError("Its input schema is not an object.")
        arguments = _embed({"type": "object", "properties": {}, **input_schema}, f"tool{position}", definitions)
        members.append(
            {
                "type": "object",
                "description": tool.get("description") or "",
                "properties": {"tool_name": {"const": tool["name"]}, "arguments": arguments},
                "required": ["tool_name", "arguments"],
            }
        )
    schema: Schema = {"anyOf": members}
    if definitions:
        schema["$defs"] = definitions
    return schema


def tool_fault(tool: Tool) -> str | None:
    """Why the tool cannot be offered to a policy, or None if it can."""
    try:
        normalise(tools_schema([tool]))
    except SchemaError as error:
        return f"The tool `{tool['name']}` cannot be used: {error}"
    return None


def has_own_action(schema: Schema) -> bool:
    """Whether the server's action is more than the envelope of a tool call."""
    for variant in variants(normalise(schema)[0]):
        fields = variant["properties"]
        step_types = fields.get("type", {}).get("enum")
        if step_types and not all(name in MCP_STEP_TYPES for name in step_types):
            return True
        if not step_types and "tool_name" not in fields:
            return True
    return False


def _embed(schema: Schema, name: str, definitions: Schema) -> Schema:
    """The schema as part of a larger one. If it has references, a copy in `definitions` is their new root."""
    moved = _reroot(schema, f"#/$defs/{name}")
    if moved != schema:
        definitions[name] = moved
    return moved


def _reroot(node: Any, root: str) -> Any:
    """A copy in which every local `$ref` starts at `root`."""
    if isinstance(node, list):
        return [_reroot(item, root) for item in node]
    if not isinstance(node, dict):
        return node
    moved = {key: _reroot(value, root) for key, value in node.items()}
    reference = node.get("$ref")
    if isinstance(reference, str) and reference.startswith("#"):
        moved["$ref"] = root + reference.removeprefix("#")
    return moved
