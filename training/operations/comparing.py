"""Comparisons of stored evaluations, and replays of their tasks.

A reference names an evaluation, as in `training.compare`: `RUN`, `RUN:before`, `RUN:blind` or `RUN@STEP`.
"""

from contextlib import suppress
from dataclasses import dataclass

from envs.core.errors import EnvlabError
from envs.core.spec import Reduce
from training.evaluation.stored import locate, references
from training.operations.run_table import row_of, stores_with_example
from training.reports import replays
from training.reports.reward_parts import reward_meanings
from training.reports.story import Story


@dataclass(frozen=True)
class TaskReplay:
    replay: replays.Replay
    reduce: Reduce  # how the later run turns an episode's rewards into its score
    meanings: dict[str, str]  # what each part of a reward pays for


def load_replay(story: Story, task_index: int) -> TaskReplay:
    """Both sides' episodes of one of the report's tasks."""
    store, _ = locate(story.after)
    replay = replays.load_replay(story.before, story.after, story.report, task_index)
    return TaskReplay(replay, store.spec().reward.reduce, reward_meanings(store))


def list_evaluations() -> dict[str, dict[str, str]]:
    """For each run's label, the names of its stored evaluations by their references. Damaged runs are left out."""
    labels = {}
    for store in stores_with_example():
        with suppress(EnvlabError):
            labels[row_of(store).label] = references(store)
    return labels
