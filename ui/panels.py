"""A panel is a part of the page that shows a rendered template. There are two sorts.

Most are **views**: functions of the page's state, which page.js polls and puts into the element with their name in
`data-view`. One of Gradio's events costs a browser a quarter of a second of processor time, which on two cores would be
taken from the training. Check and Play hold a connection and stream, so theirs are Gradio components, set by events.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gradio as gr

from training import operations
from ui.visit import Visit

# Gradio runs these once for each component, and provides `element`, `props`, `trigger` and `watch`.
PANEL_SCRIPT = """
const show = envlab.attach(element.firstElementChild, (picked) => trigger('select', picked));
show(props.value);
watch('value', () => show(props.value));
"""
LAYOUT_SCRIPT = "envlabPage.mount(element.firstElementChild, props.value);"

_templates = operations.templates(Path(__file__).with_name("templates"))


@dataclass(frozen=True)
class View:
    """`draw` gives the HTML. If it is costly, `depends_on` gives what it is drawn from, to tell when it is stale."""

    draw: Callable[[Visit], str]
    depends_on: Callable[[Visit], object] | None = None
    explains_errors: bool = True  # False where a view above it has said the same


@dataclass(frozen=True)
class Outcome:
    """What the page does after an action."""

    notice: str = ""
    go: Mapping[str, str] = field(default_factory=dict)  # changes to the address
    edits: Mapping[str, str] | None = None  # what the form then holds


@dataclass(frozen=True)
class Action:
    """What a form with `data-act` does, given its fields. `for_owner` completes "Only the owner can ..."."""

    do: Callable[[Visit, Mapping[str, str]], Outcome]
    for_owner: str | None


def render(template: str, **values: Any) -> str:
    """Renders one of the dashboard's templates, or one of the report's. Every value is escaped."""
    return _templates.get_template(template).render(**values)


def message(text: str, kind: str = "info") -> str:
    """One highlighted sentence. `kind` is info, pass, warn or fail."""
    return render("message.html", text=text, kind=kind)


def panel(value: str = "", elem_id: str | None = None, script: str = PANEL_SCRIPT) -> gr.HTML:
    """A Gradio component that takes no room while it is empty. `script` puts its value on the page."""
    return gr.HTML(
        value,
        html_template='<div class="envlab"></div>',
        js_on_load=script,
        apply_default_css=False,
        elem_id=elem_id,
        elem_classes="envlab-panel",
    )


def layout(template: str, **values: Any) -> gr.HTML:
    """A part of the page that never changes, with the places of its views."""
    return panel(render(template, **values), script=LAYOUT_SCRIPT)


def run_version(visit: Visit) -> object:
    """Changes when another run is picked, and when this one logs something, ends or is renamed."""
    state = operations.get_state(visit.run)
    return visit.run, state.revision, state.status, state.name, visit.is_owner
