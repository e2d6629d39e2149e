"""The settings form, made from `RunSpec`. Its fields stand in several places of the page."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gradio as gr

from envs import bundled
from envs.core.errors import EnvlabError
from envs.core.spec import BASIC
from training.spec.run_spec import RunSpec
from training.spec.settings import (
    BASIS,
    SETTINGS,
    Typed,
    as_text,
    as_typed,
    choices,
    flatten,
    kinds,
    make_spec,
    overrides,
)
from training.store.home import open_run
from ui import access

SOURCE = "env.source"
KEYS = [key for key in SETTINGS if key != SOURCE]
ENVIRONMENT_KEYS = [key for key in KEYS if key.startswith(("env.", "actions.")) or key == "reward.reduce"]
BASIC_KEYS = [key for key in KEYS if SETTINGS[key].json_schema_extra == BASIC]
TITLES = {
    "Model and hardware": ("preset", "model", "vllm", "hourly_price"),
    "Prompt and advisors": ("prompt", "advisors"),
    "Rewards": ("reward",),
    "Training": ("train",),
    "Warm start": ("sft",),
    "Evaluation": ("eval",),
    "Jobs and trackers": ("job", "trackers"),
}
ADVANCED_GROUPS = {
    title: [key for key in KEYS if key.partition(".")[0] in sections and key not in ENVIRONMENT_KEYS + BASIC_KEYS]
    for title, sections in TITLES.items()
}
MULTILINE_KEYS = ("prompt.goal", "prompt.system", "prompt.template")
PROSE_KEYS = (*MULTILINE_KEYS, "name")  # Their fields hold the text itself, even if that is None or is in quotes.
AUTOMATIC = "automatic"


def _options(key: str) -> list[str]:
    """The choices of a setting that takes nothing else."""
    if not choices(key) or dict in kinds(key):
        return []
    return [*([AUTOMATIC] if type(None) in kinds(key) else []), *choices(key)]


def _shown(key: str, value: Any) -> Any:
    if kinds(key) in ([bool], [int], [float]):
        return value
    if value is None:
        return AUTOMATIC if _options(key) else ""
    if key in PROSE_KEYS:
        return value
    if isinstance(value, list):
        return as_typed(key, value, "\n".join(map(as_text, value)))
    return as_typed(key, value, "" if value == {} else None)


def _entered(key: str, value: Any) -> Any:
    """A field's value as `make_spec` takes it."""
    if value == AUTOMATIC and _options(key):
        return None
    if not isinstance(value, str) or key in PROSE_KEYS:
        return value
    return Typed(value)


def shown_values(spec: RunSpec) -> list[Any]:
    values = flatten(spec)
    return [_shown(key, values[key]) for key in KEYS]


def _recipe(basis: str) -> list[Any]:
    """What the form shows before any edit. `basis` holds, as JSON, the settings that choose the defaults."""
    try:
        given = {key: _entered(key, json.loads(basis)[key]) for key in BASIS}
    except (ValueError, TypeError, KeyError):
        raise EnvlabError("This page is out of date. Reload it.") from None
    source = given[SOURCE] if given[SOURCE] in bundled.NAMES else "any other"
    try:
        values = flatten(make_spec(given | {SOURCE: source}))
    except EnvlabError:
        values = flatten(make_spec({SOURCE: source}))
    return [_shown(key, SETTINGS[key].default if key in BASIS else values[key]) for key in KEYS]


def _basis(settings: dict[str, Any]) -> str:
    return json.dumps({key: settings.get(key, SETTINGS[key].default) for key in BASIS})


def edits(source: str, loaded_for: str, *values: Any) -> dict[str, Any]:
    """Only what the user changed counts, so one environment's recipe never reaches another."""
    changed = {
        key: _entered(key, value)
        for key, value, unchanged in zip(KEYS, values, _recipe(loaded_for), strict=True)
        if (value if value is not None else "") != unchanged
    }
    return {SOURCE: (source or "").strip(), **changed}


def read(*values: Any) -> RunSpec:
    """Every handler gets its spec here, so a visitor's can name no address, path, model or code of their own."""
    changes = edits(*values)
    if access.is_owner():
        return make_spec(changes)
    source = changes.pop(SOURCE)
    if source not in access.listed_environments():
        raise access.Forbidden("use an environment that is not listed")
    if changes:
        raise access.Forbidden("change a setting")
    return make_spec({SOURCE: source}, _featured_settings(source))


def _featured_settings(source: str) -> dict[str, Any]:
    """A listed server may need the schema or the tasks that the owner gave it in the featured run."""
    with suppress(EnvlabError):
        settings = overrides(featured := open_run(access.featured_run() or "").spec())
        if source not in bundled.NAMES and Path(featured.env.source).name == Path(source).name:
            return {key: value for key, value in settings.items() if key in ENVIRONMENT_KEYS and key != "env.python"}
    return {}


def follow_recipe(source: str, loaded_for: str, *values: Any) -> list[Any]:
    """Shows the new recipe and preset in the fields that the user has left alone."""
    basis = _basis(edits(source, loaded_for, *values))
    fields = zip(values, _recipe(loaded_for), _recipe(basis), strict=True)
    return [
        basis,
        *(new if (value if value is not None else "") == old != new else gr.skip() for value, old, new in fields),
    ]


def filled_with(spec: RunSpec) -> list[Any]:
    """Values for `Form.inputs`."""
    return [spec.env.source, _basis(flatten(spec)), *shown_values(spec)]


class Form:
    def __init__(self, environments: list[str]) -> None:
        first, basis = environments[0], _basis({SOURCE: environments[0]})
        self.source = gr.Dropdown(
            environments,
            value=first,
            label="Environment",
            info="Pick one, or paste a URL, a Space or a folder.",
            allow_custom_value=True,
            filterable=True,
            elem_id="environment",
            min_width=260,
            render=False,
        )
        self.loaded_for = gr.Textbox(basis, visible="hidden")
        self.fields = {key: _component(key)(value) for key, value in zip(KEYS, _recipe(basis), strict=True)}
        self.inputs = [self.source, self.loaded_for, *self.fields.values()]
        self.basis = [self.source, *(self.fields[key] for key in BASIS[1:])]

    def place(self, keys: Iterable[str]) -> None:
        with gr.Row():
            for key in keys:
                self.fields[key].render()


def _component(key: str) -> Callable[[Any], Any]:
    options = {
        "label": key,
        "info": SETTINGS[key].description,
        "interactive": True,
        "render": False,
        "min_width": 300 if key == "model.name" else 170 if key in BASIC_KEYS else 260,
    }
    if kinds(key) == [bool]:
        return lambda value: gr.Checkbox(value, elem_classes="flag", **options)
    if kinds(key) in ([int], [float]):
        return lambda value: gr.Number(value, step=1 if kinds(key) == [int] else "any", **options)
    if words := _options(key):
        return lambda value: gr.Dropdown(words, value=value, filterable=False, **options)
    return lambda value: gr.Textbox(
        value, max_lines=8 if {list, dict} & set(kinds(key)) or key in MULTILINE_KEYS else 1, **options
    )
