"""Tool calls as Gemma 4 writes them. Keys are bare and sorted, and a control token stands around each string:

call:buy{note:<|"|>It is cheap.<|"|>,quantity:5}
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envs.schema.nodes import Schema, variants
from training.prompts.json_text import json_value_at
from training.prompts.syntax.base import QUOTE_BYTE, Call, Syntax, parameters_by_tool
from training.prompts.syntax.lark import FREE_KEY, Rules, lacking, literal, raw_string, writable
from training.prompts.syntax.scanner import Scanner

QUOTE = '<|"|>'
CALL = re.compile(r"call:(\w+)(?=\{)")
KEY_OR_NONE = re.compile(r"(?<=[{,])([^{}\[\],]+):|\bNone\b")
NOT_IN_KEY = re.compile(rf"[{{}}\[\],\0]|{re.escape(QUOTE)}")
NOT_IN_STRING = re.compile(rf"\0|{re.escape(QUOTE)}")


@dataclass(frozen=True)
class BraceSyntax(Syntax):
    null: str = "null"  # Earlier revisions of the template write `None`.

    name = "braces"
    start = "call:"
    quote = QUOTE

    def write(self, call: Call) -> str:
        return f"{self.start}{call['name']}{self._text(call['arguments'])}{self.suffix}"

    def read(self, text: str, parameters: Mapping[str, Schema]) -> list[Call]:
        text = _with_json_values(text)
        calls = []
        position = 0
        while call := CALL.search(text, position):
            try:
                arguments, position = json_value_at(text, call.end())
            except (ValueError, RecursionError):
                break  # It is broken or cut off. A call inside one of its strings is not the action.
            calls.append({"name": call[1], "arguments": arguments})
        return calls

    def scanner(self, schema: Schema) -> Scanner:
        return _BraceScanner()

    def _text(self, value: Any) -> str:
        if isinstance(value, str):
            return f"{QUOTE}{value}{QUOTE}"
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{self._text(value[key])}" for key in sorted(value, key=str.lower)) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._text, value)) + "]"
        return self.null if value is None else json.dumps(value)

    def _rule(self, rules: Rules, schema: Schema) -> str:
        tools = parameters_by_tool(schema).items()
        return rules.rule(*(f"{literal(self.start + name)} {self._value_rule(rules, node)}" for name, node in tools))

    def _value_rule(self, rules: Rules, node: Schema) -> str:
        if "anyOf" in node:
            return rules.rule(*(self._value_rule(rules, variant) for variant in variants(node)))
        if "enum" in node:
            return rules.rule(*(self._constant(rules, value) for value in node["enum"]))
        match node["type"]:
            case "null":
                return literal(self.null)
            case "string":
                text = rules.terminal(f"{raw_string(node)} & {lacking(QUOTE)}")
                return rules.rule(f"{rules.quote} {text} {rules.quote}")
            case "array":
                return rules.rule(f'"[" {self._items(rules, node)} "]"')
            case "object":
                return rules.rule(f'"{{" {self._fields(rules, node)} "}}"')
        return rules.json(node)

    def _constant(self, rules: Rules, value: Any) -> str:
        if isinstance(value, str):
            writable(value, NOT_IN_STRING)
        return f" {rules.quote} ".join(literal(part) if part else "" for part in self._text(value).split(QUOTE))

    def _items(self, rules: Rules, node: Schema) -> str:
        if "prefixItems" in node:
            return ' "," '.join(self._value_rule(rules, item) for item in node["prefixItems"])
        return _separated(self._value_rule(rules, node["items"]), node["minItems"], node["maxItems"])

    def _fields(self, rules: Rules, node: Schema) -> str:
        if values := node.get("additionalProperties"):
            key_rule = rules.terminal(f'{FREE_KEY} ":"')
            return _separated(f"{key_rule} {self._value_rule(rules, values)}", 0, node["maxProperties"])

        # Built from the last field back: what may follow a field that was written, and what may come first.
        later = ""
        first = ""
        for key in reversed(sorted(node["properties"], key=str.lower)):  # noqa: C413 - ties keep the template's order
            field = f"{literal(writable(key, NOT_IN_KEY) + ':')} {self._value_rule(rules, node['properties'][key])}"
            if key in node["required"]:
                first = rules.rule(f"{field} {later}")
                later = rules.rule(f'"," {field} {later}')
            else:
                first = rules.rule(f"{field} {later}", first or '""')
                later = rules.rule(f'("," {field})? {later}')
        return first


def _separated(item: str, min_items: int, max_items: int) -> str:
    if not max_items:
        return ""
    items = item if max_items == 1 else f'{item} ("," {item}){{{max(min_items - 1, 0)},{max_items - 1}}}'
    return items if min_items else f"({items})?"


def _with_json_values(text: str) -> str:
    """Returns the text with its strings, keys and nulls as JSON has them."""

    def key_or_null(match: re.Match[str]) -> str:
        return f"{json.dumps(match[1])}:" if match[1] else "null"

    parts = text.split(QUOTE)
    return "".join(json.dumps(part) if at % 2 else KEY_OR_NONE.sub(key_or_null, part) for at, part in enumerate(parts))


class _BraceScanner(Scanner):
    def closers(self) -> list[str]:
        return [QUOTE] if self.in_string else super().closers()

    def last_resorts(self) -> list[str]:
        return self.closers() + super().last_resorts()

    def _read_byte(self, byte: int) -> None:
        if byte == QUOTE_BYTE[0]:
            self._set_in_string(not self.in_string)
        elif self.in_string:
            return
        elif byte in b"{[,":
            self._string.clear()
        else:
            if byte == ord(":"):
                self.key = self._string.decode(errors="replace")
            self._string.append(byte)
