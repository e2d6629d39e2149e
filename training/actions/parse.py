"""From a model's reply to an action, or to the reason why it is none."""

import json
import math
from typing import Any

from envs.connect.replies import clean
from envs.records import Decision
from envs.schema.space import ActionSpace


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def parse_reply(text: str, actions: ActionSpace, cut_off: bool = False) -> Decision:
    """Reads the JSON object at the first brace, so a fence or a few words around it do no harm."""
    action: Any = None
    try:
        action = clean(_DECODER.raw_decode(text, text.index("{"))[0])
    except (ValueError, RecursionError):
        error = "The reply was cut off." if cut_off else "The reply holds no JSON object."
        return Decision(completion=text, error=error, cut_off=cut_off)
    return Decision(completion=text, action=action, error=actions.problem(action))
