"""Reading observations: paths into them, and the part of them that a policy should see."""

import json
import re
from collections.abc import Iterator
from typing import Any

from envs.records import Observation, canonical
from envs.seeds import derive

# These differ between two plays of one task, so they would only add noise to a prompt.
VOLATILE_KEY = re.compile(
    r"(episode|session|request|trace|run)_?id|uuid|timestamp|(created|updated|started)_at"
    r"|(elapsed|latency|execution_time|wall_time)(_\w+)?",
    re.IGNORECASE,
)
UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
BASE64 = re.compile(r"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/\r\n]+={0,2}\s*")
IMAGE_STARTS = {"iVBORw0KGgo": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}
MOST_NUMBERS = 1000
LONG_FIELD_CHARS = 80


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
    return count > MOST_NUMBERS and isinstance(value, int | float)


def readable(value: Any) -> Any:
    """The value without binary data and volatile fields."""
    if isinstance(value, dict):
        return {
            key: readable(item)
            for key, item in value.items()
            if not (is_binary(item) or VOLATILE_KEY.fullmatch(key) or UUID.fullmatch(str(item)[:40]))
        }
    if isinstance(value, list):
        return [readable(item) for item in value if not is_binary(item)]
    return value


def _steady(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _steady(item) for key, item in value.items() if not VOLATILE_KEY.fullmatch(key)}
    if isinstance(value, list):
        return [_steady(item) for item in value]
    return UUID.sub("", value) if isinstance(value, str) else value


def fingerprint(observation: Observation) -> int:
    """Equal for two observations that differ at most in ids and clocks."""
    return derive(canonical(_steady(observation)))


def render(observation: Observation, fields: list[str], most_chars: int, earlier: Observation | None = None) -> str:
    """One line a field. Every token costs time, so empty fields are left out, and so are long ones just seen."""

    def lines(seen: Observation) -> list[str]:
        shown = readable({path: lookup(seen, path) for path in fields} or seen)
        return [
            f"{name}: {clip(value, most_chars)}" for name, value in shown.items() if value not in (None, "", [], {})
        ]

    every = lines(observation)
    repeated = {line for line in lines(earlier or {}) if len(line) > LONG_FIELD_CHARS}
    return "\n".join(line for line in every if line not in repeated) or ("(no change)" if every else "(no observation)")


def clip(value: Any, most: int) -> str:
    if isinstance(value, dict) and all(isinstance(item, str) and item.isalnum() for item in value.values()):
        value = ", ".join(f"{name} {item}" for name, item in value.items())  # Half the tokens of JSON.
    text = value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    extra, half = len(text) - most, most // 2
    return text if extra <= 0 else f"{text[:half]} [{extra} characters clipped] {text[-half:]}"
