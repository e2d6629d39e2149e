"""Commands that start, stop or join a run."""

from pathlib import Path
from typing import Annotated

import typer

import training
from envs.core.errors import EnvlabError
from training import operations
from training.store.records import Run
from ui import progress, terminal
from ui.commands import studies
from ui.commands.options import AsJson, EnvOption, RunOrStudyId, Sets, SpecFile, settings_from


def train(
    spec: SpecFile = None,
    env: EnvOption = None,
    sets: Sets = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return at once; the run goes on.")] = False,
    as_json: AsJson = False,
) -> None:
    """Evaluate, train, and evaluate again on the same held-out tasks."""
    run = training.train(training.make_spec(settings_from(env, sets, spec)))
    if detach:
        _print_outcome(run, as_json)
    else:
        _wait_and_print(run.id, as_json)


def evaluate(
    policy: Annotated[
        str, typer.Option(help="random, blind, oracle, a model, RUN, RUN@STEP, file.py:function or a URL.")
    ],
    spec: SpecFile = None,
    env: EnvOption = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a policy on the held-out tasks, and store that as a run."""
    run = training.evaluate(policy, settings_from(env, sets, spec))
    _wait_and_print(run.id, as_json)


def stop(run: RunOrStudyId, as_json: AsJson = False) -> None:
    """Stop a run or a study at a checkpoint."""
    if operations.is_study(run):
        studies.stop(run, as_json)
        return
    training.stop(run)
    terminal.print_as(as_json, training.wait(run), terminal.print_run)


def resume(run: RunOrStudyId, sets: Sets = None, as_json: AsJson = False) -> None:
    """Go on with a run or a study, from its last checkpoint. --set may change a run's use of the machine."""
    if operations.is_study(run):
        if sets:
            raise EnvlabError("A study's settings cannot change. Resume one of its runs with --set, or start anew.")
        studies.resume(run, as_json)
        return
    training.resume(run, operations.read_assignments(sets or []))
    _wait_and_print(run, as_json)


def join(config: Annotated[Path, typer.Argument(help="Accelerate's config file for this machine.")]) -> None:
    """Lend this machine to a run that has started on machine 0."""
    raise typer.Exit(operations.join_run(str(config)))


def _wait_and_print(run_id: str, as_json: bool) -> None:
    """Follows the run to its end. The exit status is 1 unless it is done."""
    terminal.err.print(f"Run {run_id}")
    run = progress.follow(run_id)
    _print_outcome(run, as_json)
    if run.status != "done":
        raise typer.Exit(1)


def _print_outcome(run: Run, as_json: bool) -> None:
    terminal.print_as(as_json, run, terminal.print_run)
    if as_json and run.error:
        terminal.err.print(run.error)
