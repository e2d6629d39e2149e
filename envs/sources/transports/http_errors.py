"""Turns an HTTP server's answer to a reset or a step into a typed error."""

from http import HTTPStatus
from typing import Any

import httpx

from envs.core.errors import Asleep, EnvlabError, Full, Lost, Unreachable
from envs.core.payloads import error_text
from envs.sources.errors import ResetRefused, SessionEnded, StepRefused
from envs.sources.transports.wording import says_it_is_full, says_it_is_waking, says_session_is_gone

NO_SUCH_ROUTE = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)
NO_ACCESS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
GATEWAY_ERRORS = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)
NOT_THE_ACTIONS_FAULT = (*NO_ACCESS, HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
PRIVATE_SPACE_ADVICE = "If it is a private Space, give it as owner/name, and set HF_TOKEN."


def failure_reason(response: httpx.Response) -> str:
    """The status and the server's explanation, as in "HTTP 404: Unknown session"."""
    return f"HTTP {response.status_code}: {_detail(response)}"


def reset_error(url: str, response: httpx.Response) -> EnvlabError | None:
    """What is wrong with the answer to a reset, if anything."""
    is_page = _is_web_page(response)
    if response.is_success and not is_page:
        return None
    status = response.status_code
    detail = _detail(response)
    reason = failure_reason(response)
    if status == HTTPStatus.TOO_MANY_REQUESTS or (not is_page and says_it_is_full(detail)):
        return Full(f"{url} takes no more sessions or requests now ({reason}).")
    if status in GATEWAY_ERRORS or (response.is_success and says_it_is_waking(response.text)):
        return Asleep(f"{url} is asleep or still starting ({reason}). Open it in a browser, then try again.")
    if status in NO_ACCESS:
        return Unreachable(f"{url} is private ({reason}). {PRIVATE_SPACE_ADVICE}")
    if response.is_redirect:
        return Unreachable(f"{url} redirects to {response.headers['location']}. Give the address that it moved to.")
    # A 404 with words of its own, such as "Unknown task", comes from a route that exists.
    is_stock_answer = is_page or detail.lower().endswith(response.reason_phrase.lower())
    if status in NO_SUCH_ROUTE and is_stock_answer:
        return Unreachable(
            f"{url} is not an environment: it has neither /ws nor /reset ({reason}). {PRIVATE_SPACE_ADVICE}"
        )
    if is_page:
        return Unreachable(f"{url} serves a web page, not an environment. Give the address of the server itself.")
    return ResetRefused.because(reason, response.text)


def step_error(url: str, response: httpx.Response) -> EnvlabError:
    """The error for a step that was answered with a failing status."""
    status = response.status_code
    detail = _detail(response)
    reason = failure_reason(response)
    is_stock_not_found = status == HTTPStatus.NOT_FOUND and detail.rpartition(": ")[2] == "Not Found"
    if status == HTTPStatus.GONE or is_stock_not_found or says_session_is_gone(detail):
        return SessionEnded(f"{url} no longer knows the episode ({reason}).", reason)
    # A plain 500 counts as a refusal, since many servers crash on an invalid action.
    if status in NOT_THE_ACTIONS_FAULT or status > HTTPStatus.INTERNAL_SERVER_ERROR or _is_web_page(response):
        return Lost(f"{url} failed in mid-episode ({reason}).")
    return StepRefused(reason)


def step_error_in_body(payload: Any) -> EnvlabError | None:
    """The error for a step that was answered with 200, but with nothing except an error in the body."""
    if not isinstance(payload, dict) or not payload or not set(payload) <= {"error", "detail"}:
        return None
    reason = error_text(payload)
    if says_session_is_gone(reason):
        return SessionEnded(reason, reason)
    return StepRefused(reason)


def _detail(response: httpx.Response) -> str:
    try:
        return error_text(response.json())
    except ValueError:
        return response.reason_phrase


def _is_web_page(response: httpx.Response) -> bool:
    """A 500 in HTML is not counted: that is how some frameworks report a crash in the environment's code."""
    is_html = "html" in response.headers.get("content-type", "")
    return is_html and response.status_code != HTTPStatus.INTERNAL_SERVER_ERROR
