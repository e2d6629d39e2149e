"""The Episodes tab: what did the model do?"""

from typing import Any, NamedTuple, get_args

import gradio as gr

from envs.core.errors import EnvlabError
from envs.core.records import EndReason, Phase
from training import operations
from ui.events import LATEST, listen, wire
from ui.page import NO_RUN_YET, Page
from ui.panels import message, panel, render
from ui.picker import Picker

ANY = "any"
PAGE_SIZE = 16
# These keep what the user types within SQLite's integers.
MAX_STEP = 2**31
MAX_ID_DIGITS = 15


class Filters(NamedTuple):
    """What the filter fields hold, in the order in which handlers get them."""

    phase: str = ANY
    step: str = ""
    family: str = ANY
    end_reason: str = ANY
    min_score: str = ""
    max_score: str = ""
    task: str = ""
    text: str = ""
    sequence: str = ""

    def parse(self) -> operations.EpisodeFilter:
        step = _read_number(self.step, "The step")
        return operations.EpisodeFilter(
            phase=_read_choice(self.phase),
            step=None if step is None else int(min(max(-1, step), MAX_STEP)),
            family=_read_choice(self.family),
            end_reason=_read_choice(self.end_reason),
            min_score=_read_number(self.min_score, "The lowest score"),
            max_score=_read_number(self.max_score, "The highest score"),
            task=(self.task or "").strip(),
            text=(self.text or "").strip(),
            sequence=(self.sequence or "").strip(),
        )


def _read_choice(choice: str) -> str | None:
    return None if choice == ANY else choice


def _read_number(text: str | None, name: str) -> float | None:
    if not text or not text.strip():
        return None
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise EnvlabError(f"{name} must be a number, not {text!r}.") from None


def listing(run_id: str | None, skip: int, order: str, *filters: str) -> str:
    """One page of the episodes that match the filters."""
    if not run_id:
        return message(NO_RUN_YET)
    page = operations.list_episodes(run_id, Filters(*filters).parse(), order, skip, PAGE_SIZE)
    return render("listing.html", rows=page.rows, total=page.total, skip=skip, size=PAGE_SIZE)


def first_page(run_id: str | None, order: str, *filters: str) -> str:
    return listing(run_id, 0, order, *filters)


def detail(run_id: str | None, episode_id: str | None) -> str:
    """An episode turn by turn, under the others of its group. The id may come from the address, so may be anything."""
    if not run_id or not episode_id or not episode_id.isdecimal() or len(episode_id) > MAX_ID_DIGITS:
        return ""
    found = operations.get_episode(run_id, int(episode_id))
    return "" if found is None else render("episode.html", detail=found)


def click(event: gr.EventData, run_id: str | None, order: str, *filters: str) -> tuple[Any, Any]:
    """A click in the listing: a row opens its episode, and Previous or Next turns the page."""
    if hasattr(event, "episode"):
        return gr.skip(), str(event.episode)
    return listing(run_id, max(0, int(event.skip)), order, *filters), gr.skip()


def pick_member(event: gr.EventData) -> str:
    """The id of the group's member that was clicked."""
    return str(event.episode)


def go_to_episodes(event: gr.EventData) -> list[Any]:
    """A click on a chart's step or on a sequence: opens this tab with no episode open, and lists those episodes."""
    filters = Filters(phase="train", step=str(getattr(event, "step", "")), sequence=str(getattr(event, "sequence", "")))
    return [gr.Tabs(selected="episodes"), "", *filters]


def about_run(run_id: str | None, family: str) -> tuple[str, Any]:
    """The run's sequences and mix of actions, and its families for the filter."""
    families = [ANY]
    steps = []
    if run_id:
        families += operations.task_families(run_id)
        steps = operations.get_steps(run_id)
    mix = render("mix.html", steps=steps, trends=operations.sequence_trends(steps))
    return mix, gr.update(choices=families, value=family if family in families else ANY)


def build(page: Page, tab: gr.Tab, training_charts: gr.HTML) -> None:
    notice = panel()
    with gr.Row():
        phase = gr.Dropdown([ANY, *get_args(Phase)], label="Phase", min_width=110)
        step = gr.Textbox(label="Step", max_lines=1, min_width=80)
        text = gr.Textbox(
            label="Text", placeholder="Words in an observation or a reply", max_lines=1, scale=2, min_width=200
        )
        sequence = gr.Textbox(label="Sequence", placeholder="Click one below", max_lines=1, min_width=160)
        order = gr.Dropdown(operations.EPISODE_ORDERS, value="newest", label="Sort by", min_width=160)
    with gr.Accordion("More filters", open=False), gr.Row():
        task = gr.Textbox(label="Task contains", max_lines=1, min_width=120)
        family = Picker([ANY], label="Family", interactive=True, min_width=120)
        end_reason = gr.Dropdown([ANY, *get_args(EndReason)], label="End reason", min_width=120)
        min_score = gr.Textbox(label="Lowest score", max_lines=1, min_width=100)
        max_score = gr.Textbox(label="Highest score", max_lines=1, min_width=100)
    episode_list = panel(elem_id="episode-list")
    episode = panel(elem_id="episode")
    action_mix = panel(elem_id="mix")
    episode_id = gr.Textbox("", visible="hidden")

    filters = [phase, step, family, end_reason, min_score, max_score, task, text, sequence]
    query = [page.run, order, *filters]
    run_changes = [tab.select, page.result_version.change]
    query_changes = [field.change for field in (order, *filters)]
    wire(run_changes + query_changes, first_page, query, [episode_list], notice, **LATEST)
    wire(run_changes, about_run, [page.run, family], [action_mix, family], notice, **LATEST)
    wire([episode_list.select], click, query, [episode_list, episode_id], notice, **LATEST)
    wire([episode_id.change, page.run.change], detail, [page.run, episode_id], [episode], notice, **LATEST)
    listen([episode.select], pick_member, [], [episode_id])
    listen([training_charts.select, action_mix.select], go_to_episodes, [], [page.tabs, episode_id, *filters])
    listen([page.run.input], lambda: "", [], [episode_id])
    # The open episode is kept in the address, so that a reload or a link comes back to it.
    page.blocks.load(None, None, [episode_id], js="() => envlabArrival.get('episode') ?? ''")
    episode_id.change(None, [episode_id], js="(id) => { envlabRemember('episode', id); }")
