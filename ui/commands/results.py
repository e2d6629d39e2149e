"""Commands that read stored runs."""

from typing import Annotated, get_args

import typer

import training
from envs.core.errors import EnvlabError
from envs.core.records import Phase
from training import operations
from ui import terminal
from ui.commands import studies
from ui.commands.options import ENV_OR_SPEC_HELP, AsJson, RunId, RunOrStudyId, Sets, settings_from

PHASES = get_args(Phase)


def compare(
    before: Annotated[str, typer.Argument(metavar="RUN", help="RUN, RUN:before, RUN:blind or RUN@STEP.")],
    after: Annotated[str, typer.Argument(metavar="RUN", help="What to compare it with.")],
    as_json: AsJson = False,
) -> None:
    """Compare two runs' final evaluations."""
    terminal.print_as(as_json, training.compare(before, after), terminal.print_report)


def leaderboard(
    env: Annotated[str, typer.Argument(metavar="ENV", help=ENV_OR_SPEC_HELP)],
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Rank all stored evaluations of an environment on the same tasks."""
    board = operations.leaderboard_of(training.make_spec(settings_from(env, sets)))
    terminal.print_as(as_json, board, terminal.print_leaderboard)


def runs(as_json: AsJson = False) -> None:
    """List the runs, newest first."""
    terminal.print_as(as_json, training.list_runs(), terminal.print_runs)


def show(run: RunOrStudyId, as_json: AsJson = False) -> None:
    """Show one run or study."""
    if operations.is_study(run):
        studies.show(run, as_json)
        return
    terminal.print_as(as_json, training.get_run(run), terminal.print_run)


def episodes(
    run: RunId,
    phase: Annotated[str | None, typer.Option(help=f"One of: {', '.join(PHASES)}.")] = None,
    step: int | None = None,
    as_json: AsJson = False,
) -> None:
    """Print a run's logged episodes; with --json, one a line."""
    if phase is not None and phase not in PHASES:
        raise EnvlabError(f"There is no phase `{phase}`. The phases are: {', '.join(PHASES)}.")
    for episode in training.episodes(run, phase, step):
        terminal.print_as(as_json, episode, terminal.print_episode)
