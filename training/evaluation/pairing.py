"""Matches the episodes of two evaluations task by task."""

from collections import Counter, defaultdict
from typing import NamedTuple

from envs.core.identity import arguments_of
from envs.core.records import Episode


class TaskKey(NamedTuple):
    task: str
    repeat: int  # 0 for the task's first episode in an evaluation, 1 for its second, and so on


class Pair(NamedTuple):
    """The same task and seed, played by both policies."""

    before: Episode
    after: Episode


class Sides(NamedTuple):
    """The episodes of the two evaluations."""

    before: list[Episode]
    after: list[Episode]


def by_task(episodes: list[Episode]) -> dict[TaskKey, Episode]:
    repeats: Counter[str] = Counter()
    keyed = {}
    for episode in episodes:
        keyed[TaskKey(episode.task, repeats[episode.task])] = episode
        repeats[episode.task] += 1
    return keyed


def by_group(episodes: list[Episode]) -> list[list[Episode]]:
    """An evaluation's episodes, with the tries of each task together."""
    groups = defaultdict(list)
    for episode in episodes:
        groups[episode.group].append(episode)
    return list(groups.values())


def groups_by_task(episodes: list[Episode]) -> dict[TaskKey, list[Episode]]:
    """The tries of each task, under a key that does not depend on how many there are."""
    groups = by_group(episodes)
    return dict(zip(by_task([group[0] for group in groups]), groups, strict=True))


def pair_up(sides: Sides) -> list[Pair]:
    """The episodes that have a counterpart on the other side, in the order of `after`."""
    before = by_task(sides.before)
    return [Pair(before[key], episode) for key, episode in by_task(sides.after).items() if key in before]


def unpair(pairs: list[Pair]) -> Sides:
    return Sides([pair.before for pair in pairs], [pair.after for pair in pairs])


def on_shared_tasks(before: list[Episode], after: list[Episode]) -> Sides:
    """Leaves out tasks that only one side played, since they may simply be easier."""
    keyed_before = by_task(before)
    keyed_after = by_task(after)
    shared = keyed_before.keys() & keyed_after.keys()
    if len(shared) >= min(len(before), len(after)) / 2:
        return Sides(
            [episode for key, episode in keyed_before.items() if key in shared],
            [episode for key, episode in keyed_after.items() if key in shared],
        )
    # Few seeds are shared. Other seeds of the same reset arguments are still a fair sample of the same tasks.
    shared_arguments = set(map(arguments_of, before)) & set(map(arguments_of, after))
    return Sides(
        [episode for episode in before if arguments_of(episode) in shared_arguments],
        [episode for episode in after if arguments_of(episode) in shared_arguments],
    )
