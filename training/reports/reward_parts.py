"""A reward's parts, each with what it pays for."""

from typing import NamedTuple

from envs import bundled
from training.reports.drawing.scalars import label
from training.store.run_store import RunStore

SHAPING_MEANINGS = {
    "invalid_penalty": "a penalty for invalid actions",
    "format_bonus": "a bonus for valid actions",
    "unfinished": "keeps an unfinished episode in its place among the others",
}


class Part(NamedTuple):
    name: str
    amount: float
    meaning: str  # empty if the environment does not say


class Parts(NamedTuple):
    shown: list[Part]
    zeros: list[Part]  # folded


def reward_meanings(store: RunStore) -> dict[str, str]:
    """What each part of a run's reward pays for. A bundled environment can say so for a run that did not store it."""
    return store.state().reward_meanings or bundled.reward_meanings(store.spec().env.source)


def explained(amounts: dict[str, float], meanings: dict[str, str] | None, is_shaping: bool = False) -> Parts:
    """Parts that paid nothing are folded, but if none paid, the first is still shown."""
    known = (SHAPING_MEANINGS if is_shaping else {}) | (meanings or {})
    parts = [Part(_name(key), amount, known.get(key, "")) for key, amount in amounts.items()]
    paid = [part for part in parts if part.amount]
    if not paid:
        return Parts(parts[:1], parts[1:])
    return Parts(paid, [part for part in parts if not part.amount])


def _name(key: str) -> str:
    return ": ".join(map(label, key.split("."))) if key.replace(".", "_").isidentifier() else key
