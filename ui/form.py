"""The settings form: one field for each setting of `RunSpec`. The fields are placed in several parts of the page."""

from collections.abc import Iterable
from typing import Any

import gradio as gr

from training import operations
from ui import form_values
from ui.form_values import ENVIRONMENT_KEYS, KEYS, MULTILINE_KEYS, SOURCE

BASIC_KEYS = [key for key in KEYS if operations.is_basic(key)]
ADVANCED_SECTIONS = {
    "Model and hardware": ("preset", "model", "vllm", "hourly_price"),
    "Prompt and advisors": ("prompt", "advisors"),
    "Rewards": ("reward",),
    "Training": ("train",),
    "Warm start": ("sft",),
    "Evaluation": ("eval",),
    "Jobs, trackers and publishing": ("job", "trackers", "publish"),
}
FIELD_WIDTH = 260
BASIC_FIELD_WIDTH = 170
MODEL_FIELD_WIDTH = 300
MAX_FIELD_LINES = 8


class Form:
    """The form's components. `inputs` lists them in the order in which `form_values` reads them."""

    def __init__(self, environments: list[str]) -> None:
        basis = form_values.basis_of({SOURCE: environments[0]})
        self.source = gr.Dropdown(
            environments,
            value=environments[0],
            label="Environment",
            info="Pick one, or paste a URL, a Space, a folder, a table, file.py:Class or gymnasium:ID.",
            allow_custom_value=True,
            filterable=True,
            elem_id="environment",
            min_width=FIELD_WIDTH,
            render=False,
        )
        self.basis = gr.Textbox(basis, visible="hidden")
        self.fields = {key: _field(key, value) for key, value in zip(KEYS, form_values.defaults(basis), strict=True)}
        self.inputs = [self.source, self.basis, *self.fields.values()]

    def place(self, keys: Iterable[str]) -> None:
        """Puts these settings' fields here in the layout, as one row."""
        with gr.Row():
            for key in keys:
                self.fields[key].render()

    def place_advanced(self) -> None:
        """Puts every field that is neither basic nor the environment's here, folded by subject."""
        advanced = [key for key in KEYS if key not in ENVIRONMENT_KEYS and key not in BASIC_KEYS]
        for title, sections in ADVANCED_SECTIONS.items():
            with gr.Accordion(title, open=False):
                self.place(key for key in advanced if key.partition(".")[0] in sections)

    def basis_changes(self) -> list[Any]:
        """The events after which the other fields may have new defaults."""
        fields = [self.fields[key] for key in operations.BASIS if key != SOURCE]
        return [field.change for field in (self.source, *fields)]


def _field(key: str, value: Any) -> Any:
    """The component that suits a setting's type."""
    options = {
        "label": key,
        "info": operations.SETTINGS[key].description,
        "interactive": True,
        "render": False,
        "min_width": _width(key),
    }
    kinds = operations.kinds(key)
    if kinds == [bool]:
        return gr.Checkbox(value, elem_classes="flag", **options)
    if kinds == [int]:
        return gr.Number(value, step=1, **options)
    if kinds == [float]:
        return gr.Number(value, step="any", **options)
    if words := form_values.dropdown_options(key):
        return gr.Dropdown(words, value=value, filterable=False, **options)
    is_multiline = list in kinds or dict in kinds or key in MULTILINE_KEYS
    return gr.Textbox(value, max_lines=MAX_FIELD_LINES if is_multiline else 1, **options)


def _width(key: str) -> int:
    if key == "model.name":
        return MODEL_FIELD_WIDTH
    return BASIC_FIELD_WIDTH if key in BASIC_KEYS else FIELD_WIDTH
