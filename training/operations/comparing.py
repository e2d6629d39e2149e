"""Comparisons of stored evaluations, and replays of their tasks.

A reference names an evaluation, as in `training.compare`: `RUN`, `RUN:before`, `RUN:blind` or `RUN@STEP`.
"""

from contextlib import suppress
from dataclasses import dataclass

from envs.core.errors import EnvlabError
from envs.core.spec import Reduce
from training.evaluation.stored import compare, locate, references
from training.operations.runs import label_of, stores_with_example
from training.reports import replays
from training.store.home import open_run
from training.store.report import Report


@dataclass(frozen=True)
class Comparison:
    """A report, with the references of the two evaluations that it compares."""

    before: str
    after: str
    report: Report


@dataclass(frozen=True)
class TaskReplay:
    replay: replays.Replay
    reduce: Reduce  # how the later run turns an episode's rewards into its score


def compare_or_report(run_id: str, before: str | None = None, after: str | None = None) -> Comparison | None:
    """Compares two evaluations. A side that is not named is the run's own.

    With neither named, this reads the run's stored report, and is None until the run has one.
    """
    store = open_run(run_id)
    is_own_report = not before and not after
    before = before or f"{run_id}:before"
    after = after or run_id
    report = store.report() if is_own_report else compare(before, after)
    return None if report is None else Comparison(before, after, report)


def load_replay(comparison: Comparison, task_index: int) -> TaskReplay | None:
    """Both sides' episodes of one of the report's tasks, or None if it has no such task."""
    if not 0 <= task_index < len(comparison.report.tasks):
        return None
    store, _ = locate(comparison.after)
    replay = replays.load_replay(comparison.before, comparison.after, comparison.report, task_index)
    return TaskReplay(replay, store.spec().reward.reduce)


def list_evaluations() -> dict[str, str]:
    """A label for every stored evaluation, by its reference. Damaged runs are left out."""
    labels = {}
    for store in stores_with_example():
        with suppress(EnvlabError):
            run_label = label_of(store)
            for reference, name in references(store).items():
                labels[reference] = f"{run_label}: {name}"
    return labels
