"""RunSpec as dotted keys: from recipes, TOML files, `--set` and the form, and back."""

import difflib
import json
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import tomli_w
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from envs import bundled
from envs.errors import EnvlabError
from envs.spec import Section, names_a_table
from training.presets import preset_settings
from training.spec import RunSpec


def _fields(section: type[Section], prefix: str = "") -> dict[str, FieldInfo]:
    found: dict[str, FieldInfo] = {}
    for name, field in section.model_fields.items():
        kind: Any = field.annotation
        nested = isinstance(kind, type) and issubclass(kind, Section)
        found |= _fields(kind, f"{name}.") if nested else {prefix + name: field}
    return found


SETTINGS = _fields(RunSpec)
# The settings that choose a recipe and a preset, and so the defaults of the others.
BASIS = ("env.source", "env.data", "env.judge", "preset", "job.flavor")
SECTIONS = {key.partition(".")[0] for key in SETTINGS if "." in key}


def kinds(key: str) -> list[Any]:
    """The plain types that a setting takes, such as `[list]` or `[int, NoneType]`."""
    annotation = SETTINGS[key].annotation
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return [member if get_origin(member) not in (list, dict) else get_origin(member) for member in members]


def choices(key: str) -> list[str]:
    """The words that a setting takes, where they are a fixed list."""
    return [word for kind in kinds(key) if get_origin(kind) is Literal for word in get_args(kind)]


def flatten(spec: RunSpec) -> dict[str, Any]:
    return _flat(spec.model_dump(mode="json"))


