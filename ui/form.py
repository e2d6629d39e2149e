"""The settings form, made from `RunSpec`. Its fields stand in several places of the page."""

from collections.abc import Callable, Iterable
from typing import Any

import gradio as gr

from envs import bundled
from envs.spec import BASIC
from training.settings import SETTINGS, as_text, choices, flatten, kinds, make_spec
from training.spec import RunSpec

SOURCE = "env.source"
KEYS = [key for key in SETTINGS if key != SOURCE]
ENVIRONMENT_KEYS = [key for key in KEYS if key.startswith(("env.", "actions.")) or key == "reward.reduce"]
BASIC_KEYS = [key for key in KEYS if SETTINGS[key].json_schema_extra == BASIC]
ADVANCED_KEYS = [key for key in KEYS if key not in ENVIRONMENT_KEYS + BASIC_KEYS]
AUTOMATIC = "automatic"


def _options(key: str) -> list[str]:
    """The choices of a setting that takes nothing else."""
    if not choices(key) or dict in kinds(key):
        return []
    return [*([AUTOMATIC] if type(None) in kinds(key) else []), *choices(key)]


def _shown(key: str, value: Any) -> Any:
    if kinds(key) in ([bool], [int], [float]):
        return value
    if value in (None, [], {}):
        return AUTOMATIC if _options(key) else ""
    return "\n".join(map(as_text, value)) if isinstance(value, list) else as_text(value)


def shown_values(spec: RunSpec) -> list[Any]:
    values = flatten(spec)
    return [_shown(key, values[key]) for key in KEYS]


def _recipe(source: str) -> list[Any]:
    return shown_values(make_spec({SOURCE: source if source in bundled.NAMES else "any other"}))


def read(source: str, loaded_for: str, *values: Any) -> RunSpec:
    """Only what the user changed counts, so one environment's recipe never reaches another."""
    changed = {
        key: None if value == AUTOMATIC and _options(key) else value
        for key, value, unchanged in zip(KEYS, values, _recipe(loaded_for), strict=True)
        if (value if value is not None else "") != unchanged
    }
    return make_spec({SOURCE: (source or "").strip()}, changed)


def follow_recipe(source: str, loaded_for: str, *values: Any) -> list[Any]:
    """Shows the new environment's recipe in the fields that the user has left alone."""
    source = (source or "").strip()
    fields = zip(values, _recipe(loaded_for), _recipe(source), strict=True)
    return [
        source,
        *(new if (value if value is not None else "") == old != new else gr.skip() for value, old, new in fields),
    ]


def filled_with(spec: RunSpec) -> list[Any]:
    """Values for `Form.inputs`."""
    return [spec.env.source, spec.env.source, *shown_values(spec)]


class Form:
    def __init__(self) -> None:
        first = SETTINGS[SOURCE].default
        self.source = gr.Dropdown(
            bundled.NAMES,
            value=first,
            label="Environment",
            info="Pick one, or paste a URL, a Space or a folder.",
            allow_custom_value=True,
            filterable=True,
            elem_id="environment",
            render=False,
        )
        self.loaded_for = gr.Textbox(first, visible="hidden")
        self.fields = {key: _component(key)(value) for key, value in zip(KEYS, _recipe(first), strict=True)}
        self.inputs = [self.source, self.loaded_for, *self.fields.values()]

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
        return lambda value: gr.Checkbox(value, **options)
    if kinds(key) in ([int], [float]):
        return lambda value: gr.Number(value, step=1 if kinds(key) == [int] else "any", **options)
    if words := _options(key):
        return lambda value: gr.Dropdown(words, value=value, filterable=False, **options)
    return lambda value: gr.Textbox(value, max_lines=8 if {list, dict} & set(kinds(key)) else 1, **options)
