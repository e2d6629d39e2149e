"""The registry of bundled environments.

Each folder here with a `recipe.toml` is one, and its `environment.py` names the class as `ENVIRONMENT`.
A `recipe.one_turn.toml` beside it is the variant `<folder>_one_turn`, whose class is `ONE_TURN`.
"""

import importlib
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envs.errors import EnvlabError
from envs.spec import EnvSpec

if TYPE_CHECKING:
    from envs.bundled.base import BundledEnvironment

_RECIPES = {
    "_".join([path.parent.name, *path.stem.split(".")[1:]]): path
    for path in Path(__file__).parent.glob("*/recipe*.toml")
}
NAMES = sorted(_RECIPES)


def load(spec: EnvSpec) -> "type[BundledEnvironment]":
    """Imported only when asked for, since OpenEnv's server package takes seconds to load."""
    name = spec.source.strip()
    if name not in NAMES:
        raise EnvlabError(f"No bundled environment is called `{name}`. There are: {', '.join(NAMES)}.")
    path = _RECIPES[name]
    module = importlib.import_module(f"envs.bundled.{path.parent.name}.environment")
    return getattr(module, path.stem.partition(".")[2].upper() or "ENVIRONMENT").configured(spec)


def recipe(source: str, with_data: bool = False) -> dict[str, Any]:
    """A bundled environment's overrides of the default settings. Any other source has none."""
    if source not in NAMES:
        return {}
    tree = tomllib.loads(_RECIPES[source].read_text("utf-8"))
    for section, settings in tree.pop("with_data", {}).items():
        tree[section] = tree.get(section, {}) | (settings if with_data else {})
    return tree
