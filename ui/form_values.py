"""Turns the settings form's values into a `RunSpec`, and back.

Handlers get the form as a flat list, in the order of `Form.inputs`: the environment, the basis, and one value for each
of `KEYS`. The basis is a hidden field. It holds, as JSON, the settings that chose the defaults on show (the
environment, the preset and so on). A field counts as edited if it differs from the default under that basis.
"""

import json
from typing import Any

import gradio as gr

import training
from envs.core.errors import EnvlabError
from training import RunSpec, operations
from training.operations import BASIS, SETTINGS
from ui import access, hosting

SOURCE = "env.source"
KEYS = [key for key in SETTINGS if key != SOURCE]
ENVIRONMENT_KEYS = [key for key in KEYS if key.startswith(("env.", "actions.", "check.")) or key == "reward.reduce"]
MULTILINE_KEYS = ("prompt.goal", "prompt.system", "prompt.template")
PROSE_KEYS = (*MULTILINE_KEYS, "name")  # Their text is never parsed, even if it is None or is in quotes.
AUTOMATIC = "automatic"  # a dropdown's word for None


def dropdown_options(key: str) -> list[str]:
    """The words that a setting takes, if it takes nothing else. Otherwise none."""
    words = operations.choices(key)
    kinds = operations.kinds(key)
    if not words or dict in kinds:
        return []
    if type(None) in kinds:
        return [AUTOMATIC, *words]
    return words


def _to_field(key: str, value: Any) -> Any:
    """A setting's value as its field shows it."""
    if operations.kinds(key) in ([bool], [int], [float]):
        return value
    if value is None:
        return AUTOMATIC if dropdown_options(key) else ""
    if key in PROSE_KEYS:
        return value
    if isinstance(value, list):
        one_item_a_line = "\n".join(operations.as_text(item) for item in value)
        return operations.as_typed(key, value, one_item_a_line)
    if value == {}:
        return operations.as_typed(key, value, "")
    return operations.as_typed(key, value)


def _from_field(key: str, value: Any) -> Any:
    """A field's value as `make_spec` takes it."""
    if value == AUTOMATIC and dropdown_options(key):
        return None
    if not isinstance(value, str) or key in PROSE_KEYS:
        return value
    return operations.Typed(value)


def basis_of(settings: dict[str, Any]) -> str:
    """The value of the hidden basis field for these settings."""
    return json.dumps({key: settings.get(key, SETTINGS[key].default) for key in BASIS})


def defaults(basis: str) -> list[Any]:
    """What the fields of `KEYS` show before any edit."""
    try:
        stored = json.loads(basis)
        given = {key: _from_field(key, stored[key]) for key in BASIS}
    except (ValueError, TypeError, KeyError):
        raise EnvlabError("This page is out of date. Reload it.") from None
    settings = operations.recipe_settings(given)
    return [_to_field(key, settings[key]) for key in KEYS]


def _is_edited(value: Any, default: Any) -> bool:
    shown = "" if value is None else value  # Gradio may send an empty field as None.
    return shown != default


def edits(source: str, basis: str, *values: Any) -> dict[str, Any]:
    """The environment, and the settings that the user has changed. So one recipe never reaches another environment."""
    edited = {SOURCE: (source or "").strip()}
    for key, value, default in zip(KEYS, values, defaults(basis), strict=True):
        if _is_edited(value, default):
            edited[key] = _from_field(key, value)
    return edited


def read_spec(*form: Any) -> RunSpec:
    """The spec that the form describes.

    Every handler gets its spec here, so a visitor's can name no address, path, model or code of their own.
    """
    changes = edits(*form)
    if access.is_owner():
        return training.make_spec(operations.deployed_settings(changes[SOURCE]), changes)
    source = changes.pop(SOURCE)
    if source not in hosting.listed_environments():
        raise access.Forbidden("use an environment that is not listed")
    if changes:
        raise access.Forbidden("change a setting")
    return training.make_spec({SOURCE: source}, _featured_settings(source))


def _featured_settings(source: str) -> dict[str, Any]:
    """The settings, such as a schema or tasks, that the owner gave this environment in the featured run."""
    return operations.server_overrides(hosting.featured_run() or "", source) | operations.deployed_settings(source)


def follow_recipe(source: str, basis: str, *values: Any) -> list[Any]:
    """After the environment or the preset has changed: the new basis, and new defaults for the unedited fields."""
    new_basis = basis_of(edits(source, basis, *values))
    updates = [new_basis]
    for value, old_default, new_default in zip(values, defaults(basis), defaults(new_basis), strict=True):
        if _is_edited(value, old_default) or new_default == old_default:
            updates.append(gr.skip())
        else:
            updates.append(new_default)
    return updates


def values_of(spec: RunSpec) -> list[Any]:
    """The whole form, filled in with a spec."""
    settings = operations.flatten(spec)
    fields = [_to_field(key, settings[key]) for key in KEYS]
    return [spec.env.source, basis_of(settings), *fields]
