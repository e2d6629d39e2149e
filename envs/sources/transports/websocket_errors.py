"""Turns an error message or a close frame on /ws into a typed error."""

import json
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from envs.core.errors import EnvlabError, Fatal, Full, Lost, Unreachable
from envs.core.payloads import error_text
from envs.sources import openenv_internals
from envs.sources.errors import ResetRefused, SessionEnded, StepRefused
from envs.sources.transports.decoding import too_large
from envs.sources.transports.wording import says_session_is_gone

VALIDATOR_REASON_LOST = (
    "A validator of the action refused it, and OpenEnv lost the reason. "
    "The reason gets through if the validator raises PydanticCustomError in place of ValueError."
)


def message_error(url: str, request_type: str, data: Any) -> EnvlabError:
    """The error for a message of type `error`, which came in answer to a request such as `reset` or `step`."""
    fields = data if isinstance(data, dict) else {}
    code = str(fields.get("code", ""))
    reason = error_text(data)
    body = json.dumps(data)

    if code in (openenv_internals.CAPACITY_REACHED, "429") or "RATE" in code:
        message = f"{url} has no free session ({reason}). Stop what else uses it, or wait."
        if request_type == "reset":
            return Full(message, fields.get(openenv_internals.MAX_SESSIONS_FIELD))
        return Lost(message)
    if code == openenv_internals.FACTORY_ERROR:
        return Unreachable(f"{url} cannot create its environment ({reason}). See the server's log.")
    is_session_error = code == openenv_internals.SESSION_ERROR
    if is_session_error and request_type == "step" and openenv_internals.VALIDATOR_FAILURE_WORDS in reason:
        return Fatal(VALIDATOR_REASON_LOST)
    if is_session_error or says_session_is_gone(reason):
        return SessionEnded(f"{url} ended the session ({reason}).", reason, body)
    if request_type == "reset":
        return ResetRefused.because(reason, body)
    return StepRefused(reason)


def close_error(url: str, request_type: str, closed: ConnectionClosed) -> EnvlabError:
    """The error for a socket that closed before the answer came."""
    we_closed_first = not closed.rcvd_then_sent
    if closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG and we_closed_first:
        return too_large(url)
    if closed.rcvd and closed.rcvd.code == CloseCode.TRY_AGAIN_LATER and request_type == "reset":
        return Full(f"{url} takes no more sessions now.")
    reason = closed.rcvd.reason if closed.rcvd else ""
    return SessionEnded(f"{url} closed the session ({closed}).", reason)
