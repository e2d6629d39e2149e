"""Reads the many shapes of a reset's or a step's reply into one record."""

import json
import re
from typing import Any

from envs.core.errors import Garbled
from envs.core.observation import leaves
from envs.core.payloads import MAX_LEVELS, clean
from envs.core.records import Reply
from envs.core.visibility import PARTS_KEY, REWARD_KEY, SIDE_KEYS, divide

MAX_REPLY_BYTES = 16 * 2**20
MAX_REWARD = 1e15  # Beyond this, a float no longer holds every whole number.
TOTAL_KEYS = ("value", "score", "total", "reward", "total_reward")
GYM_DONE_KEYS = ("terminated", "truncated")
RUNNING_TOTAL = re.compile(r"total|cumulative|episode|last|prev|max|min|best|so_far")
SESSION_GONE = re.compile(
    r"session.{0,60}(expired|not found|timed out|closed|unknown|does not exist)"
    r"|(unknown|invalid|expired|no such|no active) (session|episode)|call\W+reset|reset\W+first",
    re.IGNORECASE,
)


def read_reply(payload: Any) -> Reply:
    if not isinstance(payload, dict):
        payload = {"observation": payload}
    body = payload.get("observation", payload)
    if not isinstance(body, dict):
        # A bare observation may itself have a text field of that name.
        body = {**payload, "observation": body}
    sides = [side[key] for side in (payload, body) for key in SIDE_KEYS if isinstance(side.get(key), dict)]
    given = payload["reward"] if payload.get("reward") is not None else body.get("reward")
    reward, parts, fault, note = _read_reward(given)
    for place in (payload, body, *sides):
        parts = _parts_in(place) | parts
    is_wrapped = body is payload.get("observation")
    is_stated = "done" in payload or "done" in body or (is_wrapped and "terminated" in payload)
    done_keys = ("done",) if is_stated else GYM_DONE_KEYS
    # Beside `done`, a `truncated` inside the observation speaks of something else, such as clipped output.
    flags = [body.get(key) for key in done_keys]
    if is_wrapped:
        flags += [payload.get(key) for key in ("done", *GYM_DONE_KEYS)]
    observation, withheld = divide({key: value for key, value in body.items() if key not in ("reward", *done_keys)})
    if not observation:
        # MCP environments have no observation fields of their own, and put the task in `metadata`.
        beside = {key: value for side in sides for key, value in side.items()}
        observation, withheld = divide({key: value for key, value in beside.items() if key not in ("reward", "done")})
    else:
        # What stands beside the observation is, by Gym's convention, not for the agent.
        withheld = {key: payload[key] for key in SIDE_KEYS if key in payload and key not in body} | withheld
    done = any(flag in (True, "true", "True") for flag in flags)
    return Reply(observation, reward, done, parts, fault, note, payload, withheld)


def too_large(address: str) -> Garbled:
    return Garbled(f"{address} sent a reply of over {MAX_REPLY_BYTES // 2**20} MB. Make the observation smaller.")


def parse_json(address: str, text: str | bytes) -> Any:
    try:
        return clean(json.loads(text))
    except RecursionError:
        raise Garbled(f"{address} answered with JSON that is nested over {MAX_LEVELS} levels deep.") from None
    except ValueError:
        raise Garbled(f"{address} answered with something that is not JSON: {text[:80]!r}.") from None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _numbers(value: dict[str, Any]) -> dict[str, float]:
    return {path: float(item) for path, item in leaves(value) if _is_number(item) and abs(item) <= MAX_REWARD}


def _parts_in(place: dict[str, Any]) -> dict[str, float]:
    parts: dict[str, float] = {}
    for key, value in place.items():
        if PARTS_KEY.fullmatch(key) and isinstance(value, dict):
            parts |= _numbers(value)
        elif REWARD_KEY.fullmatch(key) and not RUNNING_TOTAL.search(key):
            parts |= _numbers({key: value})
    return parts


def _read_reward(given: Any) -> tuple[float | None, dict[str, float], str | None, str | None]:
    """The reward, its parts, what is wrong with it, and how it was read from an object."""
    parts: dict[str, float] = {}
    note = None
    if isinstance(given, dict):
        total = next((key for key in TOTAL_KEYS if key in given), None)
        rest = {key: value for key, value in given.items() if key != total}
        parts = {path.rpartition(".")[2]: value for path, value in _numbers(rest).items()}
        amounts = [value for _, value in leaves(rest) if _is_number(value) and not isinstance(value, bool)]
        if total:
            given, note = given[total], f"The reward is an object; its `{total}` is used."
        elif amounts:
            given, note = (
                sum(min(max(each, -1e300), 1e300) for each in amounts),
                "The reward is an object with no total; the sum of its parts is used.",
            )
    if given is None:
        return None, parts, None, note
    if not _is_number(given):
        return None, parts, f"The reward {str(given)[:60]!r} is not a number.", note
    if not abs(given) <= MAX_REWARD:
        return None, parts, f"The reward is {str(given)[:30]}.", note
    return float(given), parts, None, note
