"""Commands for studies. `envlab show`, `stop` and `resume` come here when they are given a study's id."""

import time
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from training import operations
from training.operations import Study, words
from ui import terminal
from ui.commands.options import AsJson, EnvOption, Sets, SpecFile, settings_from

POLL_SECONDS = 0.5
VARY_HELP = "Try each of these values of a setting. Several --vary make a grid."


def study(
    seeds: Annotated[int, typer.Option(metavar="N", help="How many times to train each combination of settings.")],
    spec: SpecFile = None,
    env: EnvOption = None,
    vary: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B", help=VARY_HELP)] = None,
    sets: Sets = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return at once; the study goes on.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train several seeds of each combination of settings, and give a verdict over them."""
    started = operations.start_study(settings_from(env, sets, spec), seeds, vary or [])
    if detach:
        terminal.print_as(as_json, started, _print_study)
    else:
        _follow_and_print(started.id, as_json)


def studies(as_json: AsJson = False) -> None:
    """List the studies, newest first."""
    listed = operations.list_studies()
    if as_json:
        terminal.print_json([entry._asdict() for entry in listed])
        return
    if not listed:
        terminal.out.print("There are no studies yet. `envlab study --seeds 5` starts one.")
    for entry in listed:
        terminal.out.print(f"{entry.id}  {entry.status:11}  {entry.label}")


def show(study_id: str, as_json: bool) -> None:
    terminal.print_as(as_json, operations.get_study(study_id), _print_study)


def stop(study_id: str, as_json: bool) -> None:
    operations.stop_study(study_id)
    terminal.print_as(as_json, _wait(study_id), _print_study)


def resume(study_id: str, as_json: bool) -> None:
    operations.resume_study(study_id)
    _follow_and_print(study_id, as_json)


def _follow_and_print(study_id: str, as_json: bool) -> None:
    """Follows the study to its end. Ctrl-C stops it. The exit status is 1 unless it is done."""
    terminal.err.print(f"Study {study_id}")
    try:
        ended = _wait(study_id)
    except KeyboardInterrupt:
        terminal.err.print("Stopping at a checkpoint. Press Ctrl-C again to leave without waiting.")
        operations.stop_study(study_id)
        ended = _wait(study_id)
    terminal.print_as(as_json, ended, _print_study)
    if ended.status != "done":
        raise typer.Exit(1)


def _wait(study_id: str) -> Study:
    with terminal.progress_line("") as show_progress:
        while (current := operations.get_study(study_id)).is_live:
            show_progress(current.progress, True)
            time.sleep(POLL_SECONDS)
    return current


def _print_study(shown: Study) -> None:
    terminal.out.print(f"{shown.id}: {shown.status}. {shown.progress}")
    terminal.out.print(shown.sentence, style="bold")
    terminal.out.print(_arm_table(shown))
    for arm in shown.arms:
        if arm.runs:
            terminal.out.print(f"Runs of {arm.name}: {' '.join(arm.runs)}")
    for caution in shown.cautions:
        terminal.out.print(f"Caution: {caution}", style="yellow")
    if shown.can_resume:
        terminal.err.print(f"To go on: envlab resume {shown.id}")


def _arm_table(shown: Study) -> Table:
    keys = list(shown.arms[0].settings)
    headings = ["Arm", *keys, "Seeds", "Score", "Gain (95% interval)"]
    if shown.best:
        headings += ["Rank", "Ties"]
    table = Table(box=None)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for arm in shown.arms:
        mean, low, high = (words.number(value, signed=True) for value in (arm.mean, arm.low, arm.high))
        cells = [arm.name, *map(operations.as_text, arm.settings.values()), str(len(arm.gains))]
        cells += [words.number(arm.after), f"{mean} ({low} to {high})" if arm.gains else words.MISSING]
        if shown.best:
            cells += [str(arm.rank or words.MISSING), ", ".join(arm.ties)]
        table.add_row(*map(Text, cells))
    return table
