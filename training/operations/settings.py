"""What the settings form needs to know of `RunSpec`."""

from pathlib import Path
from typing import Any

from envs import bundled
from envs.core.errors import EnvlabError
from training.hub.deploy import is_for_play
from training.spec.layers import AUTOMATIC
from training.spec.presets import PRESETS
from training.spec.run_spec import RunSpec
from training.spec.settings import SETTINGS, flatten, overrides
from training.store.home import open_run


def left_to_auto(spec: RunSpec) -> list[str]:
    """The settings that a run of this spec may choose for itself."""
    if spec.train.credit != "auto":
        return []
    values = flatten(spec)
    return [key for key in AUTOMATIC if key not in spec.train.pinned and values[key] == SETTINGS[key].default]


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


def suggested_models() -> list[str]:
    """The models of the presets."""
    default = SETTINGS["model.name"].default
    return list(dict.fromkeys(preset.get("model.name", default) for preset in PRESETS.values()))
