"""Lays out the page, and launches it."""

import os
import sys
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.middleware import Middleware

from envs.core.errors import EnvlabError
from training.hub.deploy import FEATURED
from training.hub.distribution import PACKAGES
from training.reports import pages
from training.store import storage
from ui import access, form, games, routes, uploads
from ui.page import Page, pick_run, run_choices
from ui.panels import listen, panel, remember, render, wire
from ui.tabs import check, compare, episodes, play, train

STATIC = Path(__file__).with_name("static")
TABS = ("check", "play", "train", "compare", "episodes")
ARRIVAL = "() => [envlabArrival.get('run') ?? '', envlabArrival.get('tab') ?? '', envlabPass()]"
THREADS = 80


def arrive(request: gr.Request, run_id: str, tab: str, issued: str) -> tuple[Any, Any]:
    """Opens the run and the tab that the address names. A visitor lands on the featured run's verdict."""
    access.show_pass(issued or "", request.session_hash or "")
    is_owner = access.is_owner()
    first = "train" if is_owner else "compare"
    return pick_run(run_id or (None if is_owner else access.featured_run() or "example")), gr.Tabs(
        selected=tab if tab in TABS else first
    )


def sign_in(request: gr.Request, password: str) -> tuple[str, str]:
    return access.sign_in(password or "", request.session_hash or ""), ""


def _tab(name: str) -> gr.Tab:
    tab = gr.Tab(name.capitalize(), id=name)
    remember(tab.select, "tab", value=name)
    return tab


def _wire_role(page: Page, role: gr.HTML, door: gr.Row, events: list[Any]) -> None:
    """Says who the browser is, and greys out what a visitor cannot use."""
    controls = [*page.owners_only, *page.form.fields.values()] if access.is_shared() else []
    session = gr.Textbox(visible="hidden")

    def show(request: gr.Request) -> list[Any]:
        is_owner, demo = access.is_owner(), access.demo_is_allowed()
        banner = render(
            "role.html",
            is_owner=is_owner,
            demo=demo,
            can_sign_in=access.has_sign_in() or access.has_password(),
            forgets=access.on_space() and not storage.storage(),
        )
        start = gr.update(value="Start" if is_owner or not demo else "Start the demo", interactive=is_owner or demo)
        enabled = (gr.update(interactive=is_owner) for _ in controls)
        return [banner, gr.update(visible=not is_owner), request.session_hash, start, *enabled]

    for event in events:
        event.then(
            show, [], [role, door, session, page.start, *controls], api_visibility="private", show_progress="hidden"
        )
    session.change(None, [session], js="(hash) => { window.envlabSession = hash; }")


def build() -> gr.Blocks:
    with gr.Blocks(title="envlab", analytics_enabled=False) as blocks:
        gr.HTML(render("header.html"), apply_default_css=False)
        role, notice = panel(elem_id="role"), panel()
        with gr.Row(visible=False, elem_id="door") as door:
            if access.has_sign_in():
                gr.LoginButton(icon=None, size="md", scale=0, min_width=260)
            password = gr.Textbox(
                type="password",
                label="Owner's password",
                placeholder="Owner's password, then Enter",
                container=False,
                visible=access.has_password(),
                scale=0,
                min_width=260,
            )
        settings = form.Form(access.listed_environments())
        with gr.Row():
            settings.source.render()
            run = gr.Dropdown(
                run_choices(),  # A page that was open before a restart still names one of these.
                value=None,
                label="Run",
                info="Shown in Train, Compare and Episodes.",
                interactive=True,
                filterable=False,
                elem_id="run",
                min_width=260,
            )
        with gr.Accordion("Environment settings, and your own data", open=False):
            uploads.build(settings)
            settings.place(form.ENVIRONMENT_KEYS)
        ended, start = gr.State(), gr.Button("Start", variant="primary", min_width=80, render=False)
        stage = gr.Button(visible="hidden", elem_id="stage")
        with gr.Tabs(selected="compare" if access.is_shared() else "train") as tabs:
            page = Page(blocks, settings, run, tabs, ended, start, stage)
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
        *named, issued = (gr.Textbox(visible="hidden") for _ in range(3))
        arrived = listen([blocks.load], arrive, [*named, issued], [run, tabs], js=ARRIVAL)
        signed = wire([password.submit], sign_in, [password], [issued, password], notice)
        issued.change(None, [issued], js="(issued) => { envlabPass(issued); envlabLive.restage(); }")
        _wire_role(page, role, door, [arrived, signed])
        listen([run.focus], lambda: gr.update(choices=run_choices()), [], [run])
        changes = [each.change for each in settings.basis]
        listen(changes, form.follow_recipe, settings.inputs, settings.inputs[1:], trigger_mode="always_last")
        run.change(None, [run], js="(run) => { envlabRemember('run', run); envlabLive.watch(run); }")
        blocks.unload(games.leave)
    return blocks


def launch() -> None:
    scripts = (pages.STATIC / "envlab.js", STATIC / "dashboard.js", STATIC / "action_form.js")
    fonts = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "Menlo", "Consolas", "monospace"]}
    for run_id in (*storage.restore(), *storage.restore(PACKAGES / FEATURED)):
        print(f"The stored run {run_id} is damaged, and is left out.", file=sys.stderr)
    games.watch_for_idle()
    try:
        build().launch(
            theme=gr.themes.Default(primary_hue="blue", neutral_hue="slate", **fonts),
            css_paths=[pages.STATIC / "envlab.css", STATIC / "dashboard.css"],
            head="".join(f"<script>{path.read_text('utf-8')}</script>" for path in scripts),
            app_kwargs={"routes": routes.routes(), "middleware": [Middleware(routes.Guard)]},
            inbrowser=sys.stdout.isatty() and (sys.platform == "darwin" or "DISPLAY" in os.environ),
            footer_links=["gradio", "settings"],
            max_threads=THREADS,
            enable_monitoring=False,
            mcp_server=False,
            run_history=False,
            ssr_mode=False,
        )
    except OSError as error:
        raise EnvlabError(f"The dashboard cannot start: {error}") from error
