"""Finds the fields by which a server tracks an episode: its id, and its counters of turns."""

import re
from typing import Any

from envs.core.observation import leaves
from envs.core.records import Reply

# Paths such as `turn`, `step_count` and `info.moves_left`.
COUNTER_PATH = re.compile(r"(.*[._])?(step|turn|round|move)s?(_?(count|number|num|index|taken|left|remaining))?")

Counters = dict[str, list[Any]]  # By path, a counter's value in each reply. None where a reply lacks it.


def episode_id(payload: Any) -> str | None:
    return next((str(value) for path, value in leaves(payload) if path.endswith("episode_id") and value), None)


def has_several_turns(replies: list[Reply]) -> bool:
    return len(replies) > 2  # The first reply is the reset's.


def turn_counters(replies: list[Reply]) -> Counters:
    """The counters in the replies of one episode, which must have had an accepted action."""
    flattened = [_values_by_path(reply) for reply in replies]
    first_turn = flattened[1]
    paths = [path for path, value in first_turn.items() if COUNTER_PATH.fullmatch(path) and type(value) is int]
    return {path: [values.get(path) for values in flattened] for path in paths}


def _values_by_path(reply: Reply) -> dict[str, Any]:
    """A server may wrap the observation in its reply to `step`, and not in its reply to `reset`."""
    return {path.removeprefix("observation."): value for path, value in leaves(reply.raw)}
