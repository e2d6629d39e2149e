"""Turns lines such as `train.learning_rate=1e-3,3e-3` into a grid of specs: one for each combination of values."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from envs.core.errors import EnvlabError
from training.spec.keys import SETTINGS
from training.spec.parsing import Typed
from training.spec.run_spec import RunSpec
from training.spec.settings import as_text, flatten, make_spec

MAX_ARMS = 16
EXAMPLE = "train.learning_rate=1e-3,3e-3"
NOT_VARIED = {"seed": "Give a number of seeds instead.", "name": "Each run is named after its settings."}
TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|.', re.DOTALL)  # a string in double quotes, or one character


class GridPoint(NamedTuple):
    settings: dict[str, Any]  # the varied ones, as the spec has read them
    spec: RunSpec


def make_grid(base: Mapping[str, Any], lines: Iterable[str]) -> list[GridPoint]:
    """Every combination of the lines' values on top of `base`, each validated. Without lines, that is `base` alone."""
    varied = _read_lines(lines)
    count = math.prod(map(len, varied.values()))
    if count > MAX_ARMS:
        raise EnvlabError(f"That makes {count} combinations of settings, and a study takes {MAX_ARMS}. Vary fewer.")

    grid: list[GridPoint] = []
    for values in itertools.product(*varied.values()):
        layer = dict(zip(varied, values, strict=True))
        try:
            spec = make_spec(base, layer)
        except EnvlabError as error:
            raise error_with(layer, error) from None
        if any(point.spec == spec for point in grid):
            raise EnvlabError(f"{describe(layer)} is the same as an earlier combination. Give each value once.")
        grid.append(GridPoint({key: _value_of(spec, key) for key in varied}, spec))
    return grid


def describe(settings: Mapping[str, Any]) -> str:
    """The settings as `key=value, key=value`."""
    return ", ".join(f"{key}={as_text(value)}" for key, value in settings.items())


def error_with(settings: Mapping[str, Any], error: EnvlabError) -> EnvlabError:
    """The error, with the combination that caused it."""
    return EnvlabError(f"With {describe(settings)}: {error}") if settings else error


def _read_lines(lines: Iterable[str]) -> dict[str, list[Typed]]:
    varied: dict[str, list[Typed]] = {}
    for line in filter(str.strip, lines):
        key, _, text = line.partition("=")
        key = key.strip()
        values = _split_values(text)
        if not key or not all(values):
            raise EnvlabError(f"`{line.strip()}` needs a setting and its values, none blank, as in `{EXAMPLE}`.")
        if key in NOT_VARIED:
            raise EnvlabError(f"`{key}` cannot be varied. {NOT_VARIED[key]}")
        if key in varied:
            raise EnvlabError(f"`{key}` is varied twice. Give all its values at once, as in `{EXAMPLE}`.")
        varied[key] = [Typed(value) for value in values]
    return varied


def _split_values(text: str) -> list[str]:
    """Splits at commas, except those within brackets, braces or double quotes."""
    values = [""]
    depth = 0
    for token in TOKEN.findall(text):
        if token in ("[", "{"):
            depth += 1
        elif token in ("]", "}"):
            depth = max(0, depth - 1)
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


def _value_of(spec: RunSpec, key: str) -> Any:
    """The value of a setting, or of one entry of a dict setting."""
    settings = flatten(spec)
    if key in SETTINGS:
        return settings[key]
    setting, _, entry = key.rpartition(".")
    return settings[setting][entry]
