"""Panels show rendered templates and report clicks; `wire` connects a handler so that its errors are shown."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from envs.core.errors import EnvlabError
from training.reports import pages
from ui import access

_templates = pages.templates(Path(__file__).with_name("templates"))
PLOTLY_PATH = "envlab/plotly.js"
PANEL_SCRIPT = """
const show = envlab.attach(element.firstElementChild, (picked) => trigger('select', picked));
show(props.value);
watch('value', () => show(props.value));
"""


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(**values)


def message(text: str, kind: str = "info") -> str:
    return render("message.html", text=text, kind=kind)


def panel(value: str = "", elem_id: str | None = None, script: str = PANEL_SCRIPT) -> gr.HTML:
    return gr.HTML(
        value,
        html_template='<div class="envlab"></div>',
        js_on_load=script,
        head=f'<script src="{PLOTLY_PATH}"></script>',
        apply_default_css=False,
        elem_id=elem_id,
        elem_classes="envlab-panel",
    )


def wire(
    triggers: Sequence[Any],
    handler: Callable[..., Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    notice: gr.HTML,
    owner: str = "",
    **options: Any,
) -> Any:
    """On an `EnvlabError` the notice says why, and every output stays as it was.

    `owner` marks a handler that visitors may not call, and completes "Only the owner can ...".
    """

    def shown(result: Any) -> list[Any]:
        return [*([result] if len(outputs) == 1 else result or ()), ""]

    def refused(error: EnvlabError) -> list[Any]:
        return [*(gr.skip() for _ in outputs), message(str(error), "fail")]

    def bare(values: list[Any]) -> Any:
        return values if outputs else values[0]

    @functools.wraps(handler)
    def stream(*args: Any) -> Iterator[Any]:
        try:
            if owner:
                access.require_owner(owner)
            for result in handler(*args):
                yield bare(shown(result))
        except EnvlabError as error:
            yield bare(refused(error))

    @functools.wraps(handler)
    def call(*args: Any) -> Any:
        try:
            if owner:
                access.require_owner(owner)
            return bare(shown(handler(*args)))
        except EnvlabError as error:
            return bare(refused(error))

    chosen = stream if inspect.isgeneratorfunction(handler) else call
    return listen(triggers, chosen, inputs, [*outputs, notice], **options)


def listen(
    triggers: Sequence[Any], handler: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any], **options: Any
) -> Any:
    """The dashboard's events are no public interface, and one browser never waits for another."""
    defaults = {"api_visibility": "private", "show_progress": "hidden", "concurrency_limit": None}
    return gr.on(list(triggers), handler, list(inputs), list(outputs), **defaults | options)


def remember(trigger: Any, name: str, source: Any = None, value: str | None = None) -> None:
    """Keeps a value in the address bar, so that a reload or a link comes back to it."""
    argument = "value" if source else repr(value)
    trigger(None, [source] if source else None, js=f"(value) => {{ envlabRemember({name!r}, {argument}); }}")
