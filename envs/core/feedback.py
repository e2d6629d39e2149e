"""Complaints that an environment makes inside an observation, where the protocol shows the action as accepted."""

import re
from collections import Counter
from collections.abc import Iterable

from envs.core.complaints import is_complaint
from envs.core.observation import texts_by_path
from envs.core.records import Episode, Observation

GIST_WORDS = 3


def complaints(episode: Episode) -> list[str | None]:
    """For each turn, the line in which the environment complained of its action, if it did."""
    opening = "\n".join(_fields(episode.first_observation).values())
    found: list[str | None] = []
    for turn, after in zip(episode.turns, episode.observations[1:], strict=True):
        lines = [] if turn.error else _new_lines(turn.observation, after)
        found.append(next((line for line in lines if line not in opening and is_complaint(line)), None))
    return found


def usual_complaint(episodes: Iterable[Episode]) -> tuple[str, int, Episode] | None:
    """The complaint that most turns drew, how many drew it, and an episode with it. Echoes of the action aside."""
    counts: Counter[str] = Counter()
    examples: dict[str, tuple[str, Episode]] = {}
    for episode in episodes:
        for turn, line in zip(episode.turns, complaints(episode), strict=True):
            if line is not None:
                echoed = set(re.findall(r"\w+", " ".join(_fields(turn.action or {}).values())))
                gist = " ".join([word for word in re.findall(r"[^\W\d]+", line) if word not in echoed][:GIST_WORDS])
                counts[gist] += 1
                examples.setdefault(gist, (line, episode))
    for gist, count in counts.most_common(1):
        return examples[gist][0], count, examples[gist][1]
    return None


def _fields(observation: Observation) -> dict[str, str]:
    return {path: "\n".join(texts) for path, texts in texts_by_path(observation).items()}


def _new_lines(before: Observation, after: Observation) -> list[str]:
    """A field that has grown is a history, of which only the end answers this turn."""
    old = _fields(before)
    lines = []
    for path, text in _fields(after).items():
        new = text.removeprefix(old.get(path, "")) or text
        lines += [line.strip() for line in new[:10_000].splitlines()]
    return lines
