"""An action schema as tools: one for each kind of action, or one for all.

The tag is the field that tells the kinds apart. If it is `side`, the action `{"side": "buy", "quantity": 5}` is a call
of the tool `buy` with the arguments `{"quantity": 5}`. With no tag, the action is the arguments of the one tool `act`.
"""

import re
from dataclasses import dataclass
from typing import Any

from envs.core.records import Action
from envs.schema.normalise import Schema, tag_of, union, variants
from envs.schema.space import variant_name
from training.prompts.syntax.base import Syntax
from training.prompts.syntax.json_syntax import JsonSyntax

ONE_TOOL = "act"
MAX_TOOLS = 64
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


@dataclass(frozen=True)
class Tool:
    fixed: Action  # the fields that the tool's name stands for
    parameters: Schema
    arguments_field: str | None = None  # the field that holds the arguments, where they are not the action's own

    def action(self, arguments: dict[str, Any]) -> Action:
        """Returns the action that a call with these arguments stands for."""
        if self.arguments_field:
            return {**self.fixed, self.arguments_field: arguments}
        return {**self.fixed, **arguments, **self.fixed}  # The fixed fields come first, and no argument overrides them.

    def arguments(self, action: Action) -> dict[str, Any]:
        """The inverse of `action`."""
        rest = {name: value for name, value in action.items() if name not in self.fixed}
        return rest.get(self.arguments_field, {}) if self.arguments_field else rest


class Toolbox:
    """The tools of an action schema, by name. With `one`, there is a single tool even if the schema has a tag."""

    def __init__(self, schema: Schema, one: bool) -> None:
        self.tag = None if one else _find_tag(schema)
        self.tools = self._tools(schema)
        self.descriptions = {name: self._description(schema, tool) or name for name, tool in self.tools.items()}
        # `ChatTemplate` sets these two to the model's own.
        self.syntax: Syntax = JsonSyntax()
        self.arguments_key = "arguments"

    def definitions(self, typed_enums: bool = True) -> list[dict[str, Any]]:
        """Returns the tools as chat templates and OpenAI's API take them.

        An enum needs a type for Gemma 4's template to list its values, and for a parser of Qwen3.5's calls to read one.
        """
        definitions = []
        for name, tool in self.tools.items():
            parameters = _with_typed_enums(flat(tool.parameters)) if typed_enums else flat(tool.parameters)
            function = {"name": name, "description": self.descriptions[name], "parameters": parameters}
            definitions.append({"type": "function", "function": function})
        return definitions

    def call_schema(self, action_schema: Schema) -> Schema:
        """Returns the schema of a call, given that of the actions which a turn allows."""
        calls = []
        for name, tool in self._tools(action_schema).items():
            properties = {"name": {"enum": [name]}, self.arguments_key: tool.parameters}
            calls.append(
                {
                    "type": "object",
                    "properties": properties,
                    "required": list(properties),
                    "additionalProperties": False,
                }
            )
        return union(calls)

    def call(self, action: Action) -> dict[str, Any]:
        """Returns an action as a call: its tool's name, and then its arguments."""
        name = _tool_name(action.get(self.tag)) if self.tag else ONE_TOOL
        arguments = self.tools[name].arguments(action) if name in self.tools else action
        return {"name": name, self.arguments_key: arguments}

    def _tools(self, schema: Schema) -> dict[str, Tool]:
        if self.tag is None:
            return {ONE_TOOL: Tool({}, schema)}
        kinds_by_value: dict[Any, list[Schema]] = {}
        for kind in variants(schema):
            properties = {name: field for name, field in kind["properties"].items() if name != self.tag}
            required = [name for name in kind["required"] if name in properties]
            for value in kind["properties"][self.tag]["enum"]:
                kinds_by_value.setdefault(value, []).append({**kind, "properties": properties, "required": required})
        return {_tool_name(value): _tool({self.tag: value}, union(kinds)) for value, kinds in kinds_by_value.items()}

    def _description(self, schema: Schema, tool: Tool) -> str:
        """Returns the tool's own description, and what the schema says of the parts that its parameters leave out."""
        texts = [tool.parameters.get("description")]
        for kind in variants(schema):
            if self.tag:
                tag_field = kind["properties"][self.tag]
                if tool.fixed[self.tag] in tag_field["enum"]:
                    texts.append(tag_field.get("description"))
            elif kind is not schema and kind.get("description"):
                texts.append(f"{variant_name(kind) or 'One form'}: {kind['description']}")
        return "\n".join(dict.fromkeys(str(text) for text in texts if text))


