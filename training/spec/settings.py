"""RunSpec as dotted keys: from recipes, TOML files, `--set` and the form, and back."""

import difflib
import json
import shlex
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import tomli_w
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from envs import bundled
from envs.core.errors import EnvlabError
from envs.core.spec import Section, names_a_table
from envs.tables.frames import is_frame, read_frame
from envs.tables.text import decode
from training.spec.presets import preset_settings
from training.spec.run_spec import RunSpec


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
TASK_KEYS = ("env.tasks", "env.eval_tasks")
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


class Typed(str):
    """Text from the command line or the form, where `null`, numbers and JSON are spelled out."""


def make_spec(*layers: Mapping[str, Any]) -> RunSpec:
    """The defaults, then the environment's recipe, then each layer. Keys are dotted or nested.

    A value stays as given. Text is parsed only if it is `Typed`, or if its setting does not take text.
    Blank text unsets a setting.
    """
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= _flat(layer)
    given = {key: _value(key, value) for key, value in _with_frames_read(merged).items()}
    source = given.get("env.source", SETTINGS["env.source"].default)
    basis = [key for key in BASIS if given.get(key)]
    values = _flat(bundled.recipe(source if isinstance(source, str) else "", basis))
    values |= preset_settings(given.get("preset", "auto"), given.get("job.flavor"))
    if given.get("train.credit") == "episode":
        values.pop("prompt.history", None)  # It belongs to the recipe's step credit.
    for key, value in given.items():
        if key in SETTINGS:
            values[key] = value
        else:
            setting, _, entry = key.rpartition(".")
            earlier = values.get(setting)
            values[setting] = {**(earlier if isinstance(earlier, dict) else {}), entry: value}
    tree: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return RunSpec.model_validate(tree)
    except ValidationError as error:
        raise EnvlabError(_explain(error)) from None


def _with_frames_read(given: dict[str, Any]) -> dict[str, Any]:
    """Replaces a DataFrame or a Dataset of tasks with its rows. Its `split` column holds rows out."""
    frames = {key: read_frame(f"`{key}`", value) for key, value in given.items() if is_frame(value)}
    if other := next((key for key in frames if key not in TASK_KEYS), None):
        raise EnvlabError(f"`{other}` cannot be a table in memory. Save it as Parquet or CSV, and give the path.")
    given = given | {key: frame.rows for key, frame in frames.items()}
    if (tasks := frames.get("env.tasks")) and tasks.test:
        if not tasks.train:
            raise EnvlabError("`env.tasks` leaves no row to train on. Mark some as train in `split`.")
        given["env.tasks"] = tasks.train
        given["env.eval_tasks"] = given.get("env.eval_tasks") or tasks.test
    return given


def _value(key: str, value: Any) -> Any:
    """The value of a setting, or of one entry of a setting that is a table."""
    table = key.rpartition(".")[0]
    is_entry = table in SETTINGS and dict in kinds(table)
    if key not in SETTINGS and not is_entry:
        raise EnvlabError(_unknown(key))
    if isinstance(value, Path):
        return str(value)
    if not isinstance(value, str):
        return value
    if is_entry:
        return _entry(table, value)
    if isinstance(value, Typed) or not takes_text(key) or not value.strip():
        return _parse(key, value)
    return value.strip() if key == "env.source" else value


def takes_text(key: str) -> bool:
    """Whether any text is a value of the setting as it stands."""
    return str in kinds(key) and list not in kinds(key)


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


def _literal(text: str) -> Any:
    """Text as JSON or TOML where it is either, else as it stands."""
    for parse in (json.loads, lambda text: tomllib.loads(f"value = {text}")["value"]):
        with suppress(ValueError, TypeError):
            value = parse(text)
            json.dumps(value, allow_nan=False)  # A spec is stored as JSON, which has no date or infinity.
            return value
    return str(text)


def _entry(setting: str, text: str) -> Any:
    """Typed text is parsed, though a column called 2024 stays text. Other text stays if the table can hold it."""
    annotation = SETTINGS[setting].annotation
    table = next(each for each in (annotation, *get_args(annotation)) if get_origin(each) is dict)
    entry_type = get_args(table)[1]
    if entry_type in (Any, str) and not isinstance(text, Typed):
        return text
    parsed = _literal(text)
    return str(text) if entry_type is str and not isinstance(parsed, str) else parsed


def _parse(key: str, text: str) -> Any:
    """A setting as people type it."""
    text = text.strip()
    accepted = kinds(key)
    value = _literal(text)
    if isinstance(value, str) and not value.strip():
        text = value = ""
    if NoneType in accepted and text.lower() in ("", "null", "none"):
        return None
    if takes_text(key) or (str in accepted and names_a_table(text)):
        return value if isinstance(value, str) else text
    if list in accepted and not isinstance(value, list):
        return _items(key, text)
    return {} if dict in accepted and not text else value


