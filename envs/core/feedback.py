"""Complaints that an environment makes inside an observation, where the protocol shows the action as accepted."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from envs.core.complaints import is_complaint
from envs.core.observation import texts_by_path
from envs.core.records import Action, Episode, Observation

GIST_WORDS = 3
MAX_FIELD_CHARS = 10_000


class UsualComplaint(NamedTuple):
    line: str
    turns: int  # how many turns drew it
    episode: Episode  # the first in which it was made


def complaints(episode: Episode) -> list[str | None]:
    """For each turn, the line in which the environment complained of its action, if it did."""
    # The rules in the first observation may read like a complaint, and may be repeated later.
    opening = "\n".join(_fields(episode.first_observation).values())
    found: list[str | None] = []
    for turn, after in zip(episode.turns, episode.observations[1:], strict=True):
        lines = [] if turn.error else _new_lines(turn.observation, after)
        found.append(next((line for line in lines if line not in opening and is_complaint(line)), None))
    return found


def usual_complaint(episodes: Iterable[Episode]) -> UsualComplaint | None:
    """The complaint that most turns drew. Two complaints count as one if they have the same gist."""
    counts: Counter[str] = Counter()
    examples: dict[str, tuple[str, Episode]] = {}
    for episode in episodes:
        for turn, line in zip(episode.turns, complaints(episode), strict=True):
            if line is not None:
                gist = _gist(line, turn.action or {})
                counts[gist] += 1
                examples.setdefault(gist, (line, episode))
    if not counts:
        return None
    [(gist, count)] = counts.most_common(1)
    line, episode = examples[gist]
    return UsualComplaint(line, count, episode)


def _gist(line: str, action: Action) -> str:
    """The line's first words, without numbers and without words that only echo the action."""
    echoed = set(re.findall(r"\w+", " ".join(_fields(action).values())))
    words = [word for word in re.findall(r"[^\W\d]+", line) if word not in echoed]
    return " ".join(words[:GIST_WORDS])


def _fields(observation: Observation) -> dict[str, str]:
    return {path: "\n".join(texts) for path, texts in texts_by_path(observation).items()}


def _new_lines(before: Observation, after: Observation) -> list[str]:
    """The lines that answer a turn. A field that has grown is a history, of which only the new end counts."""
    old = _fields(before)
    lines = []
    for path, text in _fields(after).items():
        new = text.removeprefix(old.get(path, "")) or text
        lines += [line.strip() for line in new[:MAX_FIELD_CHARS].splitlines()]
    return lines
