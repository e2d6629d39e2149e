"""A dropdown whose choices come and go, as runs do."""

from abc import ABCMeta
from typing import Any

import gradio as gr
from gradio.component_meta import ComponentMeta


class _WithoutStub(ComponentMeta):
    """Gradio's own metaclass writes a .pyi file beside the source of each subclass."""

    def __new__(cls, name: str, bases: tuple[type, ...], attributes: dict[str, Any]) -> Any:
        return ABCMeta.__new__(cls, name, bases, attributes)


class Picker(gr.Dropdown, metaclass=_WithoutStub):
    """A value that is no longer listed counts as not picked, where `gr.Dropdown` would raise.

    A page sends one if its event was under way when the choices changed, or if another browser deleted the run.
    """

    is_template = True  # The browser draws it as a Dropdown.

    def preprocess(self, payload: Any) -> Any:
        listed = [value for _, value in self.choices]
        if isinstance(payload, list):
            return [value for value in payload if value in listed] if self.multiselect else None
        return payload if payload in listed else None
