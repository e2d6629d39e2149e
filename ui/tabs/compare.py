"""The Compare tab: did the model really get better?"""

from collections.abc import Iterator
from typing import Any

import gradio as gr

import training
from envs.core.errors import EnvlabError
from training import operations
from training.operations import Comparison
from ui import access, browsers
from ui.events import LATEST, listen, wire
from ui.form_values import read_spec
from ui.page import NO_RUN_YET, Page, as_choices, pick_run, run_choices
from ui.panels import message, panel, render
from ui.picker import Picker

MAX_LISTED_TASKS = 400
OWN_EVALUATION = ("The picked run's own", "")


def show(
    run_id: str | None, before: str | None, after: str | None, price: float | None
) -> tuple[str, str, Comparison | None]:
    """The verdict and a typical task's replay: of the picked run, unless other evaluations are named."""
    if not run_id:
        return message(NO_RUN_YET), "", None
    comparison = operations.compare_or_report(run_id, before, after)
    if comparison is None:
        state = operations.get_state(run_id)
        advice = "Its verdict appears here when it is done." if state.is_live else "Press Resume in Train."
        return message(f"This run is {state.status}. {advice}"), "", None
    report = comparison.report
    verdict = render(
        "verdict.html",
        report=report,
        listed=operations.listed_tasks(report, MAX_LISTED_TASKS),
        price=price or operations.get_spec(run_id).hourly_price,
    )
    return verdict, _replay(comparison, operations.typical_task(report), scroll_to=False), comparison


def pick_task(event: gr.EventData, comparison: Comparison | None) -> str:
    """The replay of the task that was clicked."""
    if comparison is None:
        return ""
    return _replay(comparison, int(event.task), scroll_to=True)


def _replay(comparison: Comparison, task_index: int, scroll_to: bool) -> str:
    loaded = operations.load_replay(comparison, task_index)
    if loaded is None:
        return ""
    return render("picked_replay.html", replay=loaded.replay, reduce=loaded.reduce, hidden=False, scroll_to=scroll_to)


def choices() -> tuple[Any, Any, Any]:
    """Lists afresh what Before, After and the overlay can name."""
    evaluations = [OWN_EVALUATION, *as_choices(operations.list_evaluations())]
    return gr.update(choices=evaluations), gr.update(choices=evaluations), gr.update(choices=run_choices())


def overlay(run_id: str | None, others: list[str] | None) -> str:
    """The reward curves of the picked run and of others, with the settings in which they differ."""
    if not others:
        return ""
    run_ids = [each for each in dict.fromkeys([run_id, *others]) if each]
    names = [operations.run_label(each) for each in run_ids]
    steps = {name: operations.get_steps(each) for name, each in zip(names, run_ids, strict=True)}
    differences = operations.differences([operations.get_spec(each) for each in run_ids])
    return render("overlay.html", steps=steps, names=names, differences=differences)


def evaluate(request: gr.Request, policy: str, *form: Any) -> Any:
    """Starts a run that evaluates a policy under the form's settings, and picks it."""
    spec = read_spec(*form)
    browsers.release_game(request)
    if not policy.strip():
        raise EnvlabError("Name a policy: random, blind, oracle, a model, a run id, RUN@STEP or an endpoint's URL.")
    run = training.evaluate(policy, {"env.source": spec.env.source}, operations.overrides(spec))
    return pick_run(run.id)


def downloads(run_id: str | None) -> str:
    """Links to the run's exports. Only the owner gets the script's, which needs a ticket."""
    if not run_id:
        return ""
    tickets: dict[str, str | None] = {}
    for kind, names in operations.export_files().items():
        for name in names:
            if kind != "script":
                tickets[name] = None
            elif access.is_owner():
                tickets[name] = access.download_ticket(f"{run_id}/{name}")
    return render("downloads.html", run_id=run_id, tickets=tickets)


def publish(run_id: str | None, repo: str, public: bool) -> Iterator[str]:
    yield message("Measuring the valid rate without the grammar, then uploading…")
    try:
        url = training.publish(run_id or "", repo.strip(), public)
    except EnvlabError as error:
        yield message(str(error), "fail")
    else:
        yield message(f"Published to {url}", "pass")


def build(page: Page, tab: gr.Tab) -> None:
    notice = panel()
    verdict = panel(elem_id="verdict")
    replay = panel(elem_id="replay")
    with gr.Accordion("Compare other runs, checkpoints or policies", open=False):
        with gr.Row():
            before = Picker([OWN_EVALUATION], label="Before", interactive=True)
            after = Picker([OWN_EVALUATION], label="After", interactive=True)
        _build_evaluate(page, notice)
        others = Picker([], multiselect=True, label="Overlay the reward of these runs", interactive=True)
        curves = panel(elem_id="overlay")
    with gr.Accordion("Download and cost"):
        links = panel(elem_id="downloads")
        price = gr.Number(None, label="Hourly price of this machine", minimum=0)
    _build_publish(page, notice)
    comparison = gr.State()

    changes = [page.result_version.change, before.change, after.change, price.change]
    wire(changes, show, [page.run, before, after, price], [verdict, replay, comparison], notice, **LATEST)
    wire([verdict.select], pick_task, [comparison], [replay], notice, **LATEST)
    wire([others.change, page.result_version.change], overlay, [page.run, others], [curves], notice)
    listen([tab.select, page.result_version.change], choices, [], [before, after, others])
    listen([page.run.change], lambda: ("", ""), [], [before, after])
    listen([page.run.change, tab.select], downloads, [page.run], [links])


def _build_evaluate(page: Page, notice: gr.HTML) -> None:
    with gr.Row(equal_height=True):
        policy = gr.Textbox(
            "",
            label="Evaluate a policy",
            info="random, blind, oracle, a model, RUN@STEP or an endpoint. It becomes a run.",
            max_lines=1,
            scale=4,
        )
        button = gr.Button("Evaluate", scale=1)
    page.owners_only.extend([policy, button])

    wire([button.click, policy.submit], evaluate, [policy, *page.form.inputs], [page.run], notice, owner="start a run")


def _build_publish(page: Page, notice: gr.HTML) -> None:
    with gr.Accordion("Publish the adapter to the Hub", open=False):
        with gr.Row(equal_height=True):
            repo = gr.Textbox("", label="Repository", placeholder="owner/name", max_lines=1, scale=3)
            public = gr.Checkbox(label="Public")
            button = gr.Button("Publish")
        outcome = panel(elem_id="published")
    page.owners_only.extend([repo, public, button])

    wire([button.click], publish, [page.run, repo, public], [outcome], notice, owner="publish")
