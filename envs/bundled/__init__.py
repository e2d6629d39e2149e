"""The registry of bundled environments: each folder here with a `recipe.toml` is one."""

import importlib
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envs.errors import EnvlabError

if TYPE_CHECKING:
    from envs.bundled.base import BundledEnvironment

HERE = Path(__file__).parent
NAMES = sorted(path.parent.name for path in HERE.glob("*/recipe.toml"))


def load(name: str) -> "type[BundledEnvironment]":
    """Imported only when asked for, since OpenEnv's server package takes seconds to load."""
    if name not in NAMES:
        raise EnvlabError(f"No bundled environment is called `{name}`. There are: {', '.join(NAMES)}.")
    return importlib.import_module(f"envs.bundled.{name}.environment").ENVIRONMENT


def recipe(source: str) -> dict[str, Any]:
    """A bundled environment's overrides of the default settings. Any other source has none."""
    return tomllib.loads((HERE / source / "recipe.toml").read_text("utf-8")) if source in NAMES else {}
