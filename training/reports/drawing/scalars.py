"""Names, numbers and plain text, as a person reads them."""

import json
import re
from typing import Any

from training.reports.drawing.shapes import Text

MAX_CHARS = 20_000
SIGNIFICANT_DIGITS = 6
SNAKE_CASE = re.compile(r"[a-z][a-z0-9]*([_.][a-z0-9]+)*")
CAMEL_CASE = re.compile(r"[a-z]{2,}([A-Z][a-z]+)+")
FILE_NAME = re.compile(r".*\.[a-z]{1,4}")


def label(key: str) -> str:
    """`false_alarms` and `falseAlarms` as "false alarms". Any other key, such as a file's name, stays as it is."""
    if CAMEL_CASE.fullmatch(key):
        return re.sub("(?=[A-Z])", " ", key).lower()
    if SNAKE_CASE.fullmatch(key) and not FILE_NAME.fullmatch(key):
        return key.replace("_", " ")
    return key


def words_of(key: str) -> set[str]:
    """The words of a field's name, in lower case."""
    return set(re.findall("[a-z]+", label(key).lower()))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list)


def is_empty(value: Any) -> bool:
    return value in (None, "", [], {})


def shortened(text: str) -> str:
    """A very long text loses its middle, as it does in a prompt, and says so."""
    if len(text) <= MAX_CHARS:
        return text
    half = MAX_CHARS // 2
    return f"{text[:half]}\n[{len(text) - MAX_CHARS} characters not shown]\n{text[-half:]}"


def as_text(value: Any) -> Text:
    """Any value as plain text. A long fraction is rounded, and keeps its whole part."""
    if isinstance(value, str) and value:
        return Text(shortened(value.strip("\n"))) if value.strip() else Text(json.dumps(value[:MAX_CHARS]))
    if is_empty(value):
        return Text("none" if value is None else "empty", is_remark=True)
    if isinstance(value, float):
        rounded = round(value, 2) if abs(value) >= 1000 else float(f"{value:.{SIGNIFICANT_DIGITS}g}")
        return Text(str(rounded), exact=None if rounded == value else str(value))
    return Text(shortened(json.dumps(value, ensure_ascii=False, default=str)))
