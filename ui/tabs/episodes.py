"""Episodes: what did the model do?"""

from typing import Any, get_args

import gradio as gr

from envs.core.errors import EnvlabError
from envs.core.records import EndReason, Episode, Phase
from training.store.database import ORDERS, EpisodeFilter
from training.store.home import open_run
from ui.page import Page
from ui.panels import listen, message, panel, remember, render, wire

ANY = "any"
PAGE_SIZE = 16
MAX_SIDE_BY_SIDE = 256


def _number(text: str | None, what: str) -> float | None:
    try:
        return float(text.replace(",", ".")) if text and text.strip() else None
    except ValueError:
        raise EnvlabError(f"{what} must be a number, not {text!r}.") from None


def _filter(
    phase: str, step: str, family: str, reason: str, low: str, high: str, task: str, text: str
) -> EpisodeFilter:
    number = _number(step, "The step")
    return EpisodeFilter(
        phase=None if phase == ANY else phase,
        step=None if number is None else int(min(max(-1, number), 2**31)),
        family=None if family == ANY else family,
        end_reason=None if reason == ANY else reason,
        min_score=_number(low, "The lowest score"),
        max_score=_number(high, "The highest score"),
        task=(task or "").strip(),
        text=(text or "").strip(),
    )


def listing(run_id: str | None, skip: int, order: str, *filters: str) -> str:
    if not run_id:
        return message("There is no run yet. Press Start in Train.")
    rows, total = open_run(run_id).page(_filter(*filters), order, skip, PAGE_SIZE)
    return render("listing.html", rows=rows, total=total, skip=skip, size=PAGE_SIZE)


def first_page(run_id: str | None, order: str, *filters: str) -> str:
    return listing(run_id, 0, order, *filters)


def detail(run_id: str | None, number: str | None) -> str:
    """An episode turn by turn, under the others of its group."""
    store = open_run(run_id) if run_id and number and number.isdecimal() and len(number) < 16 else None
    episode = store.episode(int(number or 0)) if store else None
    if store is None or episode is None:
        return ""
    together = EpisodeFilter(phase="train", step=episode.step, group=episode.group)
    members = store.page(together, "highest advantage", size=MAX_SIDE_BY_SIDE)[0] if episode.phase == "train" else []
    group: dict[str, tuple[Episode, list[int]]] = {}  # Members that played alike share a card.
    for row in members:
        if member := store.episode(row.id):
            group.setdefault(repr((member.actions, member.score)), (member, []))[1].append(row.id)
    return render(
        "episode.html",
        episode=episode,
        number=int(number or 0),
        group=list(group.values()),
        reduce=store.spec().reward.reduce,
    )


def click(event: gr.EventData, run_id: str | None, order: str, *filters: str) -> tuple[Any, Any]:
    """A row opens its episode, and a page button turns the page."""
    if hasattr(event, "episode"):
        return gr.skip(), str(event.episode)
    return listing(run_id, max(0, int(event.skip)), order, *filters), gr.skip()


def pick_member(event: gr.EventData) -> str:
    return str(event.episode)


def go_to_step(event: gr.EventData) -> tuple[Any, ...]:
    """From a chart: that step's training episodes, with no other filter."""
    return gr.Tabs(selected="episodes"), "", "train", str(event.step), ANY, ANY, "", "", "", ""


def about_run(run_id: str | None, family: str) -> tuple[str, Any]:
    store = open_run(run_id) if run_id else None
    families = [ANY, *(store.families() if store else [])]
    mix = render("mix.html", steps=store.steps() if store else [])
    return mix, gr.update(choices=families, value=family if family in families else ANY)


def build(page: Page, tab: gr.Tab, training_charts: gr.HTML) -> None:
    notice = panel()
    with gr.Row():
        phase = gr.Dropdown([ANY, *get_args(Phase)], label="Phase", min_width=110)
        step = gr.Textbox(label="Step", max_lines=1, min_width=80)
        text = gr.Textbox(
            label="Text", placeholder="Words in an observation or a reply", max_lines=1, scale=2, min_width=200
        )
        order = gr.Dropdown(list(ORDERS), value="newest", label="Sort by", min_width=160)
    with gr.Accordion("More filters", open=False), gr.Row():
        task = gr.Textbox(label="Task contains", max_lines=1, min_width=120)
        family = gr.Dropdown([ANY], label="Family", interactive=True, min_width=120)
        reason = gr.Dropdown([ANY, *get_args(EndReason)], label="End reason", min_width=120)
        low = gr.Textbox(label="Lowest score", max_lines=1, min_width=100)
        high = gr.Textbox(label="Highest score", max_lines=1, min_width=100)
    rows = panel(elem_id="episode-list")
    opened = panel(elem_id="episode")
    mix = panel(elem_id="mix")
    number = gr.Textbox("", visible="hidden")

    filters = [phase, step, family, reason, low, high, task, text]
    inputs, latest = [page.run, order, *filters], {"trigger_mode": "always_last"}
    changes = [tab.select, page.ended.change, *(each.change for each in inputs[1:])]
    wire(changes, first_page, inputs, [rows], notice, **latest)
    wire([rows.select], click, inputs, [rows, number], notice, **latest)
    wire([number.change, page.run.change], detail, [page.run, number], [opened], notice, **latest)
    wire([tab.select, page.ended.change], about_run, [page.run, family], [mix, family], notice, **latest)
    listen([opened.select], pick_member, [], [number])
    listen([training_charts.select, mix.select], go_to_step, [], [page.tabs, number, *filters])
    page.blocks.load(None, None, [number], js="() => envlabArrival.get('episode') ?? ''")
    listen([page.run.input], lambda: "", [], [number])
    remember(number.change, "episode", number)
