"""Which fields of a reply a policy sees.

Only two kinds are withheld: the protocol's own fields, and those that report the reward. A model must not read its
score, and will not have one after training. Check lists each withheld field.

A withheld field is shown after all if the user names it in `prompt.fields`, or if it has a value at the reset. Nothing
has been earned by then, so a field such as `target_reward` is part of the task.
"""

import copy
import re
from collections.abc import Sequence
from typing import Any

from envs.core.observation import leaves
from envs.core.records import Observation, Reply

# Names of an object that holds the reward's parts, and of a number that is one part.
PARTS_KEY = re.compile(r"(reward|score)s?_?(parts|breakdown|components|details|signals|info)|rewards|breakdown")
REWARD_KEY = re.compile(r"\w+_reward|reward_\w+")
SUCCESS_KEY = re.compile(r"(is_|task_|episode_)?(success|successful|succeeded|solved|correct|won)|goal_reached")
PROTOCOL_KEYS = ("session_id", "episode_id")
SIDE_KEYS = ("info", "metadata")  # where servers put extras beside the observation


def _reports_reward(key: str, value: Any) -> bool:
    if PARTS_KEY.fullmatch(key):
        return value is None or isinstance(value, dict)
    return bool(REWARD_KEY.fullmatch(key)) and (value is None or isinstance(value, int | float))


def divide(fields: dict[str, Any]) -> tuple[Observation, dict[str, Any]]:
    """Splits a reply's fields into the observation, and the withheld values by dotted path."""
    shown: Observation = {}
    withheld: dict[str, Any] = {}
    for key, value in fields.items():
        if key in PROTOCOL_KEYS or _reports_reward(key, value):
            withheld[key] = value
        elif key == "metadata" and not isinstance(value, str):
            withheld[key] = value  # OpenEnv's place for what is not the observation, often the answer.
        elif key == "info" and isinstance(value, dict):
            inner, hidden = divide(value)
            withheld |= {f"info.{path}": item for path, item in hidden.items()}
            if inner:
                shown["info"] = inner
        else:
            shown[key] = value
    return shown, withheld


def _task_constants(reset: Reply) -> list[str]:
    """The paths of fields that are named like a reward, but have a value at the reset."""
    return [path for path, value in reset.withheld.items() if _is_task_constant(path.rpartition(".")[2], value)]


def _is_task_constant(key: str, value: Any) -> bool:
    if isinstance(value, dict):
        return key in ("rewards", "breakdown") and any(item for _, item in leaves(value))
    return bool(REWARD_KEY.fullmatch(key) and value)


def _restored_paths(reply: Reply, reset: Reply, named: Sequence[str]) -> list[str]:
    """Those of the reply's withheld fields that the policy sees after all."""
    constants = _task_constants(reset)
    return [path for path in reply.withheld if path in constants or any(_overlap(path, name) for name in named)]


def _overlap(path: str, other: str) -> bool:
    """Whether two dotted paths are equal, or one lies inside the other."""
    return path == other or path.startswith(f"{other}.") or other.startswith(f"{path}.")


def hidden_values(reply: Reply, reset: Reply, named: Sequence[str]) -> dict[str, Any]:
    """The filled fields of a reply that the policy does not see. Those of `info` and `metadata` are named singly."""
    restored = _restored_paths(reply, reset, named)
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
    """What the policy sees of a reply. `reset` began its episode, and `named` are the paths that the user asked for."""
    paths = _restored_paths(reply, reset, named)
    if not paths:
        return reply.observation
    observation = copy.deepcopy(reply.observation)
    for path in paths:
        *parents, name = path.split(".")
        container = observation
        for parent in parents:
            container = container.setdefault(parent, {})
        container[name] = reply.withheld[path]
    return observation


def reward_parts(reply: Reply, reset: Reply) -> dict[str, float]:
    """The reply's parts of the reward, without the task's own constants."""
    constant = {path.rpartition(".")[2] for path in _task_constants(reset)}
    return {name: value for name, value in reply.parts.items() if name not in constant}


def success_flag(reply: Reply) -> bool | None:
    """Whether the reply says that the task was done, in a field of its own or of a side object such as `info`."""
    fields = reply.withheld | (reply.unrendered or reply.observation)
    owners = [fields, *(side for key in SIDE_KEYS if isinstance(side := fields.get(key), dict))]
    flags = [
        flag for owner in owners for key, flag in owner.items() if type(flag) is bool and SUCCESS_KEY.fullmatch(key)
    ]
    return all(flags) if flags else None
