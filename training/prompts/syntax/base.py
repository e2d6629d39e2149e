"""What each syntax provides. A call is `{"name": ..., "arguments": {...}}`, however it is written."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from envs.schema.nodes import Schema, variants
from training.prompts.syntax.lark import Rules, literal
from training.prompts.syntax.scanner import Scanner

Call = dict[str, Any]
QUOTE_BYTE = b"\0"  # It stands for a syntax's `quote` wherever a reply is followed byte by byte.


@dataclass(frozen=True)
class Syntax(ABC):
    # The plain text between a call and the next control token. It is part of the grammar, because a tokenizer joins it
    # to the call's end: Qwen and Granite close a call with the one token `"}}\n`.
    suffix: str = ""

    name: ClassVar[str]
    start: ClassVar[str]  # how a reply in this syntax begins
    quote: ClassVar[str] = ""  # the control token around a string, if there is one

    def lark(self, schema: Schema, quote: str | None = None) -> str:
        """Returns the grammar for llguidance. `quote` is Lark that stands in for the control token."""
        rules = Rules(quote or self.quote)
        start = self._rule(rules, schema)
        return rules.grammar(f"{start} {literal(self.suffix)}" if self.suffix else start)

    @abstractmethod
    def _rule(self, rules: Rules, schema: Schema) -> str:
        """Adds the rules for a reply that fits the schema, and returns the name of the first."""

    @abstractmethod
    def write(self, call: Call) -> str:
        """Returns the call as the chat template renders it, with the suffix."""

    @abstractmethod
    def read(self, text: str, parameters: Mapping[str, Schema]) -> list[Call]:
        """Returns every whole call in the text. `parameters` has the schema of each tool's arguments."""

    @abstractmethod
    def scanner(self, schema: Schema) -> Scanner:
        """Returns a scanner at the start of a reply."""


def parameters_by_tool(schema: Schema) -> dict[str, Schema]:
    """Returns the schema of each tool's arguments, given that of a call. Any other schema has no tools."""
    calls = [kind.get("properties", {}) for kind in variants(schema)]
    return {
        call["name"]["enum"][0]: call["arguments"]
        for call in calls
        if list(call) == ["name", "arguments"] and "enum" in call["name"]
    }
