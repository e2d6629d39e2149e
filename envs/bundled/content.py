"""The texts from which an environment generates its tasks, and which of them are held out."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")
HOLD_OUT_EVERY = 4


def read_content(module_file: str, name: str) -> dict[str, Any]:
    """Reads the TOML file `name` that lies beside a module. Pass the module's `__file__`."""
    return tomllib.loads(Path(module_file).with_name(name).read_text("utf-8"))


def in_split(items: Sequence[Item], split: str) -> list[Item]:
    """Every fourth item for the test split, and all the others for the train split."""
    test = [item for number, item in enumerate(items, 1) if number % HOLD_OUT_EVERY == 0]
    train = [item for number, item in enumerate(items, 1) if number % HOLD_OUT_EVERY != 0]
    return test if split == "test" else train
