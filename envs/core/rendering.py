"""An observation as text for a model. Every token costs time, so what the last turn showed is not shown again."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from envs.core.observation import image_address, lookup, paths_in, readable
from envs.core.records import Observation

LONG_CHARS = 80
MAX_CLOSING_CHARS = 200  # of a text's last words, such as "Your move:", before which its history grows
MIN_MESSAGE_CHARS = 8  # a shorter message may occur in another field by chance
AS_BEFORE = "[as before] "


def render(observation: Observation, fields: list[str], max_chars: int, earlier: Observation | None = None) -> str:
    """One line a field. `fields` picks dotted paths, and `earlier` is the observation that the model saw last."""
    if not _selected(observation, fields):
        return "(no observation)"
    texts = field_texts(observation, fields, earlier)
    return "\n".join(f"{name}: {clip(text, max_chars)}" for name, text in texts.items()) or "(no change)"


def field_texts(observation: Observation, fields: list[str], earlier: Observation | None = None) -> dict[str, str]:
    """What is new in each field, before any clipping."""
    before = _selected(earlier or {}, fields)
    new = {
        name: _new_part(value, before.get(name))
        for name, value in _selected(observation, fields).items()
        if value != before.get(name) or len(f"{name}: {as_text(value)}") <= LONG_CHARS
    }
    elsewhere = [value for value in new.values() if isinstance(value, str)]
    texts: dict[str, str] = {}
    for name, value in new.items():
        text = _conversation(value, elsewhere) if _is_conversation(value) else as_text(value)
        twin = next((other for other, shown in texts.items() if shown == text and len(text) > LONG_CHARS), None)
        if text:
            texts[name] = f"(the same as {twin})" if twin else text
    return texts


def value_at(observation: Observation, path: str) -> Any:
    """A field that the user has named is shown even if it looks like encoded bytes, unless it is an image."""
    value = lookup(observation, path)
    if isinstance(value, dict):
        return readable(value)
    return None if image_address(value) else value


def as_text(value: Any) -> str:
    if isinstance(value, dict) and all(isinstance(item, str) and item.isalnum() for item in value.values()):
        return ", ".join(f"{name} {item}" for name, item in value.items())  # Half the tokens of JSON.
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def clip(value: Any, max_chars: int) -> str:
    text = as_text(value)
    extra, half = len(text) - max_chars, max_chars // 2
    return text if extra <= 0 else f"{text[:half]} [{extra} characters clipped] {text[-half:]}"


def unknown_paths(paths: Sequence[str], observations: Iterable[Observation], known: Iterable[str]) -> dict[str, str]:
    """The paths that no observation has, each with the one that it may be a misspelling of, or else with ""."""
    seen = {path for observation in observations for path in paths_in(observation)} | set(known)
    return {
        path: next(iter(difflib.get_close_matches(path, sorted(seen), 1, cutoff=0.75)), "")
        for path in paths
        if path not in seen
    }


def _selected(observation: Observation, fields: list[str]) -> dict[str, Any]:
    chosen = {path: value_at(observation, path) for path in fields} if fields else readable(observation)
    return {name: value for name, value in chosen.items() if value not in (None, "", [], {})}


def _new_part(value: Any, old: Any) -> Any:
    """The value without a long start that it shares with the `old` one, as a growing history does."""
    if isinstance(value, str) and isinstance(old, str):
        start = _start_of_new_text(value.strip(), old.strip())
        new = re.sub(r"\A\s*\n", "", value.strip()[start:])  # Its first line keeps its indent.
        return AS_BEFORE + new if start > LONG_CHARS else value
    if isinstance(value, list) and isinstance(old, list) and len(as_text(old)) > LONG_CHARS:
        kept = len(old)
        if value[:kept] == old:
            return value[kept:] if _is_conversation(value) else AS_BEFORE + as_text(value[kept:])
        if _is_conversation(value) and _is_conversation(old) and len(value) >= kept and value[: kept - 1] == old[:-1]:
            grown = value[kept - 1]
            return [grown | {"content": _new_part(grown["content"], old[-1]["content"])}, *value[kept:]]
    return value


def _start_of_new_text(text: str, old: str) -> int:
    """Cuts only between paragraphs unless the text has grown, so that a board is never shown in part."""
    shared = next((n for n, (a, b) in enumerate(zip(text, old, strict=False)) if a != b), min(len(text), len(old)))
    if shared == len(old):
        return shared if text[shared:].strip() else 0
    line_start = old.rfind("\n", 0, shared) + 1
    closing = old[line_start:]
    if len(closing) <= MAX_CLOSING_CHARS and text.endswith(closing):
        return line_start
    return old.rfind("\n\n", 0, shared) + 1


def _is_conversation(value: Any) -> bool:
    if not (isinstance(value, list) and value):
        return False
    return all(isinstance(item, dict) and isinstance(item.get("content"), str) for item in value)


def _conversation(messages: list[dict[str, Any]], elsewhere: list[str]) -> str:
    """Messages as text and not as JSON, so that lines stay lines. Those that another field shows are left out."""
    lines = []
    for message in messages:
        content = message["content"].strip()
        said = content.removeprefix(AS_BEFORE)
        if len(said) >= MIN_MESSAGE_CHARS and any(said in text for text in elsewhere):
            continue
        about = ", ".join(f"{key} {as_text(value)}" for key, value in message.items() if key != "content")
        lines.append(f"({about}) {content}" if about else content)
    return "\n".join(lines)
