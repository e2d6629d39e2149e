"""Reads JSON from the text that a model wrote."""

import json
import math
import re
from typing import Any

from envs.core.payloads import clean

MAX_BRACES_TRIED = 64
OBJECT_START = re.compile(r'\{\s*"')
MAX_OBJECT_START_CHARS = 40


def _finite_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(text)
    return number


# It refuses NaN and infinity, which no server could be sent, and accepts raw line breaks in strings.
_DECODER = json.JSONDecoder(parse_float=_finite_float, parse_constant=_finite_float, strict=False)


def json_value(text: str) -> Any:
    """Reads the whole text as one JSON value. Raises `ValueError`, or `RecursionError` if it nests too deeply."""
    return clean(_DECODER.decode(text))


def json_value_at(text: str, position: int) -> tuple[Any, int]:
    """Reads the value that starts at `position`, and returns it with its end. Raises as `json_value` does."""
    value, end = _DECODER.raw_decode(text, position)
    return clean(value), end


def json_objects(text: str) -> list[dict[str, Any]]:
    """Returns the outermost objects in the text, so that a code fence or a few words around one do no harm."""
    objects = []
    position = 0
    for _ in range(MAX_BRACES_TRIED):
        position = text.find("{", position)
        if position < 0:
            break
        try:
            found, position = json_value_at(text, position)
            objects.append(found)
        except (ValueError, RecursionError):
            if OBJECT_START.match(text, position, position + MAX_OBJECT_START_CHARS):
                break  # An object that is broken or cut off. One inside it is not the action.
            position += 1
    return objects
