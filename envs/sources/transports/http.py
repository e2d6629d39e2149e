"""A session on a hand-written HTTP server, which has either session ids or one global episode."""

import contextlib
from dataclasses import dataclass
from typing import Any

from envs.core.errors import EnvlabError, Lost, Unreachable
from envs.core.observation import lookup
from envs.core.records import Action, Reply
from envs.core.session import Session
from envs.sources.replies import read_reply
from envs.sources.transports.decoding import parse_json
from envs.sources.transports.http_client import HttpClient
from envs.sources.transports.http_errors import reset_error, step_error, step_error_in_body

MAX_QUERY_CHARS = 200


@dataclass(frozen=True)
class HttpConventions:
    """The form in which one server wants its requests."""

    wraps_action: bool  # whether a step's body is `{"action": ...}`, and not the bare action
    session_key: str  # the name of the session's id, in the reset's reply and in later requests
    session_in_body: bool  # whether a step's body carries the id too
    has_close_route: bool
    reset_in_query: tuple[str, ...]  # reset arguments that go in the query, and not in the body
    reset_in_both: tuple[str, ...]  # those that go in both, since no API says which is read


class HttpSession(Session):
    def __init__(self, client: HttpClient, conventions: HttpConventions) -> None:
        self.client = client
        self.conventions = conventions
        self.id: Any = None  # stays None on a server with one global episode

    def reset(self, arguments: dict[str, Any]) -> Reply:
        self._end_episode()
        query = {key: value for key, value in arguments.items() if key in self.conventions.reset_in_query}
        body = {key: value for key, value in arguments.items() if key not in query}
        for key in self.conventions.reset_in_both:
            value = body.get(key)
            if isinstance(value, str | int) and len(str(value)) <= MAX_QUERY_CHARS:
                query[key] = value

        response = self.client.send("POST", "/reset", json=body, params=query)
        if error := reset_error(self.client.url, response):
            raise error
        payload = parse_json(self.client.url, response.content)
        self.id = self._find_id(payload)
        return read_reply(payload)

    def step(self, action: Action) -> Reply:
        body = {"action": action} if self.conventions.wraps_action else action
        if self.conventions.session_in_body:
            body = body | self._id_field()
        try:
            response = self.client.send("POST", "/step", backoff=self.client.timeout, json=body, **self._id_options())
        except Unreachable as unreachable:
            raise Lost(str(unreachable)) from unreachable
        if not response.is_success:
            raise step_error(self.client.url, response)
        payload = parse_json(self.client.url, response.content)
        if error := step_error_in_body(payload):
            raise error
        return read_reply(payload)

    def state(self) -> dict[str, Any] | None:
        state = self.client.fetch_optional("/state", **self._id_options())
        return state if isinstance(state, dict) else None

    def close(self) -> None:
        self._end_episode()
        self.closed = True

    def _find_id(self, payload: Any) -> Any:
        key = self.conventions.session_key
        for path in (key, f"info.{key}", f"metadata.{key}", f"observation.{key}"):
            found = lookup(payload, path)
            if found not in (None, []):
                return found
        return None

    def _id_field(self) -> dict[str, Any]:
        return {} if self.id is None else {self.conventions.session_key: self.id}

    def _id_options(self) -> dict[str, Any]:
        """httpx's options that put the id in the query and the headers, where it harms no server that ignores it."""
        headers = {} if self.id is None else {"X-Session-Id": str(self.id), "Session-Id": str(self.id)}
        return {"params": self._id_field(), "headers": headers}

    def _end_episode(self) -> None:
        if self.id is not None and self.conventions.has_close_route:
            with contextlib.suppress(EnvlabError):
                self.client.fetch_optional("/close", self._id_field(), **self._id_options())
        self.id = None
