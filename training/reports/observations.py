"""Chooses how to show any JSON value of an observation. The macro `value` in `parts.html` draws it."""

from typing import Any, Literal

from envs.core.observation import image_address, is_binary
from training.spec.settings import as_text

MAX_DEPTH = 6
MAX_COLUMNS = 20
MAX_CHARS = 6000
MAX_PAIR_CHARS = 12
MAX_INLINE_ITEM_CHARS = 24

Layout = Literal["image", "binary", "pairs", "fields", "table", "grid", "list", "code", "text"]


def layout(value: Any, depth: int = 0) -> Layout:
    """The layout in which a value reads best. `depth` is 0 for the observation itself."""
    if depth >= MAX_DEPTH:
        return "text"
    if image_address(value):
        return "image"
    if is_binary(value):
        return "binary"
    if isinstance(value, dict):
        fits_one_line = depth > 0 and bool(value) and all(map(_is_short_scalar, value.values()))
        return "pairs" if fits_one_line else "fields"
    if isinstance(value, list):
        return _list_layout(value)
    return "code" if isinstance(value, str) and "\n" in value.strip() else "text"


def _is_short_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list) and len(str(value)) <= MAX_PAIR_CHARS


def _list_layout(items: list[Any]) -> Layout:
    if not items:
        return "text"
    if all(isinstance(item, dict) for item in items):
        return "table"
    if all(isinstance(item, list) for item in items):
        return "grid"
    return "list" if any(len(str(item)) > MAX_INLINE_ITEM_CHARS for item in items) else "text"


def columns(rows: list[dict[str, Any]]) -> list[str]:
    """The keys of a table's rows, in order of first appearance."""
    return list(dict.fromkeys(key for row in rows for key in row))[:MAX_COLUMNS]


def clip(value: Any, max_chars: int = MAX_CHARS) -> str:
    """The value as text. If that is too long it is cut, and says by how much."""
    text = as_text(value)
    if len(text) <= max_chars:
        return text
    return f"{text[:max_chars]} [{len(text) - max_chars} more characters]"