def flat(schema: Schema) -> Schema:
    """Returns one object with the fields of every variant, since a tool's parameters cannot be a union."""
    kinds = variants(schema)
    versions: dict[str, list[Schema]] = {}
    for kind in kinds:
        for name, field in kind["properties"].items():
            versions.setdefault(name, []).append(field)
    return {
        "type": "object",
        "properties": {name: _merged(fields) for name, fields in versions.items()},
        "required": [name for name in versions if all(name in kind["required"] for kind in kinds)],
    }


def _merged(fields: list[Schema]) -> Schema:
    """Returns a field that allows what any of these does. Enums become one enum."""
    if len(fields) == 1 or not all("enum" in field for field in fields):
        return union(fields)
    merged: Schema = {"enum": [value for field in fields for value in field["enum"]]}
    descriptions = [field["description"] for field in fields if "description" in field]
    if descriptions:
        merged["description"] = descriptions[0]
    return merged


def _with_typed_enums(node: Schema) -> Schema:
    if "enum" in node:
        types = {JSON_TYPES.get(type(value)) for value in node["enum"]}
        if types == {"integer", "number"}:
            types = {"number"}
        return {"type": types.pop(), **node} if len(types) == 1 and None not in types else node
    typed = dict(node)
    if "properties" in node:
        typed["properties"] = {name: _with_typed_enums(field) for name, field in node["properties"].items()}
    if "items" in node:
        typed["items"] = _with_typed_enums(node["items"])
    if "anyOf" in node:
        typed["anyOf"] = [_with_typed_enums(variant) for variant in node["anyOf"]]
    return typed


def _tool_name(tag_value: Any) -> str:
    return re.sub(r"\W", "_", str(tag_value), flags=re.ASCII)


def _find_tag(schema: Schema) -> str | None:
    """Returns the first field that can be the tag, trying the schema's own discriminator before the others."""
    kinds = variants(schema)
    for name in dict.fromkeys([tag_of(kinds[0]), *kinds[0]["properties"]]):
        if name and _can_name_tools(name, kinds):
            return name
    return None


def _can_name_tools(name: str, kinds: list[Schema]) -> bool:
    """Whether the field is a required enum in every kind of action, with values that make distinct names."""
    if not all("enum" in kind["properties"].get(name, {}) and name in kind["required"] for kind in kinds):
        return False
    values = [value for kind in kinds for value in kind["properties"][name]["enum"]]
    if not all(isinstance(value, str) and value[:1].isalpha() for value in values):
        return False
    distinct = set(values)
    has_distinct_names = len({_tool_name(value) for value in distinct}) == len(distinct)
    tells_kinds_apart = len(distinct) > 1 or len(kinds) == 1
    return has_distinct_names and tells_kinds_apart and len(distinct) <= MAX_TOOLS


def _tool(fixed: Action, parameters: Schema) -> Tool:
    """Makes a tool. An MCP action has its arguments in a field of that name, which is unwrapped."""
    properties = parameters.get("properties", {})
    if list(properties) == ["arguments"] and "properties" in properties["arguments"]:
        unwrapped = {**properties["arguments"], "description": parameters.get("description", "")}
        return Tool(fixed, unwrapped, arguments_field="arguments")
    return Tool(fixed, parameters)
