"""What the settings form needs to know of `RunSpec`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envs import bundled
from envs.core.errors import EnvlabError
from envs.core.spec import BASIC
from training.hub.deploy import is_for_play
from training.spec.settings import BASIS, SETTINGS, flatten, make_spec, overrides
from training.store.home import open_run

SOURCE = "env.source"
NOT_BUNDLED = "any other"  # A source without a recipe, which stands for one that may be half typed.


def is_basic(key: str) -> bool:
    """Whether the setting is one of the few that a form shows unfolded."""
    return SETTINGS[key].json_schema_extra == BASIC


def recipe_settings(basis: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting's value before any edit, given the settings of `BASIS`, which choose the recipe and the preset.

    If those are invalid, only the environment counts. They themselves are returned at their defaults, so that a
    value in one of them always counts as an edit.
    """
    source = basis[SOURCE] if basis[SOURCE] in bundled.NAMES else NOT_BUNDLED
    try:
        spec = make_spec({**basis, SOURCE: source})
    except EnvlabError:
        spec = make_spec({SOURCE: source})
    return flatten(spec) | {key: SETTINGS[key].default for key in BASIS}


def server_overrides(run_id: str, source: str) -> dict[str, Any]:
    """How a run played `source`, if it trained on that and it is not bundled. Otherwise none.

    Sources are matched by their last part, since a deployed folder has another path than it had in the run.
    """
    try:
        spec = open_run(run_id).spec()
        is_same_source = Path(spec.env.source).name == Path(source).name
        settings = overrides(spec) if is_same_source and source not in bundled.NAMES else {}
        return {key: value for key, value in settings.items() if is_for_play(key)}
    except EnvlabError:
        return {}
