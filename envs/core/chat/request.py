"""The body of a chat request, and the workarounds for what a server does not take."""

import re
from collections.abc import Set
from dataclasses import dataclass
from enum import Enum
from typing import Any

from envs.core.chat.failures import Failure

Message = dict[str, Any]

# llama.cpp answers with no grammar at all if it cannot compile one part: a repetition of about 2,000, counted through
# nested ones too, or a pattern with a class such as \d. It refuses a pattern that is not anchored.
LLAMA_CPP_MAX_REPEATS = 200
LLAMA_CPP_PATTERN = re.compile(r"\^(?!.*(\\[A-Za-z-]|\(\?)).*\$")


class Workaround(Enum):
    """A change to the request, by the field that a server's refusal of it names."""

    MAX_COMPLETION_TOKENS = "max_tokens"  # Not the default, since some servers ignore the newer name in silence.
    NO_TEMPERATURE = "temperature"
    ANY_NUMBER_OF_CALLS = "parallel_tool_calls"
    OPTIONAL_CALL = "tool_choice"
    NO_SYSTEM_ROLE = "role"
    LAX_SCHEMA = "strict"
    NO_SCHEMA = "response_format"


# These hold for one schema, and the others for every request to a model.
SCHEMA_WORKAROUNDS = (Workaround.LAX_SCHEMA, Workaround.NO_SCHEMA)
# What the user is told of those that may change a result.
CAUTIONS = {
    Workaround.NO_TEMPERATURE: "refuses the temperature that was asked for, so its model samples at its own",
    Workaround.OPTIONAL_CALL: "cannot be made to call a tool, so its model may answer without one",
    Workaround.NO_SYSTEM_ROLE: "takes no system message, so that text opens the user's",
    Workaround.LAX_SCHEMA: "does not take a schema as strict, so its model may stray from it",
    Workaround.NO_SCHEMA: "refuses a schema, so its model writes without that grammar",
}


@dataclass(frozen=True)
class ChatRequest:
    model: str
    messages: list[Message]
    temperature: float
    max_tokens: int | None  # None: as many as the model has room for
    schema: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    must_call: bool = False

    def body(self, workarounds: Set[Workaround]) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "messages": self.messages}
        if Workaround.NO_SYSTEM_ROLE in workarounds and self.messages[0]["role"] == "system":
            system, user, *later = self.messages
            body["messages"] = [user | {"content": f"{system['content']}\n\n{user['content']}"}, *later]
        if Workaround.NO_TEMPERATURE not in workarounds:
            body["temperature"] = self.temperature
        if self.max_tokens is not None:
            is_renamed = Workaround.MAX_COMPLETION_TOKENS in workarounds
            body["max_completion_tokens" if is_renamed else "max_tokens"] = self.max_tokens
        if self.tools:
            body["tools"] = self.tools
            if self.must_call and Workaround.OPTIONAL_CALL not in workarounds:
                body["tool_choice"] = "required"
            if self.must_call and Workaround.ANY_NUMBER_OF_CALLS not in workarounds:
                body["parallel_tool_calls"] = False
        if self.schema is not None and Workaround.NO_SCHEMA not in workarounds:
            # OpenAI only enforces a schema that is strict, and takes few as such.
            strictness = {} if Workaround.LAX_SCHEMA in workarounds else {"strict": True}
            json_schema = {"name": "reply", "schema": self.schema, **strictness}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        return body

    def next_workaround(self, failure: Failure, tried: Set[Workaround]) -> Workaround | None:
        """The one that the server's refusal calls for, or else the next for the schema. None if nothing is left."""
        body = self.body(tried)
        useful = [each for each in Workaround if self.body({*tried, each}) != body]
        named = [each for each in useful if each not in SCHEMA_WORKAROUNDS and failure.names(each.value)]
        return next(iter(named or [each for each in useful if each in SCHEMA_WORKAROUNDS]), None)


def for_llama_cpp(node: Any) -> Any:
    """A schema, or a list of tools, without the constraints that would cost llama.cpp the whole grammar.

    Whoever reads the reply still checks it against the original.
    """
    if isinstance(node, list):
        return [for_llama_cpp(item) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {key: value for key, value in node.items() if not _breaks_llama_cpp(key, value)}
    return {key: value if key == "enum" else for_llama_cpp(value) for key, value in kept.items()}


def _breaks_llama_cpp(keyword: str, value: Any) -> bool:
    if keyword in ("minLength", "maxLength", "minItems", "maxItems") and isinstance(value, int):
        return value > LLAMA_CPP_MAX_REPEATS
    return keyword == "pattern" and isinstance(value, str) and not LLAMA_CPP_PATTERN.fullmatch(value)
