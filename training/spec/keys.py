"""The settings of `RunSpec` under dotted keys, such as `train.steps`, and the types that each takes."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from envs.core.spec import Section
from training.spec.run_spec import RunSpec


def _fields(section: type[Section], prefix: str = "") -> dict[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for name, field in section.model_fields.items():
        annotation: Any = field.annotation
        if isinstance(annotation, type) and issubclass(annotation, Section):
            fields |= _fields(annotation, f"{name}.")
        else:
            fields[prefix + name] = field
    return fields


SETTINGS = _fields(RunSpec)
SECTIONS = {key.partition(".")[0] for key in SETTINGS if "." in key}
TASK_KEYS = ("env.tasks", "env.eval_tasks")


def annotations(key: str) -> list[Any]:
    """The members of a setting's annotation, such as `[list[str], NoneType]`."""
    annotation = SETTINGS[key].annotation
    return list(get_args(annotation)) if get_origin(annotation) in (Union, UnionType) else [annotation]


def kinds(key: str) -> list[Any]:
    """The types that a setting takes, without those of their items, such as `[list, NoneType]`."""
    return [get_origin(member) if get_origin(member) in (list, dict) else member for member in annotations(key)]


def takes_text(key: str) -> bool:
    """Whether any text is a value of the setting as it stands, without being parsed."""
    return str in kinds(key) and list not in kinds(key)


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turns `{"train": {"steps": 5}}` into `{"train.steps": 5}`. Keys that are dotted already stay as they are."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if name in SECTIONS and isinstance(value, Mapping):
            flat |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            flat[name] = value
    return flat


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turns `{"train.steps": 5}` into `{"train": {"steps": 5}}`."""
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        if section:
            tree.setdefault(section, {})[name] = value
        else:
            tree[name] = value
    return tree
