"""Calls a reward function that was written for TRL."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .values import Fields, accepted, then


def call_reward_function(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """The function's rewards, as a list of floats and `None`s. It gets those of the arguments that it takes."""
    arguments = {
        **arguments,
        "episodes": [_record(episode) for episode in arguments["episodes"]],
        "trainer_state": None,
        "log_extra": _ignore,
        "log_metric": _ignore,
    }
    return then(function(**accepted(function, arguments)), _floats)


def _record(episode: dict[str, Any]) -> Fields:
    """An episode whose fields, and whose turns' fields, read as attributes."""
    turns = {
        name: [Fields(turn, tokens=list(map(Fields, turn["tokens"]))) for turn in episode[name]]
        for name in ("lead_in", "turns")
    }
    return Fields(episode, **turns)


def _floats(rewards: Any) -> list[float | None]:
    return [None if reward is None else float(reward) for reward in rewards]


def _ignore(*arguments: Any, **keywords: Any) -> None:
    """Stands for TRL's logging. envlab logs every episode and reward anyway."""
