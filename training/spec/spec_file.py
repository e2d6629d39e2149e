"""Reads a spec file, so that it works from any folder."""

import os
from pathlib import Path
from typing import Any

from envs import bundled
from training.spec.keys import dotted
from training.spec.settings import read_toml

PATH_KEYS = (
    "env.source",
    "env.data",
    "env.tasks",
    "env.eval_tasks",
    "env.render",
    "env.solver",
    "reward.functions",
    "reward.shaping",
)


def read_spec_file(path: Path) -> dict[str, Any]:
    """The file's settings. A relative path that names nothing in the current folder is looked for beside the file."""
    layer = dotted(read_toml(path))
    if isinstance(exploits := layer.get("check.exploits"), str) and exploits:
        # This one is written, so it need not exist yet.
        layer["check.exploits"] = str(path.parent.absolute() / os.path.expanduser(exploits))  # noqa: PTH111
    return layer | {key: _located(layer[key], path.parent, key) for key in PATH_KEYS if key in layer}


def _located(value: Any, folder: Path, key: str) -> Any:
    if isinstance(value, list) and key.startswith("reward."):
        return [_located(each, folder, key) for each in value]
    if not isinstance(value, str) or not value or value in bundled.NAMES:
        return value
    file = value.rpartition(":")[0] if ".py:" in value else value
    is_beside = not os.path.exists(file) and os.path.exists(folder / file)  # noqa: PTH110 - it never raises
    return str(folder.absolute() / value) if is_beside else value
