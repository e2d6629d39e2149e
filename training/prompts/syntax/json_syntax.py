"""JSON: the syntax of a bare action, and of tool calls in most templates."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from envs.schema.nodes import Schema
from training.prompts.json_text import json_objects
from training.prompts.syntax.base import Call, Syntax
from training.prompts.syntax.lark import Rules
from training.prompts.syntax.scanner import Scanner


@dataclass(frozen=True)
class JsonSyntax(Syntax):
    name = "json"
    start = "{"

    def _rule(self, rules: Rules, schema: Schema) -> str:
        return rules.json(schema)

    def write(self, call: Call) -> str:
        return json.dumps(call, ensure_ascii=False) + self.suffix

    def read(self, text: str, parameters: Mapping[str, Schema]) -> list[Call]:
        return json_objects(text)

    def scanner(self, schema: Schema) -> Scanner:
        return Scanner()
