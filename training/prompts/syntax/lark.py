"""Builds grammars in llguidance's dialect of Lark."""

import json
import re
from typing import Any

from llguidance import regex_to_lark

from envs.core.errors import SchemaError
from envs.schema.nodes import Schema

# The spacing of `json.dumps`. With only one way to space, all punctuation is forced.
JSON_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# It only restates a default. But vLLM cannot rewrite it for xgrammar, so vLLM's masks are llguidance's, as ours are.
LLGUIDANCE_ONLY = '%llguidance {"no_forcing": false}'
FREE_KEY = "/[A-Za-z_][A-Za-z0-9_]{0,31}/"  # a key of an object that names no fields
ANY_TEXT = "(?s:.*)"
RAW_CHARACTER = r"[^\x00-\x08\x0B\x0C\x0E-\x1F]"  # Of the control characters, only tabs and line breaks.

# llguidance knows these formats only between JSON's quotes. Each expression here allows a format's usual forms.
_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d+)?(Z|[+-]{_CLOCK})"
_HOST = r"[A-Za-z0-9]+([.-][A-Za-z0-9]+)*"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEX = "[0-9a-fA-F]"
_GROUPS = rf"({_HEX}{{1,4}}(:{_HEX}{{1,4}}){{0,2}})?"
_URI_PART = r"([A-Za-z0-9._~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*"
STRING_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": r"P(\d+[YMWD]|(\d+D)?T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))",
    "email": rf"[\w+-]+(\.[\w+-]+)*@{_HOST}",
    "hostname": _HOST,
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": rf"{_HEX}{{1,4}}(:{_HEX}{{1,4}}){{7}}|{_GROUPS}::{_GROUPS}",
    "uuid": rf"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "uri": rf"[A-Za-z][A-Za-z0-9+.-]{{0,15}}:{_URI_PART}(#{_URI_PART})?",
}


class Rules:
    """The rules of one grammar. Each gets a name, and equal ones get the same."""

    def __init__(self, quote: str) -> None:
        self.quote = quote
        self._names: dict[str, str] = {}

    def rule(self, *alternatives: str) -> str:
        return self._names.setdefault(" | ".join(dict.fromkeys(alternatives)), f"rule_{len(self._names)}")

    def terminal(self, expression: str) -> str:
        """The lexer never backtracks, so text that could run on into what follows needs that in its own terminal."""
        return self._names.setdefault(f"({expression})", f"TERMINAL_{len(self._names)}")

    def shortest(self, expression: str) -> str:
        """A terminal that ends as soon as it matches."""
        return self._names.setdefault(f"({expression})", f"rule_{len(self._names)}[lazy]").removesuffix("[lazy]")

    def json(self, schema: Schema) -> str:
        return self.rule(f"%json {json.dumps(schema | {'x-guidance': JSON_SPACING})}")

    def grammar(self, start: str) -> str:
        lines = [f"{name}: {body}" for body, name in self._names.items()]
        return "\n".join([LLGUIDANCE_ONLY, f"start: {start}", *lines])


def literal(text: str) -> str:
    return json.dumps(text)


def raw_string(node: Schema) -> str:
    """Returns an expression for the strings that fit the node, written with no escapes."""
    expressions = [f"{RAW_CHARACTER}{{{node.get('minLength', 0)},{node.get('maxLength', '')}}}"]
    if pattern := node.get("pattern"):  # It may match anywhere in the string, unless it is anchored.
        before = "" if pattern.startswith("^") else ANY_TEXT
        after = "" if pattern.endswith("$") else ANY_TEXT
        expressions.append(f"{before}({pattern}){after}")
    if node.get("format") in STRING_FORMATS:
        expressions.append(STRING_FORMATS[node["format"]])
    return " & ".join(map(_lark_regex, expressions))


def lacking(delimiter: str, within: int | None = None) -> str:
    """Returns an expression for the texts in which `delimiter` does not start, or not `within` the first characters."""
    before = ANY_TEXT if within is None else f"(?s:.{{0,{within - 1}}})"
    return "~" + _lark_regex(before + delimiter.replace("|", r"\|") + ANY_TEXT)


def writable(text: str, forbidden: re.Pattern[str]) -> str:
    """Returns a field's name or one of its choices, unless it holds what the syntax has no way to escape."""
    if found := forbidden.search(text):
        raise SchemaError(
            f"The model's tool calls cannot hold the {found[0]!r} in {text!r}. Set `actions.format` to json."
        )
    return text


def _lark_regex(expression: str) -> str:
    return f"/{regex_to_lark(expression, 'dw')}/"
