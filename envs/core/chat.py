"""A client for an OpenAI-compatible chat endpoint, which may be a policy, an advisor or a judge."""

import json
import os
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx

from envs.core.errors import EnvlabError
from envs.core.observation import lookup
from envs.core.payloads import clean, error_text
from envs.core.ports import LOOPBACK

KEY_VARIABLE = "ENVLAB_API_KEY"
REQUESTS_AT_ONCE = 8
TRIES = 4


@dataclass(frozen=True)
class Completion:
    text: str
    cut_off: bool


class Endpoint:
    """`address` is the API's base, and may end in `#model`; else the endpoint's first model is used."""

    def __init__(self, address: str) -> None:
        base, _, self.model = address.partition("#")
        self.base = base.rstrip("/").removesuffix("/chat/completions")
        if "@" in self.base or "?" in self.base:
            raise EnvlabError(f"An endpoint's address is stored with the run, so give its key in {KEY_VARIABLE}.")
        key = os.environ.get(KEY_VARIABLE)
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.constrains = True
        listing = self.request("/models")
        if listing.status_code == 404 and (versioned := self.request("/v1/models")).is_success:
            self.base, listing = f"{self.base}/v1", versioned
        if not self.model:
            self.model = next(iter(lookup(self.read(listing), "data.id") or []), "")
        if not self.model:
            raise EnvlabError(f"{self.base} lists no model. Name one, as in {self.base}#model.")

    def complete(
        self,
        messages: list[dict[str, Any]],
        schema: dict[str, Any] | None,
        temperature: float,
        max_tokens: int,
        tools: list[dict[str, Any]] | None = None,
    ) -> Completion:
        """Asks for JSON of the schema, as long as the endpoint takes schemas. Tool calls come back as JSON text."""
        body = {"model": self.model, "messages": messages, "temperature": temperature, "max_tokens": max_tokens}
        body |= {"tools": tools} if tools else {}
        constrained = self.constrains and schema is not None
        shape = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        response = self.request("/chat/completions", body | ({"response_format": shape} if constrained else {}))
        if constrained and response.status_code in (400, 422):
            self.constrains = False
            response = self.request("/chat/completions", body)
        choice: Any = next(iter(lookup(self.read(response), "choices") or []), {})
        calls = "\n".join(map(json.dumps, lookup(choice, "message.tool_calls.function") or []))
        return Completion(
            calls or str(lookup(choice, "message.content") or ""), lookup(choice, "finish_reason") == "length"
        )

    def request(self, path: str, body: Any = None) -> httpx.Response:
        for attempt in range(TRIES):
            try:
                response = httpx.request(
                    "POST" if body else "GET",
                    self.base + path,
                    json=body,
                    headers=self.headers,
                    timeout=300 if body else 15,
                    trust_env=urlsplit(self.base).hostname not in LOOPBACK,
                )
            except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
                raise EnvlabError(f"The endpoint {self.base} does not answer ({error}).") from error
            if response.status_code not in (429, 502, 503, 504) or attempt == TRIES - 1:
                break
            time.sleep(2**attempt / 2)
        return response

    def read(self, response: httpx.Response) -> Any:
        try:
            body = clean(response.json())
        except ValueError:
            body = None
        if response.is_success and body is not None:
            return body
        if response.status_code in (401, 403):
            raise EnvlabError(f"The endpoint {self.base} refuses the key. Set {KEY_VARIABLE}.")
        raise EnvlabError(
            f"{self.base} does not answer as a chat endpoint (HTTP {response.status_code}: {error_text(body or '')}). "
            "Give the API's base, and a model after `#`."
        )
