"""An observation as text for a model: one `name: value` line for each field.

Every token costs time, so long text that the previous turn showed is not shown again. A long field that is unchanged
is left out, and one that has grown, as a history does, is shown as "[as before]" and its new end.
"""

import difflib
import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from envs.core.observation import image_address, lookup, paths_in, readable
from envs.core.records import Observation

MAX_REPEATED_CHARS = 80  # text up to this long is simply shown again
MAX_CLOSING_CHARS = 200  # of a text's last words, such as "Your move:", before which its history grows
MIN_MESSAGE_CHARS = 8  # a shorter message may occur in another field by chance
MIN_SIMILARITY = 0.75  # of a misspelt path to the one that is suggested for it
AS_BEFORE = "[as before] "
THINKING = re.compile(r"\A.*</think>", re.DOTALL)  # the part of a reply that comes before its answer


def render(observation: Observation, fields: list[str], max_chars: int, earlier: Observation | None = None) -> str:
    """The observation as text, with each field clipped to about `max_chars`.

    `fields` picks dotted paths, or all if it is empty. `earlier` is the observation that the model saw last.
    """
    if not _selected(observation, fields):
        return "(no observation)"
    texts = field_texts(observation, fields, earlier)
    if not texts:
        return "(no change)"
    return "\n".join(f"{name}: {clip(text, max_chars)}" for name, text in texts.items())


def field_texts(observation: Observation, fields: list[str], earlier: Observation | None = None) -> dict[str, str]:
    """The text to show for each field, before any clipping."""
    before = _selected(earlier or {}, fields)
    new_values = {}
    for name, value in _selected(observation, fields).items():
        if value != before.get(name) or len(f"{name}: {as_text(value)}") <= MAX_REPEATED_CHARS:
            new_values[name] = _new_part(value, before.get(name))

    plain_texts = [value for value in new_values.values() if isinstance(value, str)]
    texts: dict[str, str] = {}
    for name, value in new_values.items():
        text = _conversation_text(value, plain_texts) if _is_conversation(value) else as_text(value)
        same_as = next((other for other, shown in texts.items() if shown == text), None)
        if same_as and len(text) > MAX_REPEATED_CHARS:
            texts[name] = f"(the same as {same_as})"
        elif text:
            texts[name] = text
    return texts


def value_at(observation: Observation, path: str) -> Any:
    """The value of a field that the user has named. What looks like encoded bytes is shown too, but no image."""
    value = lookup(observation, path)
    if isinstance(value, dict):
        return readable(value)
    return None if image_address(value) else value


def as_text(value: Any) -> str:
    """Text as it is, an object of single words as "name word, name word", and anything else as JSON."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, dict) and all(isinstance(item, str) and item.isalnum() for item in value.values()):
        return ", ".join(f"{name} {item}" for name, item in value.items())  # Half the tokens of JSON.
    return json.dumps(value, ensure_ascii=False)


def clip(value: Any, max_chars: int) -> str:
    """The value as text, without its middle if it is longer than `max_chars`."""
    text = as_text(value)
    if len(text) <= max_chars:
        return text
    half = max_chars // 2
    return f"{text[:half]} [{len(text) - max_chars} characters clipped] {text[-half:]}"


def truncated(text: str, max_chars: int) -> str:
    """The text, ending in an ellipsis if it had to be cut to `max_chars`."""
    return text if len(text) <= max_chars else f"{text[: max_chars - 1]}…"


def unknown_paths(paths: Sequence[str], observations: Iterable[Observation], known: Iterable[str]) -> dict[str, str]:
    """The paths that no observation has, each with the one that it may be a misspelling of, or else with ""."""
    seen = {path for observation in observations for path in paths_in(observation)} | set(known)
    suggestions = {}
    for path in paths:
        if path not in seen:
            similar = difflib.get_close_matches(path, sorted(seen), n=1, cutoff=MIN_SIMILARITY)
            suggestions[path] = similar[0] if similar else ""
    return suggestions


def _selected(observation: Observation, fields: list[str]) -> dict[str, Any]:
    """The chosen fields that are not empty."""
    chosen = {path: value_at(observation, path) for path in fields} if fields else readable(observation)
    return {name: value for name, value in chosen.items() if value not in (None, "", [], {})}


def _new_part(value: Any, old: Any) -> Any:
    """The value without a long start that it shares with the `old` one, as a growing history does."""
    if isinstance(value, str) and isinstance(old, str):
        return _new_text(value, old)
    if isinstance(value, list) and isinstance(old, list) and len(as_text(old)) > MAX_REPEATED_CHARS:
        return _new_items(value, old)
    return value


def _new_text(text: str, old: str) -> str:
    start = _start_of_new_text(text.strip(), old.strip())
    if start <= MAX_REPEATED_CHARS:
        return text
    # Only blank lines are dropped, so that the first line keeps its indent.
    return AS_BEFORE + re.sub(r"\A\s*\n", "", text.strip()[start:])


def _start_of_new_text(text: str, old: str) -> int:
    """Where the part to show begins. Unless the text has only grown, that is a paragraph's start: no board is cut."""
    shared = len(os.path.commonprefix([text, old]))  # noqa: RUF071 (these are texts, not paths)
    if shared == len(old):
        return shared if text[shared:].strip() else 0
    line_start = old.rfind("\n", 0, shared) + 1
    closing = old[line_start:]
    if len(closing) <= MAX_CLOSING_CHARS and text.endswith(closing):
        return line_start
    return old.rfind("\n\n", 0, shared) + 1


def _new_items(items: list[Any], old: list[Any]) -> Any:
    if items[: len(old)] == old:
        added = items[len(old) :]
        return added if _is_conversation(items) else AS_BEFORE + as_text(added)
    # In a conversation, the last message may have grown too.
    last = len(old) - 1
    if _is_conversation(items) and _is_conversation(old) and len(items) > last and items[:last] == old[:last]:
        grown = items[last] | {"content": _new_text(items[last]["content"], old[last]["content"])}
        return [grown, *items[last + 1 :]]
    return items


def _is_conversation(value: Any) -> bool:
    """Whether the value is a list of chat messages."""
    if not (isinstance(value, list) and value):
        return False
    return all(isinstance(item, dict) and isinstance(item.get("content"), str) for item in value)


def _conversation_text(messages: list[dict[str, Any]], other_fields: list[str]) -> str:
    """Messages as text and not as JSON, so that lines stay lines. Those that another field shows are left out."""
    lines = []
    for message in messages:
        content = message["content"].strip()
        said = content.removeprefix(AS_BEFORE)
        if len(said) >= MIN_MESSAGE_CHARS and any(said in text for text in other_fields):
            continue
        about = ", ".join(f"{key} {as_text(value)}" for key, value in message.items() if key != "content")
        lines.append(f"({about}) {content}" if about else content)
    return "\n".join(lines)
