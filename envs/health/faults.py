"""Reads from an episode's record how the server failed it."""

import re

from envs.core.errors import Unjudged
from envs.core.records import Episode, Turn
from envs.play.episode import ENDS_THE_SESSION, REFUSES_EVERYTHING

# A class refuses an action on purpose with a ValueError. Any other exception is taken for a bug.
SERVER_ERROR = re.compile(r"HTTP 500|(?!ValueError)\w+: .* \(.+, line \d+\)$", re.DOTALL)


def refused_every_action(episode: Episode) -> bool:
    """Whether the episode was lost because the server refused an action, and every other one tried in its place."""
    return REFUSES_EVERYTHING in (episode.detail or "")


def judge_failed(episode: Episode) -> bool:
    return episode.end_reason == "bad_reward" and (episode.detail or "").startswith(Unjudged.OPENING)


def action_closed_session(episode: Episode) -> bool:
    return episode.detail == ENDS_THE_SESSION


def turn_with_server_error(episode: Episode) -> Turn | None:
    """The first turn that the server answered with status 500, or in which the user's class met a bug."""
    return next((turn for turn in episode.turns if SERVER_ERROR.match(turn.error or "")), None)
