"""The Train tab: can a model learn it?"""

import json
import time
from typing import Any

import gradio as gr

import training
from envs.core.errors import EnvlabError
from training import operations
from ui import access, browsers, form_values, hosting
from ui.events import LATEST, listen, wire
from ui.form import BASIC_KEYS
from ui.page import Page, pick_run
from ui.panels import message, panel, render

DOUBLE_CLICK_SECONDS = 3
LIVE_PANEL_SCRIPT = """
const show = envlab.attach(element.firstElementChild, (picked) => trigger('select', picked));
envlabLive.addPanel('{name}', show);
"""


def preview(*form: Any) -> str:
    """The command line that would start the same run as Start."""
    try:
        return render("log.html", log=operations.command(form_values.read_spec(*form)))
    except EnvlabError as error:
        return render("aside.html", text=str(error))


def start(request: gr.Request, *form: Any) -> Any:
    """Starts the form's run, and picks it. A visitor can start only the demo, whatever the form says."""
    if not access.is_owner():
        if not hosting.demo_is_allowed():
            raise access.Forbidden("start a run")
        return pick_run(operations.start_demo())
    spec = form_values.read_spec(*form)
    with browsers.browser_of(request) as browser:
        browser.release()
        last = browser.last_started
        if last and last.spec == spec and time.monotonic() - last.at < DOUBLE_CLICK_SECONDS:
            return pick_run(last.id)
        run = training.train(spec)
        browser.last_started = browsers.StartedRun(run.id, spec)
        return pick_run(run.id)


def controls(run_id: str | None) -> tuple[Any, Any, str]:
    """Enables Stop and Resume as the run's status allows, and gives the new `Page.result_version`."""
    try:
        state = operations.get_state(run_id or "")
    except EnvlabError:
        return gr.update(interactive=False), gr.update(interactive=False), f"{run_id} unreadable"
    if state.is_live:
        can_stop = not state.stop_requested
        result_version = f"{run_id} live"
    else:
        can_stop = bool(state.job)  # A job can outlive the process that watched it.
        result_version = f"{run_id} {state.revision}"
    can_resume = state.status in ("stopped", "failed")
    is_owner = access.is_owner()
    return gr.update(interactive=can_stop and is_owner), gr.update(interactive=can_resume and is_owner), result_version


def stop(run_id: str | None) -> None:
    training.stop(run_id or "")


def resume(request: gr.Request, run_id: str | None, *form: Any) -> None:
    browsers.release_game(request)
    operations.resume_with_edits(run_id or "", form_values.edits(*form))


def rename(run_id: str | None, name: str) -> Any:
    operations.rename_run(run_id or "", name)
    return pick_run(run_id)


def clone(run_id: str | None) -> list[Any]:
    """Fills the form with the run's settings."""
    return form_values.values_of(operations.get_spec(run_id or ""))


def ask_to_delete(run_id: str | None) -> tuple[str | None, str, Any]:
    """Shows the confirmation. It keeps this run's id, since the picker moves on once the run is deleted."""
    question = f"Delete {operations.run_label(run_id or '')}, with its adapter and episodes?"
    return run_id, message(question, "warn"), gr.update(visible=True)


def delete(run_id: str) -> Any:
    operations.delete_run(run_id)
    return pick_run()


def build(page: Page) -> gr.HTML:
    """Returns the panel of charts, so that Episodes can open a step that is clicked there."""
    notice = panel()
    _live_panel("status")
    with gr.Row():
        with gr.Column(scale=2, min_width=320, elem_id="controls"):
            with gr.Row():
                start_button = page.start.render()
                stop_button = gr.Button("Stop", interactive=False, min_width=80)
                resume_button = gr.Button("Resume", interactive=False, min_width=80)
            page.form.place(BASIC_KEYS)
            command = panel(elem_id="command")
            with gr.Accordion("Advanced settings", open=False):
                page.form.place_advanced()
            _build_rename_clone_delete(page, notice)
        with gr.Column(scale=4, min_width=320, elem_id="progress"):
            charts = _live_panel("charts")
            _live_panel("log")

    form = page.form.inputs
    starting = json.dumps(message("Starting the run…"))
    start_button.click(None, js=f"() => envlabLive.announce({starting})")
    started = wire([start_button.click], start, form, [page.run], notice)
    started.then(None, js="() => envlabLive.repaint()")
    wire([stop_button.click], stop, [page.run], [], notice, owner="stop a run")
    wire([resume_button.click], resume, [page.run, *form], [], notice, owner="resume a run")
    form_changes = [page.blocks.load, *(field.change for field in form)]
    listen(form_changes, preview, form, [command], **LATEST)
    status_changes = [page.status_changed.click, page.run.change]
    listen(status_changes, controls, [page.run], [stop_button, resume_button, page.result_version], **LATEST)
    return charts


def _live_panel(name: str) -> gr.HTML:
    """A panel that the page fills by polling `ui.live`."""
    return panel(elem_id=name, script=LIVE_PANEL_SCRIPT.format(name=name))


def _build_rename_clone_delete(page: Page, notice: gr.HTML) -> None:
    with gr.Accordion("Rename, clone or delete this run", open=False):
        name = gr.Textbox("", label="New name", max_lines=1)
        with gr.Row():
            rename_button = gr.Button("Rename", min_width=80)
            clone_button = gr.Button("Clone", min_width=80)
            delete_button = gr.Button("Delete", min_width=80)
        run_to_delete = gr.Textbox(visible="hidden")
        with gr.Column(visible=False) as confirmation:
            question = panel(elem_id="delete-question")
            with gr.Row():
                confirm_button = gr.Button("Delete it for good", variant="stop", min_width=80)
                keep_button = gr.Button("Keep it", min_width=80)
    page.owners_only.extend([name, rename_button, clone_button, delete_button])

    wire([rename_button.click, name.submit], rename, [page.run, name], [page.run], notice, owner="rename a run")
    wire([clone_button.click], clone, [page.run], page.form.inputs, notice, owner="clone a run")
    asked = [run_to_delete, question, confirmation]
    wire([delete_button.click], ask_to_delete, [page.run], asked, notice, owner="delete a run")
    wire([confirm_button.click], delete, [run_to_delete], [page.run], notice, owner="delete a run")
    dismissals = [keep_button.click, confirm_button.click, page.run.change]
    listen(dismissals, lambda: gr.update(visible=False), [], [confirmation])
