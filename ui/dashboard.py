"""Lays out the page, and launches it."""

import os
import sys
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.responses import FileResponse
from starlette.routing import Route

from envs.errors import EnvlabError
from training.display import pages
from ui import form, games
from ui.page import Page, pick_run, run_choices
from ui.panels import PLOTLY_PATH, listen, remember, render
from ui.tabs import check, compare, episodes, play, train

STATIC = Path(__file__).with_name("static")
TABS = ("check", "play", "train", "compare", "episodes")
FIRST_TAB = "train"


def arrive(request: gr.Request) -> tuple[Any, Any]:
    """Opens the run and the tab that the address names."""
    tab = request.query_params.get("tab")
    return pick_run(request.query_params.get("run")), gr.Tabs(selected=tab if tab in TABS else FIRST_TAB)


def _tab(name: str) -> gr.Tab:
    tab = gr.Tab(name.capitalize(), id=name)
    remember(tab.select, "tab", value=name)
    return tab


def build() -> gr.Blocks:
    with gr.Blocks(title="envlab", analytics_enabled=False, delete_cache=(3600, 3600)) as blocks:
        gr.HTML(render("header.html"), apply_default_css=False)
        settings = form.Form()
        with gr.Row():
            settings.source.render()
            run = gr.Dropdown(
                label="Run",
                info="Shown in Train, Compare and Episodes.",
                interactive=True,
                filterable=False,
                elem_id="run",
            )
        with gr.Accordion("Environment settings", open=False):
            settings.place(form.ENVIRONMENT_KEYS)
        ended = gr.State()
        with gr.Tabs(selected=FIRST_TAB) as tabs:
            page = Page(blocks, settings, run, tabs, ended)
            with _tab("check"):
                check.build(page)
            with _tab("play") as tab:
                play.build(page, tab)
            with _tab("train"):
                charts = train.build(page)
            with _tab("compare") as tab:
                compare.build(page, tab)
            with _tab("episodes") as tab:
                episodes.build(page, tab, charts)
        listen([blocks.load], arrive, [], [run, tabs])
        listen([run.focus], lambda: gr.update(choices=run_choices()), [], [run])
        listen(
            [settings.source.change],
            form.follow_recipe,
            settings.inputs,
            settings.inputs[1:],
            trigger_mode="always_last",
        )
        remember(run.change, "run", run)
        blocks.unload(games.leave)
    return blocks


def launch() -> None:
    scripts = (pages.STATIC / "envlab.js", STATIC / "dashboard.js", STATIC / "action_form.js")
    plotly = Route(f"/{PLOTLY_PATH}", lambda request: FileResponse(pages.plotly_script()))
    fonts = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "Menlo", "Consolas", "monospace"]}
    games.watch_for_idle()
    try:
        build().launch(
            theme=gr.themes.Default(primary_hue="blue", neutral_hue="slate", **fonts),
            css_paths=[pages.STATIC / "envlab.css", STATIC / "dashboard.css"],
            head="".join(f"<script>{path.read_text('utf-8')}</script>" for path in scripts),
            app_kwargs={"routes": [plotly]},
            inbrowser=sys.stdout.isatty() and (sys.platform == "darwin" or "DISPLAY" in os.environ),
            footer_links=["gradio", "settings"],
            run_history=False,
            ssr_mode=False,
        )
    except OSError as error:
        raise EnvlabError(f"The dashboard cannot start: {error}") from error
