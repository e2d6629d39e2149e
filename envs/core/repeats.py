"""Pairs of episodes that played the same task with the same seed, and so ought to have gone alike."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from envs.core.records import Episode, canonical

MAX_PAIRS = 256


def repeats(episodes: Iterable[Episode]) -> list[tuple[Episode, Episode]]:
    """Pairs of episodes with one task and seed, matched so that they share as many first actions as they can."""
    by_task = defaultdict(list)
    for episode in episodes:
        by_task[episode.task].append(episode)
    pairs: list[tuple[Episode, Episode]] = []
    for plays in by_task.values():
        plays.sort(key=lambda episode: canonical(episode.actions))
        pairs += itertools.pairwise(plays)
    pairs.sort(key=lambda pair: -shared_turns(*pair))
    return pairs[:MAX_PAIRS]


def shared_turns(first: Episode, second: Episode) -> int:
    """How many turns the two episodes began alike: with the same action, accepted in both or in neither."""
    count = 0
    for one, other in zip(first.turns, second.turns, strict=False):
        if one.action != other.action or bool(one.error) != bool(other.error):
            break
        count += 1
    return count


def reward_gaps(first: Episode, second: Episode) -> list[float]:
    """For each shared turn that was paid in both episodes, how far its two rewards lie apart."""
    shared = zip(first.turns[: shared_turns(first, second)], second.turns, strict=False)
    return [
        abs(one.reward - other.reward)
        for one, other in shared
        if one.reward is not None and other.reward is not None and one.paid_at_cut == other.paid_at_cut
    ]
