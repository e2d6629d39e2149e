"""Check: is the environment sound?"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from envs.core.errors import EnvlabError
from envs.health.checks import NOTICE
from envs.health.report import TITLES, Health
from envs.sources.address import read_source
from envs.sources.folder import FolderServer
from training.pipeline.probe import check_stream, probe
from ui import access, form, games
from ui.page import Page
from ui.panels import listen, message, panel, render, wire


def run_check(request: gr.Request, *values: Any) -> Iterator[str]:
    spec = form.read(*values)
    example = games.make_way(request, spec)
    yield message(f"Connecting to {spec.env.source}…")
    reports: Iterable[Health] = check_stream(spec, example)
    if not access.is_owner():
        with access.turn_to_check():  # All at once, so that a visitor who leaves does not keep the turn.
            reports = list(reports)[-1:]
    for health in reports:
        yield render("health.html", health=health, total=len(TITLES), example=example)


def run_probe(request: gr.Request, *values: Any) -> Iterator[str]:
    spec = form.read(*values)
    games.make_way(request, spec)
    yield message(f"Loading {spec.model.name}, and sampling a few groups…")
    try:
        yield render("probe.html", probe=probe(spec))
    except EnvlabError as error:
        yield message(str(error), "fail")


def _folder_server(*values: Any) -> FolderServer | None:
    try:
        spec = form.read(*values)
        source = read_source(spec.env.source)
    except EnvlabError:
        return None
    return FolderServer.shared(Path(source.name), spec.env.python) if source.kind == "folder" else None


def server_log(*values: Any) -> tuple[Any, str]:
    server = _folder_server(*values) if access.is_owner() else None
    return gr.update(visible=server is not None), render("log.html", log=server.log() if server else "")


def restart(request: gr.Request, *values: Any) -> Iterator[str]:
    games.make_way(request, form.read(*values))
    if server := _folder_server(*values):
        yield message("Restarting the server…")
        server.stop()
    yield from run_check(request, *values)


def build(page: Page) -> None:
    notice = panel()
    with gr.Row():
        start = gr.Button("Run the check", variant="primary", scale=0, min_width=170)
        sample = gr.Button("Probe with a model", scale=0, min_width=230)
        with gr.Column(min_width=280):
            gr.HTML(render("aside.html", text=NOTICE), apply_default_css=False)
    probed = panel(elem_id="probe")
    report = panel(message("Press Run the check to learn, in seconds, whether this environment is sound."), "health")
    with gr.Accordion("The folder's server", visible=False) as folder:
        log = panel(elem_id="server-log")
        again = gr.Button("Restart", scale=0)

    inputs = page.form.inputs
    checked = wire([start.click], run_check, inputs, [report], notice)
    restarted = wire([again.click], restart, inputs, [report], notice, owner="restart a server")
    wire([sample.click], run_probe, inputs, [probed], notice, owner="load a model")
    page.owners_only.extend([sample, again])
    for event in (checked, restarted):
        event.then(server_log, inputs, [folder, log], api_visibility="private", show_progress="hidden")
    listen([page.form.source.change], server_log, inputs, [folder, log])
