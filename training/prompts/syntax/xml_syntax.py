"""Tool calls as Qwen3.5 writes them. A string stands as it is, and a list or an object as JSON:

<function=buy>
<parameter=quantity>
5
</parameter>
</function>
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envs.core.payloads import clean
from envs.schema.nodes import Schema, accepts, variants
from training.prompts.json_text import json_value
from training.prompts.syntax.base import Call, Syntax, parameters_by_tool
from training.prompts.syntax.lark import FREE_KEY, Rules, lacking, literal, raw_string, writable
from training.prompts.syntax.scanner import Scanner

KEY_START = "<parameter="
KEY_END = ">\n"
CLOSING_TAG = "</parameter>"
VALUE_END = f"\n{CLOSING_TAG}\n"
CALL_END = "</function>"
FUNCTION = re.compile(r"<function=([^<>\n]*)>\s*")
PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>\s*(?=<parameter=|</function>)", re.DOTALL)
NOT_IN_TAG = re.compile(r"[>\n]")
NOT_IN_VALUE = re.compile(CLOSING_TAG)
PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}


@dataclass(frozen=True)
class XmlSyntax(Syntax):
    python_constants: bool = False  # whether the template writes `True` and `None`, for JSON's `true` and `null`

    name = "xml"
    start = "<function="

    def write(self, call: Call) -> str:
        arguments = [
            f"{KEY_START}{key}{KEY_END}{self._text(value)}{VALUE_END}" for key, value in call["arguments"].items()
        ]
        return f"{self.start}{call['name']}>\n{''.join(arguments)}{CALL_END}{self.suffix}"

    def read(self, text: str, parameters: Mapping[str, Schema]) -> list[Call]:
        calls = []
        position = 0
        while function := FUNCTION.search(text, position):
            position = function.end()
            texts = {}
            while parameter := PARAMETER.match(text, position):
                texts[parameter[1]] = parameter[2]
                position = parameter.end()
            if not text.startswith(CALL_END, position):
                break  # It is broken or cut off. A call inside one of its strings is not the action.
            calls.append(
                {"name": function[1], "arguments": _typed_arguments(clean(texts), parameters.get(function[1], {}))}
            )
        return calls

    def scanner(self, schema: Schema) -> Scanner:
        kinds = [kind for parameters in parameters_by_tool(schema).values() for kind in variants(parameters)]
        return _XmlScanner(kinds)

    def _text(self, value: Any) -> str:
        if isinstance(value, str) or (self.python_constants and not isinstance(value, dict | list)):
            return str(value)
        return json.dumps(value, ensure_ascii=False)

    def _rule(self, rules: Rules, schema: Schema) -> str:
        calls = []
        for name, parameters in parameters_by_tool(schema).items():
            opening = literal(f"{self.start}{name}>\n")
            calls += [
                f"{opening} {self._arguments_rule(rules, kind)} {literal(CALL_END)}" for kind in variants(parameters)
            ]
        return rules.rule(*calls)

    def _arguments_rule(self, rules: Rules, node: Schema) -> str:
        if values := node.get("additionalProperties"):
            key_rule = rules.terminal(f"{literal(KEY_START)} {FREE_KEY} {literal(KEY_END)}")
            return f"({key_rule} {self._value_rule(rules, values)}){{0,{node['maxProperties']}}}"
        arguments = []
        for key, field in node["properties"].items():
            argument = f"{literal(KEY_START + writable(key, NOT_IN_TAG) + KEY_END)} {self._value_rule(rules, field)}"
            arguments.append(argument if key in node["required"] else f"({argument})?")
        return " ".join(arguments)

    def _value_rule(self, rules: Rules, node: Schema) -> str:
        """Returns the rule for a value and the tag that closes it."""
        alternatives = []
        for variant in variants(node):
            if values := _listed_values(variant):
                alternatives += [literal(writable(self._text(value), NOT_IN_VALUE) + VALUE_END) for value in values]
            elif variant["type"] == "string":
                alternatives.append(_string_rule(rules, variant))
            else:
                alternatives.append(f"{rules.json(variant)} {literal(VALUE_END)}")
        return rules.rule(*alternatives)


def _string_rule(rules: Rules, node: Schema) -> str:
    """Returns the rule for a string and the tag that closes it."""
    text = raw_string(node)
    if "maxLength" not in node:
        return rules.terminal(f"({text} & {lacking(CLOSING_TAG)}) {literal(VALUE_END)}")
    # Counting characters while it rules out the tag exhausts llguidance's lexer. So the first tag ends the string.
    if min_length := node.get("minLength"):
        text += f" & {lacking(VALUE_END.rstrip(), within=min_length)}"
    return rules.shortest(f"({text}) {literal(VALUE_END)}")


def _listed_values(node: Schema) -> list[Any]:
    constants: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
    return node.get("enum") or constants.get(node["type"], [])


def _argument_schema(parameters: Schema, key: str) -> Schema:
    """Returns the schema of one argument, which is empty if there is no such argument."""
    return parameters.get("properties", {}).get(key) or parameters.get("additionalProperties") or {}


def _typed_arguments(texts: dict[str, str], parameters: Schema) -> dict[str, Any]:
    """Gives the texts their types: those of the first variant of the parameters that they then fit."""
    readings = []
    for kind in variants(parameters):
        readings.append({key: _typed_value(text, _argument_schema(kind, key)) for key, text in texts.items()})
        if accepts(kind, readings[-1]):
            return readings[-1]
    return readings[0]


def _typed_value(text: str, node: Schema) -> Any:
    """Only the schema can tell the number 5 from the string "5". Where it allows both, this is the number."""
    try:
        value = PYTHON_CONSTANTS[text] if text in PYTHON_CONSTANTS else json_value(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(value, str):  # Its quotes are a part of it.
        return text
    return text if not accepts(node, value) and accepts(node, text) else value


class _XmlScanner(Scanner):
    """Takes an argument for one string, or else scans it as JSON. `kinds` are the parameters of every tool."""

    def __init__(self, kinds: list[Schema]) -> None:
        super().__init__()
        self._kinds = kinds
        self._in_value = False
        self._is_raw = False
        self._part = bytearray()  # the current value, or the tags since the last

    def closers(self) -> list[str]:
        if not self._in_value:
            return [self._rest_of(CALL_END)]
        if self._is_raw:
            return [self._rest_of(VALUE_END)]
        return [*super().closers(), self._rest_of(VALUE_END)]

    def last_resorts(self) -> list[str]:
        return self.closers() + super().last_resorts()

    def _rest_of(self, tag: str) -> str:
        """Returns the tag, without the start of it that is already written."""
        written = max(length for length in range(len(tag)) if self._part.endswith(tag[:length].encode()))
        return tag[written:]

    def _read_byte(self, byte: int) -> None:
        self._part.append(byte)
        if not self._in_value:
            _, has_key, key = self._part.partition(KEY_START.encode())
            if has_key and key.endswith(KEY_END.encode()):
                self.key = key.decode(errors="replace").removesuffix(KEY_END)
                self._start_part(in_value=True)
        elif self._part.endswith(VALUE_END.encode()):
            self._start_part(in_value=False)
        elif not self._is_raw:
            super()._read_byte(byte)

    def _start_part(self, in_value: bool) -> None:
        self._in_value = in_value
        nodes = (node for kind in self._kinds for node in variants(_argument_schema(kind, self.key)))
        self._is_raw = in_value and any(node.get("type") == "string" for node in nodes)
        self._set_in_string(self._is_raw)
        self._part.clear()
