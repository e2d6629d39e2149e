"""Lays out the dashboard's page, and launches it."""

import logging
import os
import sys
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.middleware import Middleware

from envs.core.errors import EnvlabError
from training import operations
from ui import access, browsers, form_values, hosting, routes, uploads
from ui.events import LATEST, listen
from ui.form import Form
from ui.guard import Guard
from ui.page import Page, pick_run, run_choices
from ui.panels import render
from ui.picker import Picker
from ui.sign_in import SignIn
from ui.tabs import check, compare, episodes, play, train

logger = logging.getLogger(__name__)

STATIC = Path(__file__).with_name("static")
STYLES = (operations.REPORT_STATIC / "envlab.css", operations.REPORT_STATIC / "turns.css", STATIC / "dashboard.css")
SCRIPTS = (operations.REPORT_STATIC / "envlab.js", STATIC / "dashboard.js", STATIC / "action_form.js")
TABS = ("check", "play", "train", "compare", "episodes")
MAX_THREADS = 80

# These run in the browser. The first gives `arrive` its arguments.
READ_ADDRESS = "() => [envlabArrival.get('run') ?? '', envlabArrival.get('tab') ?? '', envlabToken()]"
WATCH_RUN = "(run) => { envlabRemember('run', run); envlabLive.watch(run); }"


def arrive(request: gr.Request, run_id: str, tab: str, token: str) -> tuple[Any, Any]:
    """Opens the run and the tab that the address names. A visitor lands on the featured run's verdict."""
    access.accept_token(token or "", request.session_hash or "")
    if access.is_owner():
        default_tab = "train"
    else:
        default_tab = "compare"
        run_id = run_id or hosting.featured_run() or operations.EXAMPLE_ID
    return pick_run(run_id), gr.Tabs(selected=tab if tab in TABS else default_tab)


def build() -> gr.Blocks:
    with gr.Blocks(title="envlab", analytics_enabled=False) as blocks:
        gr.HTML(render("header.html"), apply_default_css=False)
        sign_in = SignIn()
        form = Form(hosting.listed_environments())
        with gr.Row():
            form.source.render()
            run = _run_picker()
        with gr.Accordion("Environment settings, and your own data", open=False):
            uploads.build(form)
            form.place(form_values.ENVIRONMENT_KEYS)
        page = _build_tabs(blocks, form, run)

        linked_run = gr.Textbox(visible="hidden")
        linked_tab = gr.Textbox(visible="hidden")
        token = gr.Textbox(visible="hidden")
        arrived = listen([blocks.load], arrive, [linked_run, linked_tab, token], [run, page.tabs], js=READ_ADDRESS)
        sign_in.connect(page, token, arrived)
        listen([run.focus], lambda: gr.update(choices=run_choices()), [], [run])
        run.change(None, [run], js=WATCH_RUN)
        following = [form.basis, *form.fields.values()]
        listen(form.basis_changes(), form_values.follow_recipe, form.inputs, following, **LATEST)
        blocks.unload(browsers.leave)
    return blocks


def _run_picker() -> gr.Dropdown:
    return Picker(
        run_choices(),  # A page that was open before a restart sends one of these.
        value=None,
        label="Run",
        info="Shown in Train, Compare and Episodes.",
        interactive=True,
        filterable=False,
        elem_id="run",
        min_width=260,
    )


def _build_tabs(blocks: gr.Blocks, form: Form, run: gr.Dropdown) -> Page:
    start = gr.Button("Start", variant="primary", min_width=80, render=False)
    result_version = gr.State()
    status_changed = gr.Button(visible="hidden", elem_id="status-changed")
    with gr.Tabs(selected="compare" if hosting.is_shared() else "train") as tabs:
        page = Page(blocks, form, run, tabs, start, result_version, status_changed)
        with _tab("check"):
            health = check.build(page)
        with _tab("play") as tab:
            play.build(page, tab, health)
        with _tab("train"):
            training_charts = train.build(page)
        with _tab("compare") as tab:
            compare.build(page, tab)
        with _tab("episodes") as tab:
            episodes.build(page, tab, training_charts)
    return page


def _tab(name: str) -> gr.Tab:
    """A tab that puts its name into the address when it is opened."""
    tab = gr.Tab(name.capitalize(), id=name)
    tab.select(None, js=f"() => {{ envlabRemember('tab', '{name}'); }}")
    return tab


def launch() -> None:
    """Serves the dashboard until the process ends."""
    for run_id in (*operations.restore_runs(), *operations.restore_featured_run()):
        logger.warning(f"The stored run {run_id} is damaged, and is left out.")
    browsers.start_idle_sweep()
    theme = gr.themes.Default(
        primary_hue="blue",
        neutral_hue="slate",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "Menlo", "Consolas", "monospace"],
    )
    has_screen = sys.platform == "darwin" or "DISPLAY" in os.environ
    try:
        build().launch(
            theme=theme,
            css_paths=list(STYLES),
            head="".join(f"<script>{path.read_text('utf-8')}</script>" for path in SCRIPTS),
            app_kwargs={"routes": routes.routes(), "middleware": [Middleware(Guard)]},
            inbrowser=sys.stdout.isatty() and has_screen,
            footer_links=["gradio", "settings"],
            max_threads=MAX_THREADS,
            enable_monitoring=False,
            mcp_server=False,
            run_history=False,
            ssr_mode=False,
        )
    except OSError as error:
        raise EnvlabError(f"The dashboard cannot start: {error}") from error
