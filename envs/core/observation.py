"""Reading observations: paths into them, and the binary data that a model cannot read."""

import re
from collections.abc import Iterator
from typing import Any

DATA_URL = re.compile(r"data:[\w/+.-]+;base64,")
BASE64 = re.compile(r"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/\r\n]+={0,2}\s*")
# How each format's magic number reads in base64.
IMAGE_STARTS = {"iVBORw0KGgo": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}
MIN_IMAGE_CHARS = 40
MAX_NUMBERS = 1000
# Text in base64's alphabet is taken for bytes only if it is longer and more varied than a word, a hash or DNA.
MAX_PLAIN_CHARS = 256
MAX_PLAIN_ALPHABET = 40


def lookup(value: Any, path: str) -> Any:
    """The value at a dotted path, or None. A path through a list collects from each item."""
    key, _, rest = path.partition(".")
    if isinstance(value, list):
        found = (lookup(item, path) for item in value)
        return [each for each in found if each is not None]
    if not isinstance(value, dict) or key not in value:
        return None
    return lookup(value[key], rest) if rest else value[key]


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not an object, with its dotted path."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, _joined(path, key))
    else:
        yield path, value


def paths_in(value: Any, path: str = "") -> Iterator[str]:
    """Every dotted path in the value, through lists too, and those of empty fields included."""
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = _joined(path, key)
            yield inner
            yield from paths_in(item, inner)


def texts_by_path(value: Any, path: str = "", found: dict[str, list[str]] | None = None) -> dict[str, list[str]]:
    """Every value as text, by its dotted path. A list's items share one path, and a list of numbers is one text."""
    found = {} if found is None else found
    if isinstance(value, dict):
        for key, item in value.items():
            texts_by_path(item, _joined(path, key), found)
    elif isinstance(value, list) and any(isinstance(item, dict | str) for item in value):
        for item in value:
            texts_by_path(item, path, found)
    else:
        found.setdefault(path, []).append(str(value))
    return found


def _joined(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def image_address(value: Any) -> str | None:
    """A `data:` URL if the value is a raster image in base64, and else None."""
    if not isinstance(value, str) or len(value) < MIN_IMAGE_CHARS or not BASE64.fullmatch(value):
        return None
    data = value.rpartition(",")[2]
    for start, kind in IMAGE_STARTS.items():
        if data.startswith(start):
            return f"data:image/{kind};base64,{''.join(data.split())}"
    return None


def is_binary(value: Any) -> bool:
    """Whether the value is encoded bytes, or an array of numbers too large to read, such as pixels."""
    if isinstance(value, str):
        if DATA_URL.match(value) or image_address(value):
            return True
        return len(value) > MAX_PLAIN_CHARS and bool(BASE64.fullmatch(value)) and len(set(value)) > MAX_PLAIN_ALPHABET
    size = 1
    while isinstance(value, list) and value:
        size *= len(value)
        value = value[0]
    return size > MAX_NUMBERS and isinstance(value, int | float)


def readable(value: Any) -> Any:
    """The value without binary data."""
    if isinstance(value, dict):
        return {key: readable(item) for key, item in value.items() if not is_binary(item)}
    if isinstance(value, list):
        return [readable(item) for item in value if not is_binary(item)]
    return value
