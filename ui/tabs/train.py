"""Train: can a model learn it?"""

import json
import random
import threading
import time
from contextlib import suppress
from typing import Any

import gradio as gr

import training
from envs.core.errors import EnvlabError
from training.pipeline import launch
from training.spec.settings import command
from training.store.example import EXAMPLE_ID
from training.store.home import open_run, stores
from ui import access, form, games
from ui.page import Page, pick_run, run_label
from ui.panels import listen, message, panel, render, wire

LIVE_SCRIPT = """
envlabLive.join(%r, envlab.attach(element.firstElementChild, (picked) => trigger('select', picked)));
"""
DOUBLE_CLICK_SECONDS = 3
MAX_DEMOS = 5
_one_demo = threading.Lock()
_one_deletion = threading.Lock()


def preview(*values: Any) -> str:
    try:
        return render("log.html", log=command(form.read(*values)))
    except EnvlabError as error:
        return render("aside.html", text=str(error))


def start(request: gr.Request, *values: Any) -> Any:
    if not access.is_owner():
        return pick_run(_start_demo())
    spec = form.read(*values)
    with games.seat(request) as own:
        own.release()
        # The second half of a double click is not another run.
        if not (own.started and own.started[0] == spec and time.monotonic() - own.started[2] < DOUBLE_CLICK_SECONDS):
            own.started = spec, training.train(spec).id, time.monotonic()
        return pick_run(own.started[1])


def _start_demo() -> str:
    """The default run, whatever the form says, and only while the machine is idle."""
    if not access.demo_is_allowed():
        raise access.Forbidden("start a run")
    with _one_demo:
        states = {}
        for store in stores():
            with suppress(EnvlabError):
                states[store.id] = store.state()
        if any(state.is_live for state in states.values()):
            raise EnvlabError("A run is under way, and there is room for one. Pick it under Run to watch.")
        for run_id in [each for each, state in states.items() if state.by_visitor][MAX_DEMOS - 1 :]:
            launch.delete(run_id)
        run = training.train(training.make_spec({"name": "Demo", "preset": "cpu", "seed": random.randrange(1000)}))
        open_run(run.id).update(by_visitor=True)
        return run.id


def controls(run_id: str | None) -> tuple[Any, Any, Any]:
    """Stop and Resume as the run's stage allows, and a mark that changes when the run ends."""
    try:
        state = open_run(run_id or "").state()
    except EnvlabError:
        return gr.update(interactive=False), gr.update(interactive=False), (run_id, None)
    can_stop = not state.stop_requested if state.is_live else bool(state.job)
    halt, again = (
        gr.update(interactive=can and access.is_owner()) for can in (can_stop, state.status in ("stopped", "failed"))
    )
    return halt, again, (run_id, not state.is_live and state.revision)


def stop(run_id: str) -> None:
    training.stop(run_id)


def resume(request: gr.Request, run_id: str, *values: Any) -> None:
    """Of what the user has changed in the form, the settings that a resume can take are applied."""
    games.make_way(request, spec := open_run(run_id).spec())
    keys = [key for key in launch.CHANGEABLE if spec.job.flavor or not key.startswith("job.")]  # Never rent unasked.
    training.resume(run_id, {key: value for key, value in form.edits(*values).items() if key in keys})


def rename(run_id: str | None, name: str) -> Any:
    launch.rename(run_id or "", name)
    return pick_run(run_id)


def clone(run_id: str | None) -> list[Any]:
    return form.filled_with(open_run(run_id or "").spec())


def ask_to_delete(run_id: str | None) -> tuple[str, str, Any]:
    """Binds the confirmation to this run, and names it."""
    store = open_run(run_id or "")
    question = message(f"Delete {run_label(store)}, with its adapter and episodes?", "warn")
    return store.id, question, gr.update(visible=True)


def delete(run_id: str) -> Any:
    """Deletes the run that the confirmation names. The second half of a double click finds it gone."""
    with _one_deletion:
        if run_id in (EXAMPLE_ID, *(store.id for store in stores())):
            launch.delete(run_id)
    return pick_run()


def _live_panel(name: str) -> gr.HTML:
    return panel(elem_id=name, script=LIVE_SCRIPT % name)


def build(page: Page) -> gr.HTML:
    """Returns the panel of charts, whose steps can be clicked."""
    notice = panel()
    _live_panel("status")
    with gr.Row():
        with gr.Column(scale=2, min_width=320, elem_id="controls"):
            with gr.Row():
                go = page.start.render()
                halt = gr.Button("Stop", interactive=False, min_width=80)
                again = gr.Button("Resume", interactive=False, min_width=80)
            page.form.place(form.BASIC_KEYS)
            equivalent = panel(elem_id="command")
            with gr.Accordion("Advanced settings", open=False):
                for title, keys in form.ADVANCED_GROUPS.items():
                    with gr.Accordion(title, open=False):
                        page.form.place(keys)
            with gr.Accordion("Rename, clone or delete this run", open=False):
                name = gr.Textbox(label="New name", max_lines=1)
                with gr.Row():
                    relabel = gr.Button("Rename", min_width=80)
                    copy = gr.Button("Clone", min_width=80)
                    remove = gr.Button("Delete", min_width=80)
                to_delete = gr.Textbox(visible="hidden")
                with gr.Column(visible=False) as asking:
                    question = panel(elem_id="delete-question")
                    with gr.Row():
                        confirm = gr.Button("Delete it for good", variant="stop", min_width=80)
                        keep = gr.Button("Keep it", min_width=80)
        with gr.Column(scale=4, min_width=320, elem_id="progress"):
            charts = _live_panel("charts")
            _live_panel("log")
    inputs = page.form.inputs

    go.click(None, js=f"() => envlabLive.announce({json.dumps(message('Starting the run…'))})")
    wire([go.click], start, inputs, [page.run], notice).then(None, js="() => envlabLive.repaint()")
    wire([halt.click], stop, [page.run], [], notice, owner="stop a run")
    wire([again.click], resume, [page.run, *inputs], [], notice, owner="resume a run")
    wire([relabel.click, name.submit], rename, [page.run, name], [page.run], notice, owner="rename a run")
    wire([copy.click], clone, [page.run], inputs, notice, owner="clone a run")
    wire([remove.click], ask_to_delete, [page.run], [to_delete, question, asking], notice, owner="delete a run")
    wire([confirm.click], delete, [to_delete], [page.run], notice, owner="delete a run")
    page.owners_only.extend([name, relabel, copy, remove])
    listen([keep.click, confirm.click, page.run.change], lambda: gr.update(visible=False), [], [asking])
    changes = [page.blocks.load, *(field.change for field in inputs)]
    listen(changes, preview, inputs, [equivalent], trigger_mode="always_last")
    listen(
        [page.stage.click, page.run.change], controls, [page.run], [halt, again, page.ended], trigger_mode="always_last"
    )
    return charts
