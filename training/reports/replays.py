"""A replay shows one task's episodes before and after, turn beside turn. This module picks and loads them.

A task's number is its index in `report.tasks`.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from envs.core.records import Action, Episode, Observation, Turn, score
from envs.core.spec import Reduce
from training.evaluation.stored import locate
from training.store.report import Report


class Side(NamedTuple):
    """One column of a replay."""

    title: str
    episode: Episode
    running_scores: list[float | None]


@dataclass(frozen=True)
class Replay:
    number: int
    before: Episode | None  # None for an evaluation alone
    after: Episode
    report: Report

    @property
    def title(self) -> str:
        return "A typical task" if self.number == typical_task(self.report) else f"Task {self.number + 1}"

    def sides(self, reduce: Reduce) -> list[Side]:
        pairs = ((self.report.before, self.before), (self.report.after, self.after))
        return [
            Side(summary.policy, episode, running_scores(episode.turns, reduce))
            for summary, episode in pairs
            if summary and episode
        ]

    @property
    def turn_count(self) -> int:
        return max(len(episode.turns) for episode in (self.before, self.after) if episode)

    @property
    def first_difference(self) -> int | None:
        """The index of the first turn in which the two sides acted differently."""
        if self.before is None:
            return None
        for index in range(self.turn_count):
            if _action(self.before, index) != _action(self.after, index):
                return index
        return None

    @property
    def telling_turn(self) -> int:
        """The index of the turn to rest on: the first that the two sides were paid differently for, if there is one."""
        pairs = zip(self.before.turns if self.before else [], self.after.turns, strict=False)
        unlike = (index for index, (one, other) in enumerate(pairs) if (one.reward or 0) != (other.reward or 0))
        return next(unlike, self.first_difference or 0)

    def shared_observation(self, index: int) -> Observation | None:
        """The observation at this turn, if both sides saw the same one."""
        if self.before is None or index >= min(len(self.before.turns), len(self.after.turns)):
            return None
        observation = self.before.turns[index].observation
        return observation if observation == self.after.turns[index].observation else None


def _action(episode: Episode, index: int) -> Action | None:
    return episode.turns[index].action if index < len(episode.turns) else None


def running_scores(turns: list[Turn], reduce: Reduce) -> list[float | None]:
    """The episode's score after each of its turns."""
    return [score(turns[:count], reduce) for count in range(1, len(turns) + 1)]


def typical_task(report: Report) -> int:
    """The number of the task with the median change, which is a fair one to show first."""
    ranked = _from_worst_change(report)
    return ranked[len(ranked) // 2] if ranked else 0


def opening_task(report: Report, wanted: int | None) -> int:
    """The number of the task to replay: the one that is wanted, if the report has it."""
    return wanted if wanted is not None and 0 <= wanted < len(report.tasks) else typical_task(report)


def unsolved_tasks(report: Report) -> set[int]:
    """The numbers of the tasks that end below the score of a success. Without such a score, those that did not gain."""
    threshold = report.success_threshold
    if threshold is None:
        return {number for number, task in enumerate(report.tasks) if task.change <= 0}
    scored = {number: task.after for number, task in enumerate(report.tasks) if task.after is not None}
    return {number for number, after in scored.items() if after < threshold - report.tasks[number].tolerance}


def listed_tasks(report: Report, max_tasks: int, opened: int) -> list[int]:
    """The numbers of the tasks to offer: all, or else the worst, the one that is `opened`, and an even spread."""
    if len(report.tasks) <= max_tasks:
        return list(range(len(report.tasks)))
    ranked = _from_worst_change(report)
    unsolved = unsolved_tasks(report)
    worst = [number for number in ranked if report.tasks[number].change < 0 or number in unsolved]
    worst = worst[: 2 * max_tasks // 3]
    room = max_tasks - len(worst) - 1
    spread = ranked[:: math.ceil(len(ranked) / room)]
    return list(dict.fromkeys([*worst, opened, *spread]))


def _from_worst_change(report: Report) -> list[int]:
    return sorted(range(len(report.tasks)), key=lambda number: report.tasks[number].change)


def load_replay(before: str | None, after: str, report: Report, number: int) -> Replay:
    """Loads the replay of one task. `before` and `after` name evaluations, as `compare` takes them."""
    task = report.tasks[number]
    first = None
    if before and task.before_group is not None:
        first = _load_episode(before, task.before_group, task.before_try)
    return Replay(number, first, _load_episode(after, task.after_group, task.after_try), report)


def _load_episode(reference: str, group: int, attempt: int) -> Episode:
    store, wanted = locate(reference)
    tries = store.episodes(dataclasses.replace(wanted, group=group))
    return next(itertools.islice(tries, attempt, None))
