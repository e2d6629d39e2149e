"""Compare: did the model really get better?"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gradio as gr

import training
from envs.core.errors import EnvlabError
from training.evaluation.stored import locate, references
from training.reports import pages
from training.reports.export import FORMATS
from training.spec.settings import differences, overrides
from training.store.home import open_run
from training.store.report import Report
from ui import access, form, games
from ui.page import Page, all_stores, pick_run, run_choices, run_label
from ui.panels import listen, message, panel, render, wire

MAX_LISTED_TASKS = 400
Shown = tuple[str, str, Report] | None


def _replay(shown: Shown, number: int, reveal: bool = False) -> str:
    if shown is None or not 0 <= number < len(shown[2].tasks):
        return ""
    reduce = locate(shown[1])[0].spec().reward.reduce
    return render(
        "picked_replay.html", replay=pages.load_replay(*shown, number), reduce=reduce, hidden=False, reveal=reveal
    )


def show(run_id: str | None, before: str | None, after: str | None, price: float | None) -> tuple[str, str, Shown]:
    """The picked run's before and after, unless other evaluations are named."""
    if not run_id:
        return message("There is no run yet. Press Start in Train."), "", None
    store = open_run(run_id)
    report = training.compare(before or f"{run_id}:before", after or run_id) if before or after else store.report()
    if report is None:
        status = store.state().status
        advice = "Its verdict appears here when it is done." if store.state().is_live else "Press Resume in Train."
        return message(f"This run is {status}. {advice}"), "", None
    shown = before or f"{run_id}:before", after or run_id, report
    listed = pages.listed_tasks(report, MAX_LISTED_TASKS)
    verdict = render("verdict.html", report=report, listed=listed, price=price or store.spec().hourly_price)
    return verdict, _replay(shown, pages.typical_task(report)), shown


def pick_task(event: gr.EventData, shown: Shown) -> str:
    return _replay(shown, int(event.task), reveal=True)


def choices() -> tuple[Any, Any, Any]:
    held = [("The picked run's own", "")]
    for store in all_stores():
        with suppress(EnvlabError):
            held += [(f"{run_label(store)}: {name}", each) for each, name in references(store).items()]
    return gr.update(choices=held), gr.update(choices=held), gr.update(choices=run_choices())


def overlay(run_id: str | None, others: list[str] | None) -> str:
    if not others:
        return ""
    stores = [open_run(each) for each in dict.fromkeys(filter(None, [run_id, *others]))]
    names = [run_label(store) for store in stores]
    steps = {name: store.steps() for name, store in zip(names, stores, strict=True)}
    return render("overlay.html", steps=steps, names=names, rows=differences([store.spec() for store in stores]))


def evaluate(request: gr.Request, policy: str, *values: Any) -> Any:
    spec = form.read(*values)
    games.make_way(request, spec)
    if not policy.strip():
        raise EnvlabError("Name a policy: random, blind, oracle, a model, a run id, RUN@STEP or an endpoint's URL.")
    return pick_run(training.evaluate(policy, {"env.source": spec.env.source}, overrides(spec)).id)


def downloads(run_id: str | None) -> str:
    kinds = [kind for kind in FORMATS if kind != "script" or access.is_owner()]
    names = [name for kind in kinds for name in FORMATS[kind]]
    return render("downloads.html", run_id=run_id, names=names, ticket=access.ticket) if run_id else ""


def publish(run_id: str | None, repo: str, public: bool) -> Iterator[str]:
    yield message("Measuring the valid rate without the grammar, then uploading…")
    try:
        yield message(f"Published to {training.publish(run_id or '', repo.strip(), public)}", "pass")
    except EnvlabError as error:
        yield message(str(error), "fail")


def build(page: Page, tab: gr.Tab) -> None:
    notice = panel()
    verdict = panel(elem_id="verdict")
    replay = panel(elem_id="replay")
    with gr.Accordion("Compare other runs, checkpoints or policies", open=False):
        with gr.Row():
            before = gr.Dropdown([("The picked run's own", "")], label="Before", interactive=True)
            after = gr.Dropdown([("The picked run's own", "")], label="After", interactive=True)
        with gr.Row(equal_height=True):
            policy = gr.Textbox(
                label="Evaluate a policy",
                info="random, blind, oracle, a model, RUN@STEP or an endpoint. It becomes a run.",
                max_lines=1,
                scale=4,
            )
            measure = gr.Button("Evaluate", scale=1)
        others = gr.Dropdown([], multiselect=True, label="Overlay the reward of these runs", interactive=True)
        curves = panel(elem_id="overlay")
    with gr.Accordion("Download and cost"):
        files = panel(elem_id="downloads")
        price = gr.Number(None, label="Hourly price of this machine", minimum=0)
    with gr.Accordion("Publish the adapter to the Hub", open=False):
        with gr.Row(equal_height=True):
            repo = gr.Textbox(label="Repository", placeholder="owner/name", max_lines=1, scale=3)
            public = gr.Checkbox(label="Public")
            upload = gr.Button("Publish")
        published = panel(elem_id="published")
    shown = gr.State()

    changes = [page.ended.change, before.change, after.change, price.change]
    wire(changes, show, [page.run, before, after, price], [verdict, replay, shown], notice, trigger_mode="always_last")
    wire([verdict.select], pick_task, [shown], [replay], notice, trigger_mode="always_last")
    wire([others.change, page.ended.change], overlay, [page.run, others], [curves], notice)
    wire([measure.click, policy.submit], evaluate, [policy, *page.form.inputs], [page.run], notice, owner="start a run")
    wire([upload.click], publish, [page.run, repo, public], [published], notice, owner="publish")
    listen([tab.select, page.ended.change], choices, [], [before, after, others])
    listen([page.run.change], lambda: ("", ""), [], [before, after])
    listen([page.run.change, tab.select], downloads, [page.run], [files])
    page.owners_only.extend([policy, measure, repo, public, upload])
