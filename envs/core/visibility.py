"""Which parts of a reply a policy sees.

Withheld are only the protocol's own fields, and accounts of the reward: a model must not read its score, and will not
have one after training. Check lists each, and naming one in `prompt.fields` shows it.
"""

import copy
import re
from collections.abc import Sequence
from typing import Any

from envs.core.observation import leaves
from envs.core.records import Observation, Reply

PARTS_KEY = re.compile(r"(reward|score)s?_?(parts|breakdown|components|details|signals|info)|rewards|breakdown")
REWARD_KEY = re.compile(r"\w+_reward|reward_\w+")
PROTOCOL_KEYS = ("session_id", "episode_id")
SIDE_KEYS = ("info", "metadata")


def is_account_of_reward(key: str, value: Any) -> bool:
    if PARTS_KEY.fullmatch(key):
        return value is None or isinstance(value, dict)
    return bool(REWARD_KEY.fullmatch(key)) and (value is None or isinstance(value, int | float))


def divide(fields: dict[str, Any]) -> tuple[Observation, dict[str, Any]]:
    """What a policy sees, and what is withheld, by dotted path."""
    shown: Observation = {}
    withheld: dict[str, Any] = {}
    for key, value in fields.items():
        if key in PROTOCOL_KEYS or is_account_of_reward(key, value):
            withheld[key] = value
        elif key == "metadata" and not isinstance(value, str):
            withheld[key] = value  # OpenEnv's place for what is not the observation, often the answer.
        elif key == "info" and isinstance(value, dict):
            inner, hidden = divide(value)
            withheld |= {f"info.{path}": item for path, item in hidden.items()}
            shown |= {"info": inner} if inner else {}
        else:
            shown[key] = value
    return shown, withheld


def stated_at_reset(reset: Reply) -> dict[str, Any]:
    """Fields named like a reward that have a value before anything is earned. They are the task's, as a target is."""
    return {path: value for path, value in reset.withheld.items() if _is_the_tasks(path.rpartition(".")[2], value)}


def _is_the_tasks(key: str, value: Any) -> bool:
    if isinstance(value, dict):
        return key in ("rewards", "breakdown") and any(item for _, item in leaves(value))
    return bool(REWARD_KEY.fullmatch(key) and value)


def restored_paths(reply: Reply, reset: Reply, named: Sequence[str]) -> list[str]:
    """Those of the reply's withheld fields that the policy sees after all."""
    stated = stated_at_reset(reset)
    return [
        path
        for path in reply.withheld
        if path in stated or any(f"{name}.".startswith(f"{path}.") or path.startswith(f"{name}.") for name in named)
    ]


def hidden_values(reply: Reply, reset: Reply, named: Sequence[str]) -> dict[str, Any]:
    """The filled fields of a reply that the policy does not see. Those of `info` and `metadata` are named singly."""
    restored = restored_paths(reply, reset, named)
    hidden: dict[str, Any] = {}
    for path, value in reply.withheld.items():
        if path in restored:
            continue
        if path in SIDE_KEYS and isinstance(value, dict):
            hidden |= {f"{path}.{key}": item for key, item in value.items()}
        else:
            hidden[path] = value
    return {path: value for path, value in hidden.items() if value not in (None, {}, [], "")}


def observed(reply: Reply, reset: Reply, named: Sequence[str]) -> Observation:
    """The observation of a reply, in the episode that `reset` began."""
    paths = restored_paths(reply, reset, named)
    observation = copy.deepcopy(reply.observation) if paths else reply.observation
    for path in paths:
        *parents, name = path.split(".")
        place = observation
        for parent in parents:
            place = place.setdefault(parent, {})
        place[name] = reply.withheld[path]
    return observation


def reward_parts(reply: Reply, reset: Reply) -> dict[str, float]:
    """The reply's parts of the reward, without the task's own constants."""
    constant = {path.rpartition(".")[2] for path in stated_at_reset(reset)}
    return {name: value for name, value in reply.parts.items() if name not in constant}
