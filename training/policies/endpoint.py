"""An OpenAI-compatible chat endpoint as a policy."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from envs.connect.address import Address
from envs.connect.environment import Environment
from envs.connect.replies import clean, error_text
from envs.episode import LiveEpisode
from envs.errors import EnvlabError
from envs.observation import lookup
from envs.records import Decision
from training.actions.parse import parse_reply
from training.actions.prompt import Prompter
from training.spec import RunSpec

KEY_VARIABLE = "ENVLAB_API_KEY"
REQUESTS_AT_ONCE = 8
TRIES = 4


class Endpoint:
    """`address` is the API's base, and may end in `#model`; else the endpoint's first model is used."""

    def __init__(self, address: str) -> None:
        base, _, self.model = address.partition("#")
        self.base = base.rstrip("/").removesuffix("/chat/completions")
        if "@" in self.base or "?" in self.base:
            raise EnvlabError(f"An endpoint's address is stored with the run, so give its key in {KEY_VARIABLE}.")
        key = os.environ.get(KEY_VARIABLE)
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        listing = self.request("/models")
        if listing.status_code == 404 and (versioned := self.request("/v1/models")).is_success:
            self.base, listing = f"{self.base}/v1", versioned
        if not self.model:
            self.model = next(iter(lookup(self.read(listing), "data.id") or []), "")
        if not self.model:
            raise EnvlabError(f"{self.base} lists no model. Name one, as in {self.base}#model.")

    def request(self, path: str, body: Any = None) -> httpx.Response:
        for attempt in range(TRIES):
            try:
                response = httpx.request(
                    "POST" if body else "GET",
                    self.base + path,
                    json=body,
                    headers=self.headers,
                    timeout=300 if body else 15,
                    trust_env=not Address(self.base).is_loopback,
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


class EndpointPolicy:
    def __init__(self, address: str, environment: Environment, spec: RunSpec, temperature: float) -> None:
        self.endpoint, self.actions, self.temperature = Endpoint(address), environment.actions, temperature
        self.prompter, self.max_tokens = Prompter(environment, spec.prompt), 4 * spec.actions.max_tokens
        self.constrains = True

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            return list(threads.map(self._decide, episodes))

    def _decide(self, episode: LiveEpisode) -> Decision:
        messages = self.prompter.conversation(episode.history, episode.observation).messages()
        body = {
            "model": self.endpoint.model,
            "messages": messages,
            "temperature": self.temperature,
            "max_tokens": self.max_tokens,
        }
        schema = {"name": "action", "schema": self.actions.schema_at(episode.observation)}
        constrained = self.constrains
        extra = {"response_format": {"type": "json_schema", "json_schema": schema}} if constrained else {}
        response = self.endpoint.request("/chat/completions", body | extra)
        if constrained and response.status_code in (400, 422):
            self.constrains = False  # This endpoint takes no schema, or not this one.
            response = self.endpoint.request("/chat/completions", body)
        choice: Any = next(iter(lookup(self.endpoint.read(response), "choices") or []), {})
        text = str(lookup(choice, "message.content") or "")
        decision = parse_reply(text, self.actions, cut_off=lookup(choice, "finish_reason") == "length")
        decision.prompt = "\n\n".join(f"{message['role']}: {message['content']}" for message in messages)
        return decision
