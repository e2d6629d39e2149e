"""An action as a call: the tool or verb, and its arguments."""

import json
import re
from typing import Any, NamedTuple

from envs.core.records import Action
from training.reports.drawing.scalars import as_text, is_scalar, label

# Keys that always hold the verb, and those that hold it if their value is one word.
TOOL_KEYS = ("action_type", "tool_name", "tool")
VERB_KEYS = (*TOOL_KEYS, "action", "type", "command", "operation", "op", "move", "decision", "function")
ARGUMENT_KEYS = ("arguments", "args", "parameters", "params", "tool_args")
ONE_WORD = re.compile(r"[^\W\d][\w.-]{0,39}")
MCP_CALL = ("type", "call_tool")
# What the reply formats write around an action.
FORMAT_WORDS = {
    "json",
    "tool_call",
    "call",
    "name",
    "arguments",
    "function",
    "parameter",
    "parameters",
    "true",
    "false",
}


class Call(NamedTuple):
    verb: str | None
    arguments: dict[str, Any]


def as_call(action: Action) -> Call:
    fields = {key: value for key, value in action.items() if value is not None and (key, value) != MCP_CALL}
    nested_key = next((key for key in ARGUMENT_KEYS if isinstance(fields.get(key), dict)), None)
    verb_keys = (*VERB_KEYS, "name") if nested_key else VERB_KEYS
    verb_key = next((key for key in verb_keys if _is_verb(key, fields.get(key))), None)
    verb = label(fields.pop(verb_key)) if verb_key else None
    if nested_key and fields[nested_key].keys().isdisjoint(fields):
        nested = fields.pop(nested_key)
        fields = nested | fields
    return Call(verb, fields)


def _is_verb(key: str, value: Any) -> bool:
    if not isinstance(value, str):
        return False
    return bool(ONE_WORD.fullmatch(value)) or (key in TOOL_KEYS and as_text(value).is_short and bool(value.strip()))


def call_text(action: Action) -> str:
    """Such as "label: bug", or "buy (quantity: 100)"."""
    verb, arguments = as_call(action)
    if verb is None:
        return _inline(arguments) or "(empty action)"
    if list(map(label, arguments)) == [verb]:
        return _inline(arguments)
    return f"{verb} ({_inline(arguments)})" if arguments else verb


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{label(key)}: {_nested(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_nested, value))
    return " ".join(as_text(value).text.split())


def _nested(value: Any) -> str:
    if is_scalar(value):
        return _inline(value)
    return f"({_inline(value)})" if isinstance(value, dict) else f"[{_inline(value)}]"


def says_more(completion: str, action: Action) -> bool:
    """Whether a reply has words that are not in its action, such as reasoning before it."""
    try:
        completion = json.dumps(json.loads(completion), ensure_ascii=False)  # Escapes are spelt as in the action.
    except (ValueError, RecursionError):
        completion = completion.strip()
    known = f"{json.dumps(action, ensure_ascii=False)} {_inline(action)}"
    return bool(_words(completion) - _words(known) - FORMAT_WORDS)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]\w+", text.lower()))
