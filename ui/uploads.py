"""Uploads of the user's own data and tasks. A file is read at once, so that a fault shows before any run."""

from pathlib import Path
from typing import Any

import gradio as gr

from envs import bundled
from envs.core.errors import EnvlabError
from envs.core.tasks import Catalogue, Tasks
from envs.sources.address import read_source
from envs.tables.task_rows import with_task_rows
from training.spec.settings import make_spec
from ui import form
from ui.panels import message, panel, render, wire

LABELS = {"env.data": "Your own issues, adverts, diffs or prices", "env.tasks": "Your own tasks, as reset arguments"}
SCRIPT = """
element.firstElementChild.innerHTML = props.value;
element.addEventListener('change', async ({target}) => trigger('submit', await envlabUpload(target)));
"""


def receive(event: gr.EventData, *values: Any) -> list[Any]:
    """The file stays in its field even if it cannot be read yet: `env.columns` may be all that it lacks."""
    if event.error or event.key not in LABELS:
        raise EnvlabError(event.error or "That is not a file setting.")
    fields = [event.kept if key == event.key else gr.skip() for key in LABELS]
    try:
        env = make_spec(form.edits(*values), {event.key: event.kept}).env
        is_bundled = read_source(env.source).kind == "bundled"
        if env.data and not is_bundled:
            raise EnvlabError("Only a bundled environment takes `env.data`. Give this one tasks, as reset arguments.")
        catalogue = bundled.load(env).catalogue() if is_bundled else Catalogue()
        tasks = Tasks(catalogue, with_task_rows(env))
    except EnvlabError as error:
        return [*fields, message(str(error), "fail")]
    held = len(tasks.test_rows) if tasks.test_rows != tasks.train_rows else "only seeds are"
    summary = f"{Path(event.kept).name} gives {len(tasks.train_rows)} tasks to train on, and {held} held out."
    summary += f" Their columns: {', '.join(tasks.train_rows[0])}." if event.key == "env.tasks" else ""
    return [*fields, message(summary, "pass")]


def build(settings: form.Form) -> None:
    pickers = panel(render("uploads.html", labels=LABELS), "uploads", SCRIPT)
    notice, result = panel(), panel(elem_id="upload")
    fields = [settings.fields[key] for key in LABELS]
    wire([pickers.submit], receive, settings.inputs, [*fields, result], notice, owner="upload a file")
