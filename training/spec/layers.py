"""Merges layers of settings: the environment's recipe, then the hardware's preset, then the user's own."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from envs import bundled
from envs.core.errors import EnvlabError
from envs.core.spec import GYMNASIUM
from envs.tables.frames import is_frame, read_frame
from training.spec.keys import SECTIONS, SETTINGS, TASK_KEYS, dotted, kinds, takes_text
from training.spec.parsing import Typed, parse_entry, parse_setting
from training.spec.presets import preset_settings

# The settings that choose a recipe and a preset, and so the defaults of the others.
BASIS = ("env.source", "env.data", "env.judge", "preset", "job.flavor")
# The settings that `train.credit = "auto"` chooses, unless the user has.
AUTOMATIC = (
    "prompt.history",
    "prompt.system",
    "actions.drop",
    "sft.teacher",
    "train.steps",
    "train.tasks_per_step",
    "train.group_size",
    "train.discount",
    "train.search",
    "train.stop_early",
    "train.exploration",
    "train.optimiser",
    "train.learning_rate",
)


def merge_layers(layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Returns the value of each setting that some layer, the recipe or the preset sets, by dotted key."""
    given: dict[str, Any] = {}
    for layer in layers:
        given |= dotted(layer)
    given = {key: _read_value(key, value) for key, value in _with_frames_read(given).items()}

    values = _recipe_and_preset(given)
    for key, value in given.items():
        if key in SETTINGS:
            values[key] = value
        else:  # One entry of a dict setting, whose other entries stay.
            setting, _, entry = key.rpartition(".")
            earlier = values.get(setting)
            entries = earlier if isinstance(earlier, dict) else {}
            values[setting] = entries | {entry: value}
    pinned = values.get("train.pinned", [])
    if values.get("train.credit", "auto") == "auto" and isinstance(pinned, list):
        values["train.pinned"] = pinned + [key for key in _given_as_default(layers, values) if key not in pinned]
    return values


def _given_as_default(layers: Sequence[Mapping[str, Any]], values: dict[str, Any]) -> list[str]:
    """The automatic settings that the user has set to their default, which their value alone would not show.

    A layer that has `train.pinned` is a whole spec, written out with every default, and speaks for itself.
    """
    given = {key for layer in map(dotted, layers) if "train.pinned" not in layer for key in layer}
    return [key for key in AUTOMATIC if key in given and values[key] == SETTINGS[key].default]


def _recipe_and_preset(given: dict[str, Any]) -> dict[str, Any]:
    source = given.get("env.source", SETTINGS["env.source"].default)
    basis = [key for key in BASIS if given.get(key)]
    values = dotted(bundled.recipe(source if isinstance(source, str) else "", basis))
    values |= preset_settings(given.get("preset", "auto"), given.get("job.flavor"))
    if isinstance(source, str) and source.lower().startswith(GYMNASIUM):
        values["reward.cut_short"] = "earned"  # Gymnasium's own measure. In many of its games, lasting is the aim.
    # A recipe may set what another kind of credit cannot have.
    if given.get("train.credit") == "episode":
        values.pop("prompt.history", None)
    if given.get("train.credit") in ("episode", "step"):
        values.pop("train.search", None)
    if given.get("env.render"):  # It takes the place of the fields that a recipe picks.
        values.pop("prompt.fields", None)
        values.pop("prompt.template", None)
    return values


def _with_frames_read(given: dict[str, Any]) -> dict[str, Any]:
    """Replaces a DataFrame or a Dataset of tasks with its rows. Its `split` column says which are held out."""
    frames = {key: read_frame(f"`{key}`", value) for key, value in given.items() if is_frame(value)}
    for key in frames:
        if key not in TASK_KEYS:
            raise EnvlabError(f"`{key}` cannot be a table in memory. Save it as Parquet or CSV, and give the path.")
    given = given | {key: frame.rows for key, frame in frames.items()}
    tasks = frames.get("env.tasks")
    if tasks and tasks.test:
        if not tasks.train:
            raise EnvlabError("`env.tasks` leaves no row to train on. Mark some as train in `split`.")
        given["env.tasks"] = tasks.train
        given["env.eval_tasks"] = given.get("env.eval_tasks") or tasks.test
    return given


def _read_value(key: str, value: Any) -> Any:
    """The value of a setting, or of one entry of a dict setting, parsed if it is text that needs that."""
    parent = key.rpartition(".")[0]
    is_entry = parent in SETTINGS and dict in kinds(parent)
    if key not in SETTINGS and not is_entry:
        raise _unknown_key_error(key)
    if isinstance(value, Path):
        return str(value)
    if not isinstance(value, str):
        return value
    if is_entry:
        return parse_entry(parent, value)
    if isinstance(value, Typed) or not takes_text(key) or not value.strip():
        return parse_setting(key, value)
    return value.strip() if key == "env.source" else value


def _unknown_key_error(key: str) -> EnvlabError:
    if key in SECTIONS:
        return EnvlabError(f"`{key}` is a section, not a setting. Name one of its settings, as in `{key}.<name>`.")
    name = key.rpartition(".")[2]
    same_name = [known for known in SETTINGS if known.rpartition(".")[2] == name]
    suggestions = same_name or difflib.get_close_matches(key, SETTINGS, n=1, cutoff=0)
    return EnvlabError(f"There is no setting `{key}`. Did you mean `{suggestions[0]}`?")
