"""Lays out the dashboard's page, and launches it."""

import logging
import os
import sys
from pathlib import Path
from typing import get_args

import gradio as gr
from starlette.middleware import Middleware

from envs.core.errors import EnvlabError
from envs.core.records import EndReason, Phase
from training import operations
from ui import browsers, hosting, labels, routes, settings_form, sign_in
from ui.events import PAGE_STATE
from ui.guard import Guard
from ui.panels import layout
from ui.tabs import check, play

logger = logging.getLogger(__name__)

STATIC = Path(__file__).with_name("static")
STYLES = (*operations.REPORT_STYLES, STATIC / "page.css", STATIC / "tabs.css")
SCRIPTS = (*operations.REPORT_SCRIPTS, STATIC / "form.js", STATIC / "page.js", STATIC / "action_form.js")
MAX_THREADS = 80


def build() -> gr.Blocks:
    with gr.Blocks(title="envlab", analytics_enabled=False, fill_width=True) as blocks:
        state = gr.Textbox(visible="hidden", elem_id=PAGE_STATE)
        # page.js clicks these when their tab is opened, and when the environment changes while it is open.
        follow_check = gr.Button(visible="hidden", elem_id="follow-check")
        follow_play = gr.Button(visible="hidden", elem_id="follow-play")

        environment_groups = settings_form.groups(labels.ENVIRONMENT_GROUPS)
        layout("top.html", environments=hosting.listed_environments(), groups=environment_groups)
        with gr.Column(elem_id="tab-check", elem_classes="envlab-tab"):
            health = check.build(state, follow_check)
        with gr.Column(elem_id="tab-play", elem_classes="envlab-tab"):
            play.build(state, follow_play, health)
        layout(
            "tabs.html",
            basic=settings_form.fields(labels.BASIC),
            groups=settings_form.groups(labels.RUN_GROUPS),
            models=operations.suggested_models(),
            phases=get_args(Phase),
            end_reasons=get_args(EndReason),
            orders=operations.EPISODE_ORDERS,
        )
        sign_in.build(blocks)
        blocks.unload(browsers.leave)
    return blocks


def launch() -> None:
    """Serves the dashboard until the process ends."""
    for run_id in (*operations.restore_runs(), *operations.restore_featured_run()):
        logger.warning(f"The stored run {run_id} is damaged, and is left out.")
    operations.resume_studies()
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
