"""The registry of bundled environments.

Each folder here that has a `recipe.toml` is an environment. The recipe holds the settings with which it trains by
default, and its `environment.py` names the class as `ENVIRONMENT`. A `recipe.one_turn.toml` beside it adds the variant
`<folder>_one_turn`, whose class is named as `ONE_TURN`.

A `reward_parts.toml` says what each part of the reward pays for.

To write another, start with `base.py`, and copy `triage/`, the simplest.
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
    from envs.tables.table import Column


def _variant(recipe_path: Path) -> str:
    """`one_turn` for `recipe.one_turn.toml`, and empty for `recipe.toml`."""
    return recipe_path.stem.partition(".")[2]


def _name(recipe_path: Path) -> str:
    folder = recipe_path.parent.name
    variant = _variant(recipe_path)
    return f"{folder}_{variant}" if variant else folder


_RECIPE_PATHS = {_name(path): path for path in Path(__file__).parent.glob("*/recipe*.toml")}
NAMES = sorted(_RECIPE_PATHS)


def load(spec: EnvSpec) -> "type[BundledEnvironment]":
    """The class of the environment that `spec.source` names, set up with the user's data and judge.

    It is imported only now, since OpenEnv's server package takes seconds to load.
    """
    name = spec.source.strip()
    if name not in NAMES:
        raise EnvlabError(f"No bundled environment is called `{name}`. There are: {', '.join(NAMES)}.")
    path = _RECIPE_PATHS[name]
    module = importlib.import_module(f"envs.bundled.{path.parent.name}.environment")
    environment_class = getattr(module, _variant(path).upper() or "ENVIRONMENT")
    return environment_class.configured(spec)


def data_columns(source: str) -> "tuple[Column, ...]":
    """The columns that an environment reads of `env.data`: the `COLUMNS` of its `data.py`, if it has that."""
    folder = _RECIPE_PATHS[source].parent if source in NAMES else None
    if folder is None or not (folder / "data.py").exists():
        return ()
    return importlib.import_module(f"envs.bundled.{folder.name}.data").COLUMNS


def reward_meanings(source: str) -> dict[str, str]:
    """What each part of a bundled environment's reward pays for. Any other source has none."""
    if source not in NAMES:
        return {}
    return tomllib.loads(_RECIPE_PATHS[source].with_name("reward_parts.toml").read_text("utf-8"))


def recipe(source: str, given: Collection[str] = ()) -> dict[str, Any]:
    """A bundled environment's overrides of the default settings. Any other source has none.

    `given` holds the keys of the settings that the user has set. A recipe's `with_data` tables apply only if
    `env.data` is among them, and its `without_data` tables only if it is not. So it is with `env.judge`.
    """
    if source not in NAMES:
        return {}
    sections = tomllib.loads(_RECIPE_PATHS[source].read_text("utf-8"))
    for name in ("data", "judge"):
        if_given = sections.pop(f"with_{name}", {})
        otherwise = sections.pop(f"without_{name}", {})
        for section, overrides in (if_given if f"env.{name}" in given else otherwise).items():
            sections.setdefault(section, {}).update(overrides)
    return sections
