"""Uploads of the user's own data and tasks. A file is read at once, so that a fault shows before any run."""

from pathlib import Path
from typing import Any

import gradio as gr

import training
from envs.core.errors import EnvlabError
from training import operations
from ui import form_values
from ui.events import wire
from ui.form import Form
from ui.panels import message, panel, render

LABELS = {
    "env.data": "Your own issues, adverts, diffs or prices",
    "env.tasks": "Your own tasks, as reset arguments",
}
# The file goes to the route `envlab/upload`. The event carries only the answer: the setting's key, and a path or error.
PICKER_SCRIPT = """
element.firstElementChild.innerHTML = props.value;
element.addEventListener('change', async ({target}) => trigger('submit', await envlabUpload(target)));
"""


def receive(event: gr.EventData, *form: Any) -> list[Any]:
    """Puts an uploaded file's path into its setting's field, and says what the file holds.

    The path stays in the field even if the file cannot be read yet: `env.columns` may be all that it lacks.
    """
    if event.error:
        raise EnvlabError(event.error)
    if event.key not in LABELS:
        raise EnvlabError("That is not a file setting.")
    fields = [event.kept if key == event.key else gr.skip() for key in LABELS]
    try:
        counts = operations.count_tasks(training.make_spec(form_values.edits(*form), {event.key: event.kept}))
    except EnvlabError as error:
        return [*fields, message(str(error), "fail")]
    held_out = "only seeds are" if counts.held_out is None else counts.held_out
    summary = f"{Path(event.kept).name} gives {counts.train} tasks to train on, and {held_out} held out."
    if event.key == "env.tasks":
        summary += f" Their columns: {', '.join(counts.columns)}."
    return [*fields, message(summary, "pass")]


def build(form: Form) -> None:
    pickers = panel(render("uploads.html", labels=LABELS), "uploads", PICKER_SCRIPT)
    notice = panel()
    result = panel(elem_id="upload")

    fields = [form.fields[key] for key in LABELS]
    wire([pickers.submit], receive, form.inputs, [*fields, result], notice, owner="upload a file")
