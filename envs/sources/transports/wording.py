"""Reads a server's own words. Hand-written servers share no error codes, so their wording is all that there is."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from envs.core.records import canonical

SESSION_GONE = re.compile(
    r"session.{0,60}(expired|not found|timed out|closed|unknown|does not exist)"
    r"|(unknown|invalid|expired|no such|no active) (session|episode)|call\W+reset|reset\W+first",
    re.IGNORECASE,
)
AT_CAPACITY = re.compile(r"capacity|too many|max\w* .{0,20}sessions|no free", re.IGNORECASE)
WAKING = re.compile(r"sleep|waking|starting|building|preparing", re.IGNORECASE)
LIST_IS_CUT = re.compile(r"\.\.\.|…|\d+ more")

ID = r"""(?:'[^'\n]+'|"[^"\n]+"|`[^`\n]+`|\w(?:[\w./-]*\w)?)"""
SEPARATOR = r"(?:\s*,\s*(?:or\s+|and\s+)?|\s*\|\s*|\s+or\s+)"
ENUMERATION = re.compile(rf"(?<![\w./-]){ID}(?:{SEPARATOR}{ID})+")
ENUMERATED_ID = re.compile(rf"(?:^|{SEPARATOR})({ID})")

MAX_PAGE_CHARS = 20_000
MAX_SCANNED_CHARS = 200_000


@dataclass(frozen=True)
class NamedIds:
    """The values that a server offers when it refuses one."""

    ids: list[str]
    may_be_partial: bool  # as in "a, b and 12 more"


def says_session_is_gone(text: str) -> bool:
    return SESSION_GONE.search(text) is not None


def says_it_is_full(text: str) -> bool:
    return AT_CAPACITY.search(text) is not None


def says_it_is_waking(page: str) -> bool:
    return WAKING.search(page[:MAX_PAGE_CHARS]) is not None


def ids_in_text(text: str) -> list[str]:
    """The longest enumeration in a text, as in "one of 'a', 'b' or 'c'" and "a | b | c"."""
    enumerations = [ENUMERATED_ID.findall(found) for found in ENUMERATION.findall(text[:MAX_SCANNED_CHARS])]
    longest = max(enumerations, key=len, default=[])
    return list(dict.fromkeys(item.strip("'\"`") for item in longest))


def ids_in_refusal(body: str) -> NamedIds:
    """The longest enumeration in the body of a server's refusal, which may be text or JSON."""
    texts = list(_texts_in(body))
    longest = max(map(ids_in_text, texts), key=len, default=[])
    return NamedIds(longest, may_be_partial=any(LIST_IS_CUT.search(text) for text in texts))


def _texts_in(value: Any) -> Iterator[str]:
    """The strings in a value, with JSON inside a string unpacked. A list of plain values counts as one text."""
    if isinstance(value, str):
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError):
            parsed = None
        if isinstance(parsed, dict | list):
            yield from _texts_in(parsed)
        else:
            yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            # A validation error repeats the request in `input`, and gives the field's path in `loc`.
            if key not in ("input", "loc"):
                yield from _texts_in(item)
    elif isinstance(value, list):
        if len(value) > 1 and all(isinstance(item, str | int) for item in value):
            yield canonical(value)
        else:
            for item in value:
                yield from _texts_in(item)
