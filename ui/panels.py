"""A panel is an HTML component that shows a rendered template, and reports clicks on it as `select` events."""

from pathlib import Path
from typing import Any

import gradio as gr

from training import operations

PLOTLY_PATH = "envlab/plotly.js"
# Gradio runs this once for each panel, and provides `element`, `props`, `trigger` and `watch`.
PANEL_SCRIPT = """
const show = envlab.attach(element.firstElementChild, (picked) => trigger('select', picked));
show(props.value);
watch('value', () => show(props.value));
"""

_templates = operations.templates(Path(__file__).with_name("templates"))


def render(template: str, **values: Any) -> str:
    """Renders one of the dashboard's templates, or one of the report's. Every value is escaped."""
    return _templates.get_template(template).render(**values)


def message(text: str, kind: str = "info") -> str:
    """One highlighted sentence. `kind` is info, pass, warn or fail."""
    return render("message.html", text=text, kind=kind)


def panel(value: str = "", elem_id: str | None = None, script: str = PANEL_SCRIPT) -> gr.HTML:
    """A panel, which takes no room while it is empty. `script` puts its value on the page."""
    return gr.HTML(
        value,
        html_template='<div class="envlab"></div>',
        js_on_load=script,
        head=f'<script src="{PLOTLY_PATH}"></script>',
        apply_default_css=False,
        elem_id=elem_id,
        elem_classes="envlab-panel",
    )
