"""Makes a `RunSpec` from settings, and gives it back as settings: dotted keys, a command line or a TOML file."""

import json
import shlex
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import tomli_w
from pydantic import ValidationError

from envs.core.errors import EnvlabError
from envs.tables.text import decode
from training.spec.keys import SECTIONS, SETTINGS, dotted, kinds, nested, takes_text
from training.spec.layers import BASIS, merge_layers
from training.spec.parsing import Typed, parse_setting
from training.spec.run_spec import RunSpec


def make_spec(*layers: Mapping[str, Any]) -> RunSpec:
    """Makes a spec from mappings with dotted or nested keys.

    Later sources win: the defaults, the environment's recipe, the hardware's preset, and then each layer in turn.
    A value stays as given. Text is parsed only if it is `Typed`, or if its setting does not take text. Blank text
    unsets a setting.
    """
    values = merge_layers(layers)
    try:
        return RunSpec.model_validate(nested(values))
    except ValidationError as error:
        raise EnvlabError(_explain(error)) from None


def _explain(error: ValidationError) -> str:
    """One sentence for each invalid setting, and for each rule between settings that is broken."""
    sentences: dict[str, str] = {}
    for problem in error.errors():
        path = [str(part) for part in problem["loc"]]
        is_in_section = bool(path) and path[0] in SECTIONS
        key = ".".join(path[:2] if is_in_section else path[:1])
        # Where one of our validators raised, pydantic keeps its error in `ctx`.
        reason = str(problem["ctx"]["error"]) if problem["type"] == "value_error" else problem["msg"]
        if key in SETTINGS:
            sentences.setdefault(key, f"`{key}` cannot be {problem['input']!r}: {reason}.")
        else:
            sentences.setdefault(key, f"{reason.rstrip('.')}.")
    return " ".join(sentences.values())


def changed(spec: RunSpec, changes: Mapping[str, Any]) -> RunSpec:
    """A validated copy of the spec, with some settings changed."""
    return make_spec(flatten(spec), changes)


def flatten(spec: RunSpec) -> dict[str, Any]:
    """Every setting of the spec as a JSON value, by dotted key."""
    return dotted(spec.model_dump(mode="json"))


def choices(key: str) -> list[str]:
    """The words that a setting takes, if they are a fixed list."""
    return [word for kind in kinds(key) if get_origin(kind) is Literal for word in get_args(kind)]


def overrides(spec: RunSpec) -> dict[str, Any]:
    """The settings in which the spec differs from its environment's recipe and its preset."""
    defaults = _defaults_for(spec)
    return {key: value for key, value in flatten(spec).items() if value != defaults[key]}


def _defaults_for(spec: RunSpec) -> dict[str, Any]:
    """The values that the spec's settings would have if the user had set only those of `BASIS`."""
    given = flatten(spec)
    defaults = flatten(make_spec({key: given[key] for key in BASIS}))
    for key in BASIS:
        if key != "env.source":  # That is given as `--env`. The others count as overrides themselves.
            defaults[key] = SETTINGS[key].default
    return defaults


def differences(specs: list[RunSpec]) -> dict[str, list[Any]]:
    """Each setting but `name` that is not the same in all the specs, with its values."""
    flat = [flatten(spec) for spec in specs]
    columns = {key: [settings[key] for settings in flat] for key in SETTINGS if key != "name"}
    return {key: values for key, values in columns.items() if any(value != values[0] for value in values)}


# The command line.


def read_assignments(assignments: list[str]) -> dict[str, Typed]:
    """Turns the `KEY=VALUE` arguments of `--set` into a layer."""
    layer = {}
    for assignment in assignments:
        if "=" not in assignment:
            raise EnvlabError(f"`--set {assignment}` needs a value, as in `--set train.steps=100`.")
        key, _, value = assignment.partition("=")
        layer[key.strip()] = Typed(value)
    return layer


def command(spec: RunSpec, policy: str | None = None) -> str:
    """The command line that starts the same run."""
    words = ["envlab", "eval", "--policy", policy] if policy else ["envlab", "train"]
    words += ["--env", spec.env.source]
    for key, value in overrides(spec).items():
        words += ["--set", f"{key}={as_typed(key, value)}"]
    return shlex.join(words)


def as_text(value: Any) -> str:
    """A value for display: text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_typed(key: str, value: Any, spelling: str | None = None) -> str:
    """Text that parses to this value of the setting: the preferred `spelling` if that does, and else JSON."""
    if spelling is None:
        spelling = as_text(value)
    with suppress(EnvlabError):
        if json.dumps(parse_setting(key, spelling)) == json.dumps(value):  # As JSON, in which 1, 1.0 and true differ.
            return spelling
    return json.dumps(value, ensure_ascii=False)


# TOML files.


def read_toml(path: Path) -> dict[str, Any]:
    """Reads a TOML file as a layer."""
    try:
        text = decode(f"The spec {path}", path.read_bytes())
        if text.guessed:
            raise EnvlabError(f"The spec {path} is not UTF-8 text. Save it as UTF-8.")
        layer = tomllib.loads(text.content)
    except OSError as error:
        raise EnvlabError(f"Cannot read the spec {path}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise EnvlabError(f"The spec {path} is not valid TOML: {error}.") from None
    if _is_export_of_0_1(layer):  # That version wrote unset text as "null".
        return {key: Typed(value) if value == "null" else value for key, value in dotted(layer).items()}
    return layer


def _is_export_of_0_1(layer: dict[str, Any]) -> bool:
    """An exported spec holds every setting, so the settings that it has and lacks tell its version."""
    keys = dotted(layer)
    return "env.copies" in keys and "job.sync_seconds" in keys and "env.unlabelled" not in keys


def to_toml(spec: RunSpec) -> str:
    """The whole spec as TOML. A setting that is unset, and would be by default, is left out."""
    defaults = _defaults_for(spec)
    return settings_toml(
        {key: value for key, value in flatten(spec).items() if value is not None or defaults[key] is not None}
    )


def settings_toml(settings: Mapping[str, Any]) -> str:
    """Some settings, given by dotted key, as a spec file."""
    return tomli_w.dumps(nested({key: _toml_value(key, value) for key, value in settings.items()}))


def _toml_value(key: str, value: Any) -> Any:
    """TOML has no null. So unset text is written as "", and another value with a null in it as a string of JSON."""
    if takes_text(key):
        return value or ""
    if not isinstance(value, str) and "null" in json.dumps(value):
        return json.dumps(value)
    return value
