"""Reads a chat completion. Servers put the model's text, its reasoning and its refusal in several places."""

import json
from dataclasses import dataclass
from typing import Any

from envs.core.errors import EndpointError
from envs.core.observation import lookup
from envs.core.payloads import error_text
from envs.core.secrets import redact

FILTERED = "The endpoint's content filter withheld the reply."
FAILED_FINISHES = ("error", "abort")


@dataclass(frozen=True)
class ChatReply:
    """What an endpoint's model wrote."""

    text: str = ""  # the answer alone. Tool calls are given as JSON text, one a line.
    thinking: str = ""
    refusal: str = ""  # what it said in place of an answer
    cut_off: bool = False  # whether it reached its limit of tokens
    has_reasoned: bool = False  # also where the API does not show the reasoning
    has_tool_calls: bool = False
    prompt_tokens: int | None = None


def read_reply(body: Any, base: str) -> ChatReply:
    """Raises `EndpointError` if the body holds no reply, so that a server's failure is not taken for silence."""
    choices = body.get("choices") if isinstance(body, dict) else None
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    message = choice.get("message")
    finish = choice.get("finish_reason")
    if finish == "content_filter":
        return ChatReply(refusal=FILTERED)
    if finish in FAILED_FINISHES:
        raise EndpointError(f"The endpoint {base} broke off its reply (`finish_reason` is {finish}). See its log.")
    if not isinstance(message, dict):
        raise EndpointError(f"The endpoint {base} answered without a reply: {redact(error_text(body))}")

    content = message.get("content")
    text = _text(content)
    # llama.cpp has the first name, vLLM the second, and Mistral has parts.
    thinking = _text(message.get("reasoning_content") or message.get("reasoning")) or _parts(content, "thinking")
    if not thinking:
        thinking, text = _split_thinking(text)
    calls = lookup(message, "tool_calls.function")
    has_tool_calls = isinstance(calls, list) and bool(calls)
    if has_tool_calls:
        text = "\n".join(json.dumps(call, ensure_ascii=False) for call in calls)

    cut_off = finish == "length"
    hidden_tokens = lookup(body, "usage.completion_tokens_details.reasoning_tokens")
    return ChatReply(
        text,
        thinking.strip(),
        refusal="" if text else _text(message.get("refusal")) or _parts(content, "refusal"),
        cut_off=cut_off,
        has_reasoned=bool(thinking.strip() or hidden_tokens or (cut_off and not text)),
        has_tool_calls=has_tool_calls,
        prompt_tokens=lookup(body, "usage.prompt_tokens"),
    )


def _text(content: Any) -> str:
    """The text of a field that is a string, a list of parts, or null."""
    return content if isinstance(content, str) else _parts(content, "text")


def _parts(content: Any, kind: str) -> str:
    """The joined parts of one kind, as in `[{"type": "text", "text": "Hi"}]`."""
    parts = content if isinstance(content, list) else [content]
    return "".join(_text(part.get(kind)) for part in parts if isinstance(part, dict) and part.get("type", kind) == kind)


def _split_thinking(text: str) -> tuple[str, str]:
    """The reasoning and the answer, from a server that leaves them together. The prompt may hold the opening tag."""
    start = text.lstrip()
    if start.startswith("{"):  # Then a tag can only be inside one of its strings.
        return "", text
    thinking, closing_tag, answer = start.partition("</think>")
    if closing_tag or start.startswith("<think>"):
        return thinking.removeprefix("<think>"), answer.lstrip()
    return "", text
