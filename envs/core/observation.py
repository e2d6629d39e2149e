"""Reading observations: paths into them, and the binary data that a model cannot read."""

import re
from collections.abc import Iterator
from typing import Any

BASE64 = re.compile(r"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/\r\n]+={0,2}\s*")
IMAGE_STARTS = {"iVBORw0KGgo": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}
MAX_NUMBERS = 1000


def lookup(value: Any, path: str) -> Any:
    """The value at a dotted path, or None. A path through a list collects from each item."""
    key, _, rest = path.partition(".")
    if isinstance(value, list):
        return [found for item in value if (found := lookup(item, path)) is not None]
    if not isinstance(value, dict) or key not in value:
        return None
    return lookup(value[key], rest) if rest else value[key]


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not an object, with its dotted path."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def paths_in(value: Any, path: str = "") -> Iterator[str]:
    """Every dotted path that `lookup` finds something at, or an empty field."""
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{path}.{key}" if path else str(key)
            yield inner
            yield from paths_in(item, inner)


def texts_by_path(value: Any, path: str = "", found: dict[str, list[str]] | None = None) -> dict[str, list[str]]:
    """Every value as text, by its dotted path. The items of a list share one."""
    found = {} if found is None else found
    if isinstance(value, dict):
        for key, item in value.items():
            texts_by_path(item, f"{path}.{key}" if path else str(key), found)
    elif isinstance(value, list) and any(isinstance(item, dict | str) for item in value):
        for item in value:
            texts_by_path(item, path, found)
    else:
        found.setdefault(path, []).append(str(value))
    return found


def image_address(value: Any) -> str | None:
    """A `data:` address if the value is a base64 raster image."""
    if not isinstance(value, str) or len(value) < 40 or not BASE64.fullmatch(value):
        return None
    data = value.rpartition(",")[2]
    kind = next((kind for start, kind in IMAGE_STARTS.items() if data.startswith(start)), None)
    return kind and f"data:image/{kind};base64,{''.join(data.split())}"


def is_binary(value: Any) -> bool:
    """Encoded bytes, or an array of numbers too large to read, such as pixels."""
    if isinstance(value, str):
        encoded = len(value) > 256 and BASE64.fullmatch(value) and len(set(value)) > 40
        return bool(encoded or image_address(value)) or bool(re.match(r"data:[\w/+.-]+;base64,", value))
    count = 1
    while isinstance(value, list) and value:
        count, value = count * len(value), value[0]
    return count > MAX_NUMBERS and isinstance(value, int | float)


def readable(value: Any) -> Any:
    """The value without binary data."""
    if isinstance(value, dict):
        return {key: readable(item) for key, item in value.items() if not is_binary(item)}
    if isinstance(value, list):
        return [readable(item) for item in value if not is_binary(item)]
    return value
