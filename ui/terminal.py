"""What the commands print for people. Text from a run or an environment is never read as markup."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

import training
from envs.core.records import Episode
from envs.health.report import Check, Health
from training.reports.words import duration, figures, headings, number, progress_line
from training.store.home import open_run
from training.store.records import Run
from training.store.report import Report

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
STYLES = {"pass": "green", "warn": "yellow", "fail": "red", "skip": "dim"}
LINE_EVERY_SECONDS = 10


def follow(run_id: str) -> Run:
    """Waits for the run, with a progress bar on standard error. Ctrl-C stops it at a checkpoint."""
    try:
        _watch(run_id)
    except KeyboardInterrupt:
        err.print("Stopping at a checkpoint. Press Ctrl-C again to leave without waiting.")
        training.stop(run_id)
        training.wait(run_id)
    run = training.get_run(run_id)
    if run.status == "stopped":
        err.print(f"To go on: envlab resume {run_id}")
    return run


def _watch(run_id: str) -> None:
    store, phase, printed = open_run(run_id), "", 0.0
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("", total=None)
        while (state := store.state()).is_live:
            progress = state.progress
            bar.update(task, description=progress_line(progress), completed=progress.done, total=progress.total or 1)
            if not err.is_terminal and (progress.phase != phase or time.monotonic() - printed > LINE_EVERY_SECONDS):
                err.print(progress_line(progress))
                phase, printed = progress.phase, time.monotonic()
            time.sleep(0.2)


def print_check(check: Check) -> None:
    out.print(f"{check.status.upper():5}", style=STYLES[check.status], end="")
    out.print(f"{check.id}: {check.detail}" + (f"\n     Fix: {check.fix}" if check.fix else ""))


def print_assumptions(health: Health) -> None:
    if health.assumptions:
        out.print("What envlab assumed:", style="bold")
    for assumption in health.assumptions:
        out.print(f"  - {assumption.detail} {assumption.undo}")


def print_report(report: Report) -> None:
    out.print(report.sentence, style="bold")
    for stage in report.stages:
        if stage.delta and stage.verdict:
            interval = f"{number(stage.delta.low, True)} to {number(stage.delta.high, True)}"
            out.print(f"{stage.name}: {number(stage.delta.mean, True)} ({interval}), {stage.verdict.replace('_', ' ')}")
    table = Table("Policy", *headings(report.success_threshold), box=None)
    for side in filter(None, (report.before, *(s.after for s in report.stages[:-1]), report.after, *report.baselines)):
        table.add_row(side.policy, *figures(side, report.success_threshold))
    out.print(table)
    for caution in report.cautions:
        out.print(f"Caution: {caution}", style="yellow")


def print_run(run: Run) -> None:
    out.print(f"{run.id} {run.name}".strip() + f": {run.status}")
    if run.status in ("queued", "running"):
        out.print(progress_line(run.progress))
    if run.error:
        err.print(run.error, style="red")
    if run.job and run.status not in ("queued", "running"):
        err.print(f"Its job may still be running. `envlab stop {run.id}` cancels it.", style="yellow")
    if run.health:
        print_assumptions(run.health)
    if run.steps:
        first, last, seconds = run.steps[0], run.steps[-1], sum(step.seconds for step in run.steps)
        out.print(
            f"{last.step} steps in {duration(seconds)}; reward {number(first.reward)}, then {number(last.reward)}."
        )
    for diagnosis in run.diagnoses:
        out.print(f"{diagnosis.title}. {diagnosis.evidence} {diagnosis.fix}", style="yellow")
    if run.report:
        print_report(run.report)


def print_runs(runs: list[Run]) -> None:
    if not runs:
        return out.print("There are no runs yet. `envlab train` starts one.")
    for run in runs:
        result = run.report.sentence if run.report else run.error or ""
        about = " ".join(filter(None, (run.name, run.spec.env.source if run.spec else "", run.policy)))
        out.print(f"{run.id}  {run.status:7}  {about}  {result}")
    return None


def print_episode(episode: Episode) -> None:
    place = f"{episode.phase} step {episode.step} group {episode.group}"
    out.print(f"{place}  {episode.task}  score {number(episode.score)}  {episode.end_reason}", style="bold")
    for turn in episode.turns:
        out.print(f"  {turn.completion}  {turn.error or number(turn.reward)}")
