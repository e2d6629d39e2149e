"""The registry of bundled environments.

Each folder here with a `recipe.toml` is one, and its `environment.py` names the class as `ENVIRONMENT`.
A `recipe.one_turn.toml` beside it is the variant `<folder>_one_turn`, whose class is `ONE_TURN`.
"""

import importlib
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envs.core.errors import EnvlabError
from envs.core.spec import EnvSpec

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


def recipe(source: str, given: Collection[str] = ()) -> dict[str, Any]:
    """A bundled environment's overrides of the default settings. Any other source has none.

    A recipe's `with_data` and `with_judge` tables apply if that setting of `env` is among those `given`.
    """
    if source not in NAMES:
        return {}
    tree = tomllib.loads(_RECIPES[source].read_text("utf-8"))
    for name in ("data", "judge"):
        for section, settings in tree.pop(f"with_{name}", {}).items():
            tree[section] = tree.get(section, {}) | (settings if f"env.{name}" in given else {})
    return tree
