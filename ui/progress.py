"""Follows a run from the command line until it ends."""

import time

from rich.progress import BarColumn, Progress, TextColumn

import training
from training import operations
from training.operations import words
from training.store.records import Run
from ui.terminal import err

POLL_SECONDS = 0.2
LINE_EVERY_SECONDS = 10


def follow(run_id: str) -> Run:
    """Waits for the run, and shows its progress on standard error. Ctrl-C stops it at a checkpoint."""
    try:
        if err.is_terminal:
            _show_bar(run_id)
        else:
            _print_lines(run_id)
    except KeyboardInterrupt:
        err.print("Stopping at a checkpoint. Press Ctrl-C again to leave without waiting.")
        training.stop(run_id)
        training.wait(run_id)
    run = training.get_run(run_id)
    if run.status == "stopped":
        err.print(f"To go on: envlab resume {run_id}")
    return run


def _show_bar(run_id: str) -> None:
    with Progress(BarColumn(), TextColumn("{task.description}", markup=False), console=err, transient=True) as bar:
        task = bar.add_task("", total=None)
        while (state := operations.get_state(run_id)).is_live:
            progress = state.progress
            description = words.progress_line(progress)
            bar.update(task, description=description, completed=progress.done, total=progress.total or 1)
            time.sleep(POLL_SECONDS)


def _print_lines(run_id: str) -> None:
    """For a log file: one line when the phase changes, and one every few seconds."""
    last_phase = ""
    last_printed = 0.0
    while (state := operations.get_state(run_id)).is_live:
        progress = state.progress
        if progress.phase != last_phase or time.monotonic() - last_printed > LINE_EVERY_SECONDS:
            err.print(words.progress_line(progress))
            last_phase = progress.phase
            last_printed = time.monotonic()
        time.sleep(POLL_SECONDS)
