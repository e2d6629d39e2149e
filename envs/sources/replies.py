"""Reads the many shapes of a reset's or a step's reply into one `Reply`.

A payload is either wrapped, as in `{"observation": {...}, "reward": 1, "done": false}`, or bare, with the reward and
`done` among the observation's own fields. The *body* is the object that holds those fields. *Side objects*, such as
`info` and `metadata`, may stand in the payload or in the body.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from envs.core.observation import leaves
from envs.core.records import Reply
from envs.core.visibility import PARTS_KEY, REWARD_KEY, SIDE_KEYS, divide

MAX_REWARD = 1e15  # Beyond this, a float no longer holds every whole number.
MAX_SUMMAND = 1e300  # A larger integer would overflow when it is added to a float.
TOTAL_KEYS = ("value", "score", "total", "reward", "total_reward")
GYM_DONE_KEYS = ("terminated", "truncated")
# A field such as `total_reward` or `last_reward` is not a part of this turn's reward.
RUNNING_TOTAL = re.compile(r"total|cumulative|episode|last|prev|max|min|best|so_far")


@dataclass(frozen=True)
class _Reward:
    value: float | None = None
    fault: str | None = None  # why what was given cannot be used
    parts: dict[str, float] = field(default_factory=dict)
    note: str | None = None  # how the value was read from an object


def read_reply(payload: Any) -> Reply:
    """Separates a payload into what the policy sees, what is withheld from it, the reward and `done`."""
    if not isinstance(payload, dict):
        payload = {"observation": payload}
    body = payload.get("observation", payload)
    if not isinstance(body, dict):
        # A bare observation may itself have a text field of that name.
        body = {**payload, "observation": body}
    is_wrapped = body is payload.get("observation")
    side_objects = [owner[key] for owner in (payload, body) for key in SIDE_KEYS if isinstance(owner.get(key), dict)]

    given_reward = payload.get("reward")
    if given_reward is None:
        given_reward = body.get("reward")
    reward = _read_reward(given_reward)
    parts = reward.parts
    for owner in (payload, body, *side_objects):
        parts = _parts_in(owner) | parts

    # Beside `done`, a `truncated` inside the observation speaks of something else, such as clipped output.
    states_done = "done" in payload or "done" in body or (is_wrapped and "terminated" in payload)
    done_keys = ("done",) if states_done else GYM_DONE_KEYS
    done_flags = [body.get(key) for key in done_keys]
    if is_wrapped:
        done_flags += [payload.get(key) for key in ("done", *GYM_DONE_KEYS)]

    observation, withheld = divide(_without(body, "reward", *done_keys))
    if observation:
        # What stands beside the observation is, by Gym's convention, not for the agent.
        beside = {key: payload[key] for key in SIDE_KEYS if key in payload and key not in body}
        withheld = beside | withheld
    else:
        # MCP environments have no observation fields of their own, and put the task in `metadata`.
        side_fields = {key: value for side in side_objects for key, value in side.items()}
        observation, withheld = divide(_without(side_fields, "reward", "done"))

    return Reply(
        observation=observation,
        reward=reward.value,
        done=any(flag in (True, "true", "True") for flag in done_flags),
        parts=parts,
        reward_fault=reward.fault,
        reward_note=reward.note,
        raw=payload,
        withheld=withheld,
    )


def _read_reward(given: Any) -> _Reward:
    """Reads a number, or an object. An object's value is its total, or else the sum of its parts."""
    if not isinstance(given, dict):
        return _read_number(given)
    total_key = next((key for key in TOTAL_KEYS if key in given), None)
    rest = {key: value for key, value in given.items() if key != total_key}
    parts = {path.rpartition(".")[2]: value for path, value in _numbers_by_path(rest).items()}
    if total_key:
        note = f"The reward is an object; its `{total_key}` is used."
        return replace(_read_number(given[total_key]), parts=parts, note=note)

    amounts = [value for _, value in leaves(rest) if _is_number(value) and not isinstance(value, bool)]
    if not amounts:
        return replace(_read_number(given), parts=parts)
    total = sum(min(max(amount, -MAX_SUMMAND), MAX_SUMMAND) for amount in amounts)
    note = "The reward is an object with no total; the sum of its parts is used."
    return replace(_read_number(total), parts=parts, note=note)


def _read_number(given: Any) -> _Reward:
    if given is None:
        return _Reward()
    if not _is_number(given):
        return _Reward(fault=f"The reward {str(given)[:60]!r} is not a number.")
    if abs(given) <= MAX_REWARD:  # false for NaN too
        return _Reward(float(given))
    return _Reward(fault=f"The reward is {str(given)[:30]}.")


def _parts_in(fields: dict[str, Any]) -> dict[str, float]:
    """The reward parts among an object's fields: an object of parts, or fields that are named as rewards."""
    parts: dict[str, float] = {}
    for key, value in fields.items():
        if PARTS_KEY.fullmatch(key) and isinstance(value, dict):
            parts |= _numbers_by_path(value)
        elif REWARD_KEY.fullmatch(key) and not RUNNING_TOTAL.search(key):
            parts |= _numbers_by_path({key: value})
    return parts


def _numbers_by_path(fields: dict[str, Any]) -> dict[str, float]:
    return {path: float(value) for path, value in leaves(fields) if _is_number(value) and abs(value) <= MAX_REWARD}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _without(fields: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}