def _flat(tree: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        nested = name in SECTIONS and isinstance(value, Mapping)
        flat |= {f"{name}.{key}": item for key, item in value.items()} if nested else {name: value}
    return flat


def make_spec(*layers: Mapping[str, Any]) -> RunSpec:
    """The defaults, then the environment's recipe, then each layer. Keys are dotted or nested."""
    given: dict[str, Any] = {}
    for layer in layers:
        given |= _flat(layer)
    source = given.get("env.source", SETTINGS["env.source"].default)
    values = _flat(
        bundled.recipe(source.strip() if isinstance(source, str) else "", [key for key in BASIS if given.get(key)])
    )
    values |= preset_settings(given.get("preset", "auto"), given.get("job.flavor"))
    if given.get("train.credit") == "episode":
        values.pop("prompt.history", None)  # It belongs to the recipe's step credit.
    for key, value in given.items():
        setting, _, entry = key.rpartition(".")
        if setting in SETTINGS and dict in kinds(setting):
            earlier = values.get(setting)
            values[setting] = {**(earlier if isinstance(earlier, dict) else {}), entry: _entry(setting, value)}
        elif key in SETTINGS:
            values[key] = _parse(key, value) if isinstance(value, str) else value
        else:
            raise EnvlabError(_unknown(key))
    tree: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return RunSpec.model_validate(tree)
    except ValidationError as error:
        raise EnvlabError(_explain(error)) from None


def changed(spec: RunSpec, changes: Mapping[str, Any]) -> RunSpec:
    return make_spec(flatten(spec), changes)


def _unknown(key: str) -> str:
    if key in SECTIONS:
        return f"`{key}` is a section, not a setting. Name one of its settings, as in `{key}.<name>`."
    by_name = [known for known in SETTINGS if known.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = (by_name or difflib.get_close_matches(key, SETTINGS, 1, cutoff=0))[0]
    return f"There is no setting `{key}`. Did you mean `{nearest}`?"


def _explain(error: ValidationError) -> str:
    problems: dict[str, str] = {}
    for problem in error.errors():
        path = [str(part) for part in problem["loc"]]
        key = ".".join(path[:2]) if path and path[0] in SECTIONS else "".join(path[:1])
        message = problem["msg"].removeprefix("Value error, ")
        problems.setdefault(
            key, f"`{key}` cannot be {problem['input']!r}: {message}." if key in SETTINGS else f"{message.rstrip('.')}."
        )
    return " ".join(problems.values())


def _literal(text: Any) -> Any:
    """Text as JSON or TOML where it is either, else as it stands."""
    if not isinstance(text, str):
        return text
    try:
        return json.loads(text)
    except ValueError:
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except ValueError:
            return text


def _entry(setting: str, value: Any) -> Any:
    """Where a table's values are text, a column called 2024 stays text."""
    parsed = _literal(value)
    return value if SETTINGS[setting].annotation == dict[str, str] and not isinstance(parsed, str) else parsed


def _parse(key: str, text: str) -> Any:
    """A setting as people type it. A list may be one item a line, or separated by commas."""
    text, accepted = text.strip(), kinds(key)
    if NoneType in accepted and text.lower() in ("", "null", "none"):
        return None
    value = _literal(text)
    if str in accepted and (list not in accepted or names_a_table(text)):
        return value if isinstance(value, str) else text
    if list in accepted and not isinstance(value, list):
        if text.startswith("["):
            raise EnvlabError(f'`{key}` cannot be {text!r}: write a list as ["a", "b"], or as a, b.')
        lines = [line.strip().rstrip(",") for line in text.splitlines()]
        items = [item for line in lines for item in ([line] if line.startswith("{") else line.split(","))]
        if broken := next((i for i in items if i.startswith("{") and isinstance(_literal(i), str)), None):
            raise EnvlabError(f"`{key}` has an item that is not JSON: {broken!r}. Give one object a line.")
        parsed = [(_literal(item.strip()), item.strip()) for item in items if item.strip()]
        return [value if type(value) in (dict, int, str) else item for value, item in parsed]
    return {} if dict in accepted and not text else value


def read_assignments(assignments: list[str]) -> dict[str, str]:
    for assignment in assignments:
        if "=" not in assignment:
            raise EnvlabError(f"`--set {assignment}` needs a value, as in `--set train.steps=100`.")
    return {key.strip(): value for key, _, value in (each.partition("=") for each in assignments)}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")
        return tomllib.loads(data.decode("utf-16" if utf16 else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise EnvlabError(f"Cannot read the spec {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise EnvlabError(f"The spec {path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise EnvlabError(f"The spec {path} is not valid TOML: {error}.") from None


def _recipe_of(spec: RunSpec) -> dict[str, Any]:
    """What the spec would be with only the settings of `BASIS`, which themselves count as overrides."""
    given = flatten(spec)
    return flatten(make_spec({key: given[key] for key in BASIS})) | {key: SETTINGS[key].default for key in BASIS[1:]}


def to_toml(spec: RunSpec) -> str:
    """The whole spec. TOML has no null, so a value that holds one is written as the JSON that `--set` takes."""
    baseline = _recipe_of(spec)
    tree: dict[str, Any] = {}
    for key, value in flatten(spec).items():
        if value is not None or baseline[key] is not None:
            section, _, name = key.rpartition(".")
            holds_null = not isinstance(value, str) and "null" in json.dumps(value)
            (tree.setdefault(section, {}) if section else tree)[name] = json.dumps(value) if holds_null else value
    return tomli_w.dumps(tree)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def overrides(spec: RunSpec) -> dict[str, Any]:
    """The settings in which the spec differs from its environment's recipe."""
    baseline = _recipe_of(spec)
    return {key: value for key, value in flatten(spec).items() if value != baseline[key]}


def command(spec: RunSpec, policy: str | None = None) -> str:
    """The command line that starts the same run."""
    sets = [word for key, value in overrides(spec).items() for word in ("--set", f"{key}={as_text(value)}")]
    verb = ["eval", "--policy", policy] if policy else ["train"]
    return shlex.join(["envlab", *verb, "--env", spec.env.source, *sets])


def differences(specs: list[RunSpec]) -> dict[str, list[Any]]:
    """Each setting that is not the same in all the specs, with its values."""
    flat = [flatten(spec) for spec in specs]
    columns = {key: [each[key] for each in flat] for key in SETTINGS if key != "name"}
    return {key: values for key, values in columns.items() if any(value != values[0] for value in values)}
