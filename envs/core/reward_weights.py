"""The names by which `reward.weights` scales the parts of a reward, and the user's reward functions."""

import re
from collections.abc import Sequence


def weighted(
    reward: float | None, parts: dict[str, float], weights: dict[str, float]
) -> tuple[float | None, dict[str, float]]:
    """A turn's reward and its parts, after weighting. Any of the reward that no part accounts for stays as it is."""
    scaled = {name: weights.get(name, 1.0) * value for name, value in parts.items()}
    if reward is None or not weights:
        return reward, scaled
    return reward + sum(scaled.values()) - sum(parts.values()), scaled


def name_of(reference: str) -> str:
    """The function's own name."""
    return reference.rpartition(":")[2]


def labels(references: Sequence[str]) -> list[str]:
    """What each function's reward is called: its name, with as much of its path as tells it from the others.

    So `acc.py:reward` and `fmt.py:reward` are `acc.reward` and `fmt.reward`.
    """
    paths = [re.split(r"[/\\.:]", reference.replace(".py:", ":")) for reference in references]
    found = []
    for path in paths:
        others = [other for other in paths if other != path]
        length = 1
        while any(other[-length:] == path[-length:] for other in others):
            length += 1
        found.append(".".join(path[-length:]))
    return found
