"""Middleware that refuses the requests to Gradio that the dashboard's page never makes."""

import json
import re
from http import HTTPStatus
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

GRADIO_API = "/gradio_api/"
# What the page needs of Gradio's API. The rest would serve files, fetch addresses or take uploads.
ALLOWED_ENDPOINTS = re.compile(
    r"(queue/(join|data|status)|heartbeat/[^/]+|run/predict|cancel|reset|info|startup-events|app_id)/?"
)
PAGE_ROUTES = ("/envlab/views", "/envlab/act")
MAX_EVENT_MEGABYTES = 2


class Refused(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.response = JSONResponse({"error": reason}, status)


class Guard:
    """Refuses Gradio's unused routes, posts from other sites, and events that are too large or name a file."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                receive = await _admit(Request(scope, receive))
            except Refused as refused:
                await refused.response(scope, receive, send)
                return
        await self.app(scope, receive, send)


async def _admit(request: Request) -> Receive:
    """Raises `Refused`, or returns the channel from which the app can read the request."""
    _, prefix, endpoint = request.scope["path"].partition(GRADIO_API)
    is_api = bool(prefix)
    if is_api and not ALLOWED_ENDPOINTS.fullmatch(endpoint):
        raise Refused(HTTPStatus.FORBIDDEN, "envlab does not use this route.")
    if request.method != "POST":
        return request.receive
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise Refused(HTTPStatus.FORBIDDEN, "Another site cannot act on this dashboard.")
    if not is_api and not request.scope["path"].endswith(PAGE_ROUTES):
        return request.receive
    body = await _read_event(request)
    if is_api:
        _require_no_file(body)
    return _replaying(body, request.receive)


async def _read_event(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_EVENT_MEGABYTES * 2**20:
            raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A request may have {MAX_EVENT_MEGABYTES} MB.")
    return body


def _require_no_file(body: bytes) -> None:
    """Gradio would fetch a file that an input names, before any handler could refuse it."""
    try:
        names_a_file = _names_a_file(json.loads(body or b"{}"))
    except (ValueError, RecursionError):
        raise Refused(HTTPStatus.BAD_REQUEST, "The request is not JSON.") from None
    if names_a_file:
        raise Refused(HTTPStatus.FORBIDDEN, "envlab takes no file in an event.")


def _names_a_file(value: Any) -> bool:
    if isinstance(value, dict):
        return "path" in value or any(_names_a_file(item) for item in value.values())
    if isinstance(value, list):
        return any(_names_a_file(item) for item in value)
    return False


def _replaying(body: bytes, receive: Receive) -> Receive:
    """A channel that first gives the body that the guard has already read."""
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        if unread:
            return unread.pop()
        return await receive()

    return replay
