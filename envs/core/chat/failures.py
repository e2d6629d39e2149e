"""Reads the cause out of an endpoint's error. OpenAI, vLLM and llama.cpp each word and shape theirs differently."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from http import HTTPStatus
from typing import Any

from envs.core.errors import EndpointError
from envs.core.payloads import error_text
from envs.core.secrets import redact

KEY_VARIABLE = "ENVLAB_API_KEY"
# OpenAI sends these with status 429, like a rate limit, but no wait ends them.
NO_CREDIT = re.compile(r"insufficient_quota|billing_not_active|credit_balance_exhausted|spend_limit_exceeded")
FILTERED = re.compile(r"content_filter|content_policy_violation|invalid_prompt")
TOO_LONG = re.compile(
    r"context[ _](length|size|window)|context (is )?too long|(prompt|input) is too long"
    r"|maximum model length|max_model_len|tokens'? is too large",
    re.IGNORECASE,
)
UNPARSED_REPLY = re.compile(r"Failed to parse input at pos \d+: (.*)", re.DOTALL)


class Cause(Enum):
    KEY = auto()
    NO_CREDIT = auto()
    LOADING = auto()  # llama.cpp opens its port before it has read the model
    CROWDED = auto()  # llama.cpp's parallel requests share one context, and have filled it together
    TOO_LONG = auto()  # the prompt, with the limit on the reply, is more than the model takes
    SPENT = auto()  # OpenAI's model reached the limit while it reasoned
    UNPARSED = auto()  # llama.cpp cannot split what its model wrote into text and tool calls
    FILTERED = auto()
    NO_MODEL = auto()
    NOT_CHAT = auto()
    BAD_REQUEST = auto()
    TEMPORARY = auto()


class ContextFull(EndpointError):
    """This request's prompt is longer than the model's context. Shorter ones are not affected."""


@dataclass(frozen=True)
class Failure:
    """An endpoint's answer that is no reply."""

    status: int
    reason: str
    parameter: str = ""  # the field of the request that is at fault, if the server says
    codes: str = ""  # the error's `code` and `type`
    unparsed: str | None = None  # what the model wrote, if the server could not parse it

    @classmethod
    def read(cls, status: int, body: Any) -> "Failure":
        error = body.get("error", body) if isinstance(body, dict) else None
        fields = error if isinstance(error, dict) else {}
        unparsed = UNPARSED_REPLY.match(str(fields.get("message")))
        return cls(
            status,
            reason=" ".join(redact(error_text(body or "no reason is given")).split()),
            parameter=str(fields.get("param") or ""),
            codes=f"{fields.get('code')} {fields.get('type')}",
            unparsed=unparsed[1] if unparsed else None,
        )

    @property
    def cause(self) -> Cause:
        if self.unparsed is not None:
            return Cause.UNPARSED
        if self.status == HTTPStatus.PAYMENT_REQUIRED or NO_CREDIT.search(self.codes):
            return Cause.NO_CREDIT
        if self.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return Cause.KEY
        if self.status == HTTPStatus.SERVICE_UNAVAILABLE and "loading" in self.reason.lower():
            return Cause.LOADING
        if self.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return Cause.CROWDED if self.reason.startswith("Context size has been exceeded") else Cause.TEMPORARY
        if self.status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS):
            return Cause.TEMPORARY
        if self.status == HTTPStatus.NOT_FOUND and "model" in self.reason.lower():
            return Cause.NO_MODEL
        if self.status < HTTPStatus.BAD_REQUEST or self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            return Cause.NOT_CHAT
        if TOO_LONG.search(f"{self.codes} {self.reason}") and not self._is_about_a_schema:
            return Cause.TOO_LONG
        if "output limit was reached" in self.reason:
            return Cause.SPENT
        return Cause.FILTERED if FILTERED.search(self.codes) else Cause.BAD_REQUEST

    @property
    def _is_about_a_schema(self) -> bool:
        return "schema" in self.reason.lower()

    def names(self, parameter: str) -> bool:
        """Whether the server blames this field of the request. One of the same name in a schema does not count."""
        if self.parameter:
            return parameter in self.parameter
        return parameter in self.reason and not self._is_about_a_schema

    def sentence(self, base: str) -> str:
        """What happened, and what to do."""
        said = f"(HTTP {self.status}: {self.reason})"
        match self.cause:
            case Cause.KEY if self.status == HTTPStatus.UNAUTHORIZED:  # OpenAI's reason quotes part of the key.
                return f"The endpoint {base} refuses the key. Set {KEY_VARIABLE}."
            case Cause.KEY:
                return f"The endpoint {base} denies access {said}. Set {KEY_VARIABLE} to a key that has it."
            case Cause.NO_CREDIT:
                return f"The account at {base} is out of credit {said}. Add some, or raise its limit."
            case Cause.LOADING:
                return f"The endpoint {base} is still loading its model. Try again when it is ready."
            case Cause.TOO_LONG | Cause.CROWDED:
                return f"The prompt is too long for the endpoint {base} {said}. Give its server a longer context."
            case Cause.NO_MODEL:
                return f"The endpoint {base} has no such model {said}. Name another after `#`."
            case Cause.NOT_CHAT:
                return f"{base} does not answer as a chat endpoint {said}. Give the API's base, and a model after `#`."
            case Cause.TEMPORARY if self.status == HTTPStatus.TOO_MANY_REQUESTS:
                return f"The endpoint {base} stays over its rate limit {said}. Try again later."
            case Cause.TEMPORARY:
                return f"The endpoint {base} keeps failing {said}. See its log, or try again later."
        return f"The endpoint {base} refuses the request {said}."


class BadResponse(EndpointError):
    """The endpoint answered with an HTTP error, or with something other than JSON."""

    def __init__(self, base: str, failure: Failure) -> None:
        super().__init__(failure.sentence(base))
        self.failure = failure
        self.cause = failure.cause
