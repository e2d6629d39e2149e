"""HTTP to a chat API. The `openai` package sends the requests, and retries them as `Retry-After` asks.

It is slow to import, so that waits for the first `Api`.
"""

import json
import logging
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from envs.core.chat.failures import KEY_VARIABLE, BadResponse, Cause, Failure
from envs.core.errors import EndpointError
from envs.core.payloads import clean
from envs.core.ports import LOOPBACK
from envs.core.retry import retry

if TYPE_CHECKING:
    import openai

MAX_RETRIES = 8  # Without `Retry-After`, the pauses add up to about 35 seconds.
MAX_LISTING_RETRIES = 2  # A mistyped address should be reported soon.
CONNECT_SECONDS = 5
LISTING_SECONDS = 15
REPLY_SECONDS = 600
READY_SECONDS = 120

logger = logging.getLogger(__name__)


class NoReply(EndpointError):
    """The server took the request, and did not answer in time."""


class NotReady(EndpointError):
    """The server is loading its model, or has no room for the request now."""


class Api:
    """The two routes of a chat API that envlab calls. Bodies are plain JSON, since many servers leave fields out."""

    def __init__(self, base: str) -> None:
        self.base = base
        self._client = _make_client(base)
        weakref.finalize(self, self._client.close)
        self._headers = _request_headers(self._client)
        self._queue = threading.Lock()
        self._is_serial = False

    def models(self) -> list[dict[str, Any]]:
        """The API's models, each with its `id`. If the API is only found under `/v1`, that becomes the base."""
        try:
            return self._models(self.base)
        except BadResponse as error:
            if error.failure.status != HTTPStatus.NOT_FOUND:
                raise
        versioned_base = f"{self.base}/v1"
        try:
            listed = self._models(versioned_base)
        except BadResponse as error:
            if error.cause is Cause.KEY:
                self._move_to(versioned_base)
            raise
        self._move_to(versioned_base)
        return listed

    def chat(self, request: dict[str, Any]) -> Any:
        create = self._client.chat.completions.with_raw_response.create
        try:
            return self._send(create, REPLY_SECONDS, request)
        except NoReply:
            return self._send(create, REPLY_SECONDS, request)

    def _move_to(self, base: str) -> None:
        self.base = base
        self._client = self._client.with_options(base_url=base)

    def _models(self, base: str) -> list[dict[str, Any]]:
        client = self._client.with_options(base_url=base, max_retries=min(MAX_RETRIES, MAX_LISTING_RETRIES))
        body = self._send(client.models.with_raw_response.list, LISTING_SECONDS, {})
        listed = body.get("data") if isinstance(body, dict) else body
        if not isinstance(listed, list):
            return []
        return [model for model in listed if isinstance(model, dict) and isinstance(model.get("id"), str)]

    def _send(self, method: Callable[..., Any], seconds: float, arguments: dict[str, Any]) -> Any:
        """Sends a request, and waits out a server that is loading or crowded."""

        def attempt() -> Any:
            try:
                return self._send_once(method, seconds, arguments)
            except BadResponse as error:
                if error.cause is Cause.CROWDED and not self._is_serial:
                    self._is_serial = True
                    logger.warning(f"Parallel requests overfill the context of {self.base}, so they go one at a time.")
                if error.cause in (Cause.LOADING, Cause.CROWDED):
                    raise NotReady(str(error)) from error
                raise

        try:
            return attempt()
        except NotReady:  # The clock starts now, since that attempt may have waited long in the server's queue.
            return retry(attempt, on=NotReady, seconds=READY_SECONDS)

    def _send_once(self, method: Callable[..., Any], seconds: float, arguments: dict[str, Any]) -> Any:
        import openai

        timeout = openai.Timeout(seconds, connect=CONNECT_SECONDS)
        turn: AbstractContextManager[Any] = self._queue if self._is_serial else nullcontext()
        try:
            with turn:
                response = method(**arguments, extra_headers=self._headers, timeout=timeout)
        except openai.APIStatusError as error:
            raise BadResponse(self.base, _failure(error.response)) from error
        except (openai.APIConnectionError, ValueError) as error:
            raise EndpointError(f"The endpoint {self.base} does not answer ({error.__cause__ or error}).") from error
        body = _parse_json(response.content)
        if body is None:
            raise BadResponse(self.base, Failure(response.status_code, "it is not JSON"))
        return body


def _parse_json(content: bytes) -> Any:
    """The parsed body of a response, or None if it is not JSON."""
    try:
        return clean(json.loads(content.decode("utf-8-sig", errors="replace")))
    except (ValueError, RecursionError):
        return None


def _failure(response: Any) -> Failure:
    content = response.read()
    is_plain_text = response.headers.get("content-type", "").startswith("text/plain")
    return Failure.read(response.status_code, _parse_json(content) or (response.text if is_plain_text else None))


def _make_client(base: str) -> "openai.OpenAI":
    """A client for this address alone. It follows no redirect, and uses no proxy for loopback."""
    import httpx2
    import openai

    class HttpClient(openai.DefaultHttpxClient):
        """Spares `openai` the retries that cannot help: it goes by the status alone, and would repeat a long wait."""

        def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
            try:
                response = super().send(request, **options)
            except httpx2.ReadTimeout as error:
                seconds = request.extensions["timeout"]["read"]
                raise NoReply(f"The endpoint {base} gave no reply in {seconds:g} seconds.") from error
            if response.is_error and _failure(response).cause is not Cause.TEMPORARY:
                response.headers["x-should-retry"] = "false"
            return response

    try:
        is_loopback = urlsplit(base).hostname in LOOPBACK
        http_client = HttpClient(trust_env=not is_loopback, follow_redirects=False)
        # The client insists on a key, and would otherwise take OPENAI_API_KEY. `_request_headers` replaces it.
        return openai.OpenAI(base_url=base, api_key="unused", max_retries=MAX_RETRIES, http_client=http_client)
    except Exception as error:  # A malformed address or proxy raises errors with no common base class.
        raise EndpointError(f"The endpoint {base} does not answer ({error}).") from error


def _request_headers(client: "openai.OpenAI") -> dict[str, Any]:
    """The headers of each request, in place of all the client's own.

    The client fills those from OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and the like, which are not meant for this server.
    """
    import openai

    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):  # The HTTP library's own error would quote it.
        raise EndpointError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
    omitted = {name.lower(): openai.omit for name in client.default_headers}
    return omitted | {
        "accept": "application/json",
        "content-type": "application/json",
        "user-agent": "envlab",
        "authorization": f"Bearer {key}" if key else openai.omit,
    }
