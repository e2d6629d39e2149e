"""Prints the commands' results, as text or as JSON. Text from a run or an environment is never read as markup."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic_core import to_json
from rich.console import Console
from rich.table import Table
from rich.text import Text

from envs.core.records import Episode
from envs.health.report import Check, Health
from training.operations import Leaderboard, as_text, readable, words
from training.store.records import Plan, Run, Step
from training.store.report import Report, Tries

Result = TypeVar("Result")
CHECK_COLOURS = {"pass": "green", "warn": "yellow", "fail": "red", "skip": "dim"}
LABEL_WIDTH = 13
HARDEST_TASKS = 5
MAX_TASK_CHARS = 100
LOGGED_PROGRESS_SECONDS = 10
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(value: Any) -> None:
    print(to_json(value, inf_nan_mode="null").decode())


def print_as(as_json: bool, result: Result, print_text: Callable[[Result], None]) -> None:
    """Prints a result as JSON if `--json` was given, and otherwise with `print_text`."""
    if as_json:
        print_json(result)
    else:
        print_text(result)


@contextmanager
def progress_line(text: str) -> Iterator[Callable[[str, bool], None]]:
    """Gives a function that rewrites one line of a terminal. Into a log it writes only long work, and seldom."""
    logged_at = -math.inf

    def show(text: str, is_long: bool) -> None:
        nonlocal logged_at
        status.update(Text(text))
        if is_long and not err.is_terminal and time.monotonic() - logged_at >= LOGGED_PROGRESS_SECONDS:
            logged_at = time.monotonic()
            err.print(text)

    with err.status(Text(text)) as status:
        yield show


def print_health(health: Health) -> None:
    for check in health.checks:
        _print_check(check)
    for traceback in health.tracebacks:
        out.print(f"Your code raised an exception:\n{traceback}", style="yellow")
    print_assumptions(health)
    out.print(health.summary, style="bold")


def _print_check(check: Check) -> None:
    out.print(f"{check.status.upper():5}", style=CHECK_COLOURS[check.status], end="")
    title = f"{check.title}. " if check.status in ("warn", "fail") else ""
    out.print(f"{check.id}: {title}{check.detail}")
    if check.fix:
        out.print(f"     Fix: {check.fix}")


def print_assumptions(health: Health) -> None:
    if health.assumptions:
        out.print("What envlab assumed:", style="bold")
    for assumption in health.assumptions:
        out.print(f"  - {assumption.detail} {assumption.undo}")


def print_report(report: Report) -> None:
    out.print(report.sentence, style="bold")
    for stage in report.stages:
        if stage.delta and stage.verdict:
            mean = words.number(stage.delta.mean, signed=True)
            low = words.number(stage.delta.low, signed=True)
            high = words.number(stage.delta.high, signed=True)
            out.print(f"{stage.name}: {mean} ({low} to {high}), {stage.verdict.replace('_', ' ')}")
    out.print(_policy_table(report))
    if report.tries:
        _print_tries(report, report.tries)
    for caution in report.cautions:
        out.print(f"Caution: {caution}", style="yellow")


def _policy_table(report: Report) -> Table:
    table = Table("Policy", *words.headings(report.success_threshold), box=None)
    after_earlier_stages = [stage.after for stage in report.stages[:-1]]
    for summary in (report.before, *after_earlier_stages, report.after, report.sampled, *report.baselines):
        if summary is not None:
            table.add_row(summary.policy, *words.figures(summary, report.success_threshold))
    return table


def _print_tries(report: Report, tries: Tries) -> None:
    if tries.withheld:
        out.print(f"No pass@k from the {tries.count} tries a task: {tries.withheld}.", style="yellow")
        return
    out.print("pass@k, the chance that one of k tries solves a task, with its 95% interval:", style="bold")
    headings, rows = words.pass_table(report, tries)
    table = Table("Policy", *headings, box=None)
    for policy, cells in rows.items():
        table.add_row(policy, *cells)
    out.print(table)
    for note in tries.notes:
        out.print(note)
    out.print(words.difficulty_counts(tries))
    for task in tries.tasks[:HARDEST_TASKS]:
        if task.difficulty:
            out.print(f"  solved {task.solved} of {task.tries}: {_spelt(task.task[:MAX_TASK_CHARS])}")


def print_leaderboard(board: Leaderboard) -> None:
    """Each policy takes two lines, so that no reference is cut short in a narrow terminal."""
    out.print(_spelt(board.sentence), style="bold")
    if board.rows:
        out.print(f"Rank  {'Mean':>7}  {'95% interval':18}{'Standing':19}Policy", style="bold")
    for row in board.rows:
        figures = f"{words.number(row.mean):>7}  {words.span(row.low, row.high):18}"
        out.print(f"{row.rank or words.MISSING:>4}  {figures}{words.STANDINGS[row.standing]:19}{_spelt(row.policy)}")
        out.print(_spelt(f"{'':8}{row.reference}  {row.detail}"), style="dim")
        for caution in row.cautions:
            out.print(_spelt(f"{'':8}Caution: {caution}"), style="yellow")
    for caution in board.cautions:
        out.print(f"Caution: {caution}", style="yellow")
    for run in board.left_out:
        out.print(_spelt(f"Left out: {f'{run.run} {run.name}'.strip()}. {run.reason}"))


def print_run(run: Run) -> None:
    title = f"{run.id} {run.name}".strip()
    out.print(f"{title}: {run.status}")
    is_live = run.status in ("queued", "running")
    if is_live:
        out.print(words.progress_line(run.progress))
    if run.error:
        err.print(run.error, style="red")
    if run.job and not is_live:
        err.print(f"Its job may still be running. `envlab stop {run.id}` cancels it.", style="yellow")
    if run.health:
        print_assumptions(run.health)
    if run.plan:
        _print_plan(run.plan)
    if run.screening:
        out.print(run.screening.sentence)
    if run.steps:
        _print_steps(run.steps)
    for diagnosis in run.diagnoses:
        out.print(f"{diagnosis.title}. {diagnosis.evidence} {diagnosis.fix}", style="yellow")
    if run.report:
        print_report(run.report)
    if run.published:
        out.print(f"Published: {run.published}")


def _print_plan(plan: Plan) -> None:
    out.print("What envlab chose:", style="bold")
    for chosen in plan.chosen:
        out.print(f"  - {words.chosen(chosen)}")


def _print_steps(steps: list[Step]) -> None:
    duration = words.duration(sum(step.seconds for step in steps))
    first_reward = words.number(steps[0].reward)
    last_reward = words.number(steps[-1].reward)
    out.print(f"{steps[-1].step} steps in {duration}; reward {first_reward}, then {last_reward}.")


def print_runs(runs: list[Run]) -> None:
    if not runs:
        out.print("There are no runs yet. `envlab train` starts one.")
    for run in runs:
        source = run.spec.env.source if run.spec else None
        description = " ".join(part for part in (run.name, source, run.policy) if part)
        outcome = run.report.sentence if run.report else run.error
        out.print(f"{run.id}  {run.status:7}  {description}  {outcome or ''}")


def print_episode(episode: Episode) -> None:
    position = f"{episode.phase} step {episode.step} group {episode.group}"
    out.print(f"{position}  {episode.task}  score {words.number(episode.score)}  {episode.end_reason}", style="bold")
    for turn in [*episode.lead_in, *episode.turns]:
        _print_part("observation", _observation_text(turn.observation))
        _print_part("thinking", turn.thinking)
        _print_part("reply", turn.completion or "(none)")
        if turn.error:
            _print_part("invalid", turn.error)
        elif turn.reward is not None:
            parts = f" ({words.reward_parts(turn.parts)})" if turn.parts else ""
            _print_part("reward", f"{words.number(turn.reward)}{parts}")
    _print_part("observation", _observation_text(episode.final_observation))
    _print_part("functions", words.reward_parts(episode.extra))
    _print_part("detail", episode.detail or "")


def _observation_text(observation: dict[str, Any]) -> str:
    """Every field in full, but for images and other bytes."""
    return "\n".join(f"{name}: {as_text(value)}" for name, value in readable(observation).items())


def _spelt(text: str) -> str:
    return CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def _print_part(label: str, text: str) -> None:
    """Prints nothing for no text. Control characters, with which a text could act on the terminal, are spelt out."""
    if text:
        out.print(f"  {label:{LABEL_WIDTH}}", style="dim", end="")
        out.print(_spelt(text).replace("\n", "\n  " + " " * LABEL_WIDTH))
