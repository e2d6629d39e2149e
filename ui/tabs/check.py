"""The Check tab: is the environment sound?"""

from collections.abc import Iterable, Iterator
from typing import Any

import gradio as gr

from envs.core.errors import EnvlabError
from envs.health.report import TITLES, Health
from training import operations
from ui import access, browsers
from ui.events import LATEST, QUIET, wire
from ui.panels import layout, message, panel, render
from ui.visit import Visit

INVITATION = "Press Run the check to learn, within a minute, whether this environment is sound."


def run_check(request: gr.Request, state: str) -> Iterator[str]:
    """Yields the health report again as it grows."""
    visit = Visit.of_event(state)
    spec = visit.spec()
    with browsers.browser_of(request) as browser:
        browser.release()
        browser.checked = visit.subject
    example = browsers.best_episode(request, spec)
    yield message(f"Connecting to {spec.env.source}…")
    reports: Iterable[Health] = operations.check_stream(spec, example)
    if not access.is_owner():
        # Run to the end without yielding, so that a visitor who leaves does not keep the slot.
        with access.visitor_check_slot():
            reports = list(reports)[-1:]
    for health in reports:
        with browsers.browser_of(request) as browser:
            if browser.checked != visit.subject:  # The user has moved on to another environment.
                return
        yield render("health.html", health=health, total=len(TITLES), example=example)
    with browsers.browser_of(request) as browser:
        browser.last_check = (spec, health)


def follow_check(request: gr.Request, state: str) -> list[Any]:
    """Takes a verdict off the page once it is about another environment than the one that is named."""
    visit = Visit.of_event(state)
    with browsers.browser_of(request) as browser:
        is_same = browser.checked in (None, visit.subject)
        browser.checked = visit.subject
    if is_same:
        return [gr.skip(), gr.skip(), *server_log(state)]
    return [message(INVITATION), "", *server_log(state)]


def run_probe(request: gr.Request, state: str) -> Iterator[str]:
    """Samples a few groups with the untrained model, to show whether a run would have a gradient."""
    spec = Visit.of_event(state).spec()
    browsers.release_game(request.session_hash)
    yield message(f"Loading {spec.model.name}, and sampling a few groups…")
    try:
        yield render("probe.html", probe=operations.probe(spec))
    except EnvlabError as error:
        yield message(str(error), "fail")


def server_log(state: str) -> tuple[Any, str]:
    """Shows the owner the log of a folder's server, and hides it for any other kind of environment."""
    try:
        log = operations.folder_server_log(Visit.of_event(state).spec()) if access.is_owner() else None
    except EnvlabError:
        log = None
    return gr.update(visible=log is not None), render("log.html", log=log)


def restart(request: gr.Request, state: str) -> Iterator[str]:
    """Restarts a folder's server, and checks it again."""
    spec = Visit.of_event(state).spec()
    browsers.release_game(request.session_hash)
    yield message("Restarting the server…")
    operations.stop_folder_server(spec)
    yield from run_check(request, state)


def build(state: gr.Textbox, follow: gr.Button) -> gr.HTML:
    """Returns the panel of the health report, whose buttons Play answers."""
    notice = panel()
    with gr.Row(elem_classes="buttons"):
        check_button = gr.Button("Run the check", variant="primary", size="md", scale=0, min_width=140)
        probe_button = gr.Button("Probe with a model", size="md", scale=0, min_width=180, elem_classes="for-owner")
        with gr.Column(min_width=280):
            layout("aside.html", text=operations.check_notice())
    probe = panel(elem_id="probe")
    health = panel(message(INVITATION), "health")
    with gr.Accordion("The folder's server", visible=False) as server:
        log = panel(elem_id="server-log")
        restart_button = gr.Button("Restart", scale=0)

    checked = wire([check_button.click], run_check, [state], [health], notice)
    restarted = wire([restart_button.click], restart, [state], [health], notice, owner="restart a server")
    wire([probe_button.click], run_probe, [state], [probe], notice, owner="load a model")
    for event in (checked, restarted):
        event.then(server_log, [state], [server, log], js="() => [envlabPage.state()]", **QUIET)
    wire([follow.click], follow_check, [state], [health, probe, server, log], notice, **LATEST)
    return health