def _items(key: str, text: str) -> list[Any]:
    """A list with one item a line, or with commas between items."""
    if text.startswith("["):
        raise EnvlabError(f'`{key}` cannot be {text!r}: write a list as ["a", "b"], or as a, b.')
    lines = [line.strip().rstrip(",") for line in text.splitlines()]
    items = [item.strip() for line in lines for item in ([line] if line.startswith("{") else line.split(","))]
    kept_types = (dict, int, str) if key in TASK_KEYS else (dict, str)
    values = []
    for item in filter(None, items):
        value = _literal(item)
        if item.startswith("{") and isinstance(value, str):
            raise EnvlabError(f"`{key}` has an item that is not JSON: {item!r}. Give one object a line.")
        values.append(value if type(value) in kept_types else item)
    return values


def as_typed(key: str, value: Any, spelling: str | None = None) -> str:
    """Text that gives this value when typed: `spelling` if that does, else JSON."""
    spelling = as_text(value) if spelling is None else spelling
    with suppress(EnvlabError):
        if json.dumps(_parse(key, spelling)) == json.dumps(value):
            return spelling
    return json.dumps(value, ensure_ascii=False)


def read_assignments(assignments: list[str]) -> dict[str, Typed]:
    for assignment in assignments:
        if "=" not in assignment:
            raise EnvlabError(f"`--set {assignment}` needs a value, as in `--set train.steps=100`.")
    return {key.strip(): Typed(value) for key, _, value in (each.partition("=") for each in assignments)}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = decode(f"The spec {path}", path.read_bytes())
        if text.guessed:
            raise EnvlabError(f"The spec {path} is not UTF-8 text. Save it as UTF-8.")
        tree = tomllib.loads(text.content)
    except OSError as error:
        raise EnvlabError(f"Cannot read the spec {path}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise EnvlabError(f"The spec {path} is not valid TOML: {error}.") from None
    if _is_export_of_0_1(tree):
        return {key: Typed(value) if value == "null" else value for key, value in _flat(tree).items()}
    return tree


def _is_export_of_0_1(tree: dict[str, Any]) -> bool:
    """envlab 0.1 exported unset text as "null". An export holds every setting, so its version shows."""
    keys = _flat(tree)
    return "env.copies" in keys and "job.sync_seconds" in keys and "env.unlabelled" not in keys


def _recipe_of(spec: RunSpec) -> dict[str, Any]:
    """What the spec would be with only the settings of `BASIS`, which themselves count as overrides."""
    given = flatten(spec)
    return flatten(make_spec({key: given[key] for key in BASIS})) | {key: SETTINGS[key].default for key in BASIS[1:]}


def to_toml(spec: RunSpec) -> str:
    """The whole spec. A setting that is unset in the recipe too is left out."""
    baseline = _recipe_of(spec)
    tree: dict[str, Any] = {}
    for key, value in flatten(spec).items():
        if value is not None or baseline[key] is not None:
            section, _, name = key.rpartition(".")
            (tree.setdefault(section, {}) if section else tree)[name] = _toml_value(key, value)
    return tomli_w.dumps(tree)


def _toml_value(key: str, value: Any) -> Any:
    """TOML has no null. Unset text is written as "", and another value with a null as the JSON that `--set` takes."""
    if takes_text(key):
        return value or ""
    return json.dumps(value) if not isinstance(value, str) and "null" in json.dumps(value) else value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def overrides(spec: RunSpec) -> dict[str, Any]:
    """The settings in which the spec differs from its environment's recipe."""
    baseline = _recipe_of(spec)
    return {key: value for key, value in flatten(spec).items() if value != baseline[key]}


def command(spec: RunSpec, policy: str | None = None) -> str:
    """The command line that starts the same run."""
    sets = [word for key, value in overrides(spec).items() for word in ("--set", f"{key}={as_typed(key, value)}")]
    verb = ["eval", "--policy", policy] if policy else ["train"]
    return shlex.join(["envlab", *verb, "--env", spec.env.source, *sets])


def differences(specs: list[RunSpec]) -> dict[str, list[Any]]:
    """Each setting that is not the same in all the specs, with its values."""
    flat = [flatten(spec) for spec in specs]
    columns = {key: [each[key] for each in flat] for key in SETTINGS if key != "name"}
    return {key: values for key, values in columns.items() if any(value != values[0] for value in values)}
