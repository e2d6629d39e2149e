"""A client for an OpenAI-compatible chat endpoint, which may be a policy, a teacher, an advisor or a judge.

The `openai` package sends the requests and retries them. It is slow to import, so that waits for the first `Endpoint`.
"""

import json
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from envs.core.errors import EnvlabError
from envs.core.observation import lookup
from envs.core.payloads import clean, error_text
from envs.core.ports import LOOPBACK

if TYPE_CHECKING:
    import openai

KEY_VARIABLE = "ENVLAB_API_KEY"
MAX_CONCURRENT_REQUESTS = 8
MAX_RETRIES = 3
CONNECT_SECONDS = 5
LISTING_SECONDS = 15
REPLY_SECONDS = 300

Message = dict[str, Any]


@dataclass(frozen=True)
class ChatReply:
    """What an endpoint's model wrote. Tool calls are given as JSON text, one a line."""

    text: str
    cut_off: bool  # whether it reached `max_tokens`


class BadResponse(EnvlabError):
    """The endpoint answered with an HTTP error, or with something other than JSON."""

    def __init__(self, base: str, status: int, reason: str) -> None:
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            message = f"The endpoint {base} refuses the key. Set {KEY_VARIABLE}."
        else:
            message = (
                f"{base} does not answer as a chat endpoint (HTTP {status}: {reason}). "
                "Give the API's base, and a model after `#`."
            )
        super().__init__(message)
        self.status = status


class Endpoint:
    """One model behind a chat API. Making it checks that the API can be reached.

    `address` is the API's base, and may end in `#model`. Otherwise the first model that the API lists is used.
    """

    def __init__(self, address: str) -> None:
        base, _, model = address.partition("#")
        self.base = base.rstrip("/").removesuffix("/chat/completions")
        if "@" in self.base or "?" in self.base:
            raise EnvlabError(f"An endpoint's address is stored with the run, so give its key in {KEY_VARIABLE}.")
        self._client = _make_client(self.base)
        weakref.finalize(self, self._client.close)
        self._headers = _request_headers(self._client)
        self._takes_schemas = True

        try:
            listed = self._list_models()
        except BadResponse:
            if not model:
                raise
            listed = []  # Not every API lists its models.
        self.model = model or next(iter(listed), "")
        if not self.model:
            raise EnvlabError(f"{self.base} lists no model. Name one, as in {self.base}#model.")

    def complete(
        self,
        messages: list[Message],
        schema: dict[str, Any] | None,
        temperature: float,
        max_tokens: int,
        tools: list[dict[str, Any]] | None = None,
    ) -> ChatReply:
        """Asks for the next message. It is constrained to `schema`, unless the endpoint takes no schemas."""
        request = {"model": self.model, "messages": messages, "temperature": temperature, "max_tokens": max_tokens}
        if tools:
            request["tools"] = tools
        if schema is None or not self._takes_schemas:
            return self._chat(request)

        response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        try:
            return self._chat(request | {"response_format": response_format})
        except BadResponse as error:
            if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
                raise
        # The schema was at fault only if the same request gets through without it.
        reply = self._chat(request)
        self._takes_schemas = False
        return reply

    def _chat(self, request: dict[str, Any]) -> ChatReply:
        body = self._send(self._client.chat.completions.with_raw_response.create, REPLY_SECONDS, **request)
        choice: Any = next(iter(lookup(body, "choices") or []), {})
        tool_calls = lookup(choice, "message.tool_calls.function")
        content = lookup(choice, "message.content") or ""
        text = "\n".join(map(json.dumps, tool_calls)) if tool_calls else str(content)
        return ChatReply(text, cut_off=lookup(choice, "finish_reason") == "length")

    def _list_models(self) -> list[str]:
        """The ids of the API's models. If they are only listed under `/v1`, that becomes the base."""
        try:
            body = self._send(self._client.models.with_raw_response.list, LISTING_SECONDS)
        except BadResponse as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            versioned_base = f"{self.base}/v1"
            versioned_client = self._client.with_options(base_url=versioned_base)
            body = self._send(versioned_client.models.with_raw_response.list, LISTING_SECONDS)
            self.base = versioned_base
            self._client = versioned_client
        return lookup(body, "data.id") or []

    def _send(self, method: Callable[..., Any], seconds: float, **arguments: Any) -> Any:
        """Calls a method of the client, and returns the response as plain JSON: many servers leave fields out."""
        import openai

        timeout = openai.Timeout(seconds, connect=CONNECT_SECONDS)
        try:
            response = method(**arguments, extra_headers=self._headers, timeout=timeout)
        except openai.APIStatusError as error:
            reason = error_text(_parse_json(error.response.content) or "")
            raise BadResponse(self.base, error.status_code, reason) from error
        except (openai.APIConnectionError, ValueError) as error:
            raise EnvlabError(f"The endpoint {self.base} does not answer ({error.__cause__ or error}).") from error
        body = _parse_json(response.content)
        if body is None:
            raise BadResponse(self.base, response.status_code, "it is not JSON")
        return body


def _parse_json(content: bytes) -> Any:
    """The parsed body of a response, or None if it is not JSON."""
    try:
        return clean(json.loads(content))
    except (ValueError, RecursionError):
        return None


def _make_client(base: str) -> "openai.OpenAI":
    """A client for this address alone. It follows no redirect, and uses no proxy for loopback."""
    import openai

    try:
        is_loopback = urlsplit(base).hostname in LOOPBACK
        http_client = openai.DefaultHttpxClient(trust_env=not is_loopback, follow_redirects=False)
        # The client insists on a key, and would otherwise take OPENAI_API_KEY. `_request_headers` replaces it.
        return openai.OpenAI(base_url=base, api_key="unused", max_retries=MAX_RETRIES, http_client=http_client)
    except Exception as error:  # A malformed address or proxy raises the types of openai's own HTTP library.
        raise EnvlabError(f"The endpoint {base} does not answer ({error}).") from error


def _request_headers(client: "openai.OpenAI") -> dict[str, Any]:
    """The headers of each request, in place of all the client's own.

    The client fills those from OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and the like, which are not meant for this server.
    """
    import openai

    key = os.environ.get(KEY_VARIABLE)
    omitted = {name.lower(): openai.omit for name in client.default_headers}
    return omitted | {
        "accept": "application/json",
        "content-type": "application/json",
        "user-agent": "envlab",
        "authorization": f"Bearer {key}" if key else openai.omit,
    }
