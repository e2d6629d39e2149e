"""The Check tab: is the environment sound?"""

from collections.abc import Iterable, Iterator
from typing import Any

import gradio as gr

from envs.core.errors import EnvlabError
from envs.health.report import TITLES, Health
from training import operations
from ui import access, browsers
from ui.events import QUIET, listen, wire
from ui.form_values import read_spec
from ui.page import Page
from ui.panels import message, panel, render


def run_check(request: gr.Request, *form: Any) -> Iterator[str]:
    """Yields the health report again as it grows."""
    spec = read_spec(*form)
    browsers.release_game(request)
    example = browsers.best_episode(request, spec)
    yield message(f"Connecting to {spec.env.source}…")
    reports: Iterable[Health] = operations.check_stream(spec, example)
    if not access.is_owner():
        # Run to the end without yielding, so that a visitor who leaves does not keep the slot.
        with access.visitor_check_slot():
            reports = list(reports)[-1:]
    for health in reports:
        yield render("health.html", health=health, total=len(TITLES), example=example)
    with browsers.browser_of(request) as browser:
        browser.last_check = (spec, health)


def run_probe(request: gr.Request, *form: Any) -> Iterator[str]:
    """Samples a few groups with the untrained model, to show whether a run would have a gradient."""
    spec = read_spec(*form)
    browsers.release_game(request)
    yield message(f"Loading {spec.model.name}, and sampling a few groups…")
    try:
        yield render("probe.html", probe=operations.probe(spec))
    except EnvlabError as error:
        yield message(str(error), "fail")


def server_log(*form: Any) -> tuple[Any, str]:
    """Shows the owner the log of a folder's server, and hides it for any other kind of environment."""
    try:
        log = operations.folder_server_log(read_spec(*form)) if access.is_owner() else None
    except EnvlabError:
        log = None
    return gr.update(visible=log is not None), render("log.html", log=log)


def restart(request: gr.Request, *form: Any) -> Iterator[str]:
    """Restarts a folder's server, and checks it again."""
    spec = read_spec(*form)
    browsers.release_game(request)
    yield message("Restarting the server…")
    operations.stop_folder_server(spec)
    yield from run_check(request, *form)


def build(page: Page) -> gr.HTML:
    """Returns the panel of the health report, whose buttons Play answers."""
    notice = panel()
    with gr.Row():
        check_button = gr.Button("Run the check", variant="primary", scale=0, min_width=170)
        probe_button = gr.Button("Probe with a model", scale=0, min_width=230)
        with gr.Column(min_width=280):
            gr.HTML(render("aside.html", text=operations.check_notice()), apply_default_css=False)
    probe = panel(elem_id="probe")
    health = panel(
        message("Press Run the check to learn, within a minute, whether this environment is sound."), "health"
    )
    with gr.Accordion("The folder's server", visible=False) as server:
        log = panel(elem_id="server-log")
        restart_button = gr.Button("Restart", scale=0)
    page.owners_only.extend([probe_button, restart_button])

    form = page.form.inputs
    checked = wire([check_button.click], run_check, form, [health], notice)
    restarted = wire([restart_button.click], restart, form, [health], notice, owner="restart a server")
    wire([probe_button.click], run_probe, form, [probe], notice, owner="load a model")
    for event in (checked, restarted):
        event.then(server_log, form, [server, log], **QUIET)
    listen([page.form.source.change], server_log, form, [server, log])
    return health
