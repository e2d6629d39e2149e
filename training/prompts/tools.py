"""An action schema as tools: one for each action type, or one for all."""

import re
from dataclasses import dataclass
from typing import Any

from envs.core.records import Action
from envs.schema.normalise import Schema, tag_of, union, variants
from envs.schema.space import variant_name

ONE_TOOL = "act"
MAX_TOOLS = 64


@dataclass(frozen=True)
class Tool:
    fixed: Action  # the fields that the tool's name stands for
    parameters: Schema
    inside: str | None = None  # the field that holds the arguments, where they are not the action's own

    def action(self, arguments: dict[str, Any]) -> Action:
        return {**self.fixed, self.inside: arguments} if self.inside else {**self.fixed, **arguments, **self.fixed}

    def arguments(self, action: Action) -> dict[str, Any]:
        rest = {name: value for name, value in action.items() if name not in self.fixed}
        return rest.get(self.inside, {}) if self.inside else rest


class Toolbox:
    def __init__(self, schema: Schema, one: bool) -> None:
        self.tag = None if one else _common_tag(schema)
        self.tools = self._tools(schema)
        self.descriptions = {name: self._description(schema, tool) or name for name, tool in self.tools.items()}
        self.arguments_key = "arguments"  # Some templates say "parameters".

    def _tools(self, schema: Schema) -> dict[str, Tool]:
        if self.tag is None:
            return {ONE_TOOL: Tool({}, schema)}
        kinds: dict[Any, list[Schema]] = {}
        for kind in variants(schema):
            rest = {name: field for name, field in kind["properties"].items() if name != self.tag}
            for value in kind["properties"][self.tag]["enum"]:
                required = [name for name in kind["required"] if name in rest]
                kinds.setdefault(value, []).append({**kind, "properties": rest, "required": required})
        return {_name(value): _tool({self.tag: value}, union(each)) for value, each in kinds.items()}

    def _description(self, schema: Schema, tool: Tool) -> str:
        """The tool's own description, and what the schema says of the parts that its parameters leave out."""
        texts = [tool.parameters.get("description")]
        for kind in variants(schema):
            if self.tag and tool.fixed[self.tag] in kind["properties"][self.tag]["enum"]:
                texts.append(kind["properties"][self.tag].get("description"))
            elif not self.tag and kind is not schema and kind.get("description"):
                texts.append(f"{variant_name(kind) or 'One form'}: {kind['description']}")
        return "\n".join(dict.fromkeys(str(text) for text in texts if text))

    def definitions(self) -> list[dict[str, Any]]:
        """As chat templates and OpenAI's API take them."""
        return [
            {
                "type": "function",
                "function": {"name": name, "description": self.descriptions[name], "parameters": flat(tool.parameters)},
            }
            for name, tool in self.tools.items()
        ]

    def call_schema(self, at_turn: Schema) -> Schema:
        def call(name: str, tool: Tool) -> Schema:
            properties = {"name": {"enum": [name]}, self.arguments_key: tool.parameters}
            return {
                "type": "object",
                "properties": properties,
                "required": list(properties),
                "additionalProperties": False,
            }

        return union([call(name, tool) for name, tool in self._tools(at_turn).items()])

    def call(self, action: Action) -> dict[str, Any]:
        name = _name(action.get(self.tag)) if self.tag else ONE_TOOL
        return {"name": name, self.arguments_key: self.tools[name].arguments(action) if name in self.tools else action}


def _name(value: Any) -> str:
    return re.sub(r"\W", "_", str(value), flags=re.ASCII)


def _common_tag(schema: Schema) -> str | None:
    """The field by which the kinds of action go, if its values can be tools' names."""
    kinds = variants(schema)
    for tag in dict.fromkeys([tag_of(kinds[0]), *kinds[0]["properties"]]):
        if tag and all("enum" in kind["properties"].get(tag, {}) and tag in kind["required"] for kind in kinds):
            values = [value for kind in kinds for value in kind["properties"][tag]["enum"]]
            named = all(isinstance(value, str) and value[:1].isalpha() for value in values)
            if (
                named
                and len(set(map(_name, values))) == len(set(values)) <= MAX_TOOLS
                and (len(set(values)) > 1 or len(kinds) == 1)
            ):
                return tag
    return None


def _tool(fixed: Action, parameters: Schema) -> Tool:
    """An MCP tool's arguments are in a field of that name."""
    inner = parameters.get("properties", {})
    if list(inner) == ["arguments"] and "properties" in inner["arguments"]:
        return Tool(fixed, {**inner["arguments"], "description": parameters.get("description", "")}, "arguments")
    return Tool(fixed, parameters)


def flat(schema: Schema) -> Schema:
    """One object with the fields of every variant, since a tool's parameters cannot be a union."""
    kinds = variants(schema)
    options: dict[str, list[Schema]] = {}
    for kind in kinds:
        for name, field in kind["properties"].items():
            options.setdefault(name, []).append(field)

    def merged(each: list[Schema]) -> Schema:
        if len(each) > 1 and all("enum" in field for field in each):
            about = next(({"description": field["description"]} for field in each if "description" in field), {})
            return {"enum": [value for field in each for value in field["enum"]], **about}
        return union(each)

    required = [name for name in options if all(name in kind["required"] for kind in kinds)]
    return {
        "type": "object",
        "properties": {name: merged(each) for name, each in options.items()},
        "required": required,
    }
