"""Hand-written HTTP servers: with a session id, or with one global episode."""

import contextlib
import re
import time
from dataclasses import dataclass
from typing import Any

import httpx

from envs.core.errors import Asleep, Dropped, EnvlabError, Full, Garbled, Lost, Rejected, TimedOut, Unreachable
from envs.core.observation import lookup
from envs.core.payloads import error_text
from envs.core.records import Action, Reply
from envs.core.session import Session
from envs.sources.address import Address
from envs.sources.replies import MAX_REPLY_BYTES, SESSION_GONE, parse_json, read_reply, too_large

WAKING_PAGE = re.compile(r"sleep|waking|starting|building|preparing", re.IGNORECASE)
AT_CAPACITY = re.compile(r"capacity|too many|max\w* .{0,20}sessions|no free", re.IGNORECASE)
RESET_BACKOFF_SECONDS = 2.5
DOCUMENT_SECONDS = 10
MAX_QUERY_CHARS = 200
NO_SUCH_ROUTE = (404, 405, 501)


class Server:
    """HTTP to one address. Redirects are not followed, so a token reaches no other host."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.address, self.url, self.timeout = address, address.url, timeout
        self.client = httpx.Client(
            headers=address.headers,
            timeout=timeout,
            trust_env=not address.is_loopback,
            # Servers drop idle connections after about five seconds; a step must not race that.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=2),
        )

    def send(self, method: str, path: str, backoff: float = 0, **request: Any) -> httpx.Response:
        """A 429 means that the request was not acted on, so it alone is sent again."""
        deadline, pause = time.monotonic() + backoff, 0.05
        while True:
            try:
                response = self._request(method, path, **request)
            except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL) as error:
                raise Unreachable(
                    f"Nothing answers at {self.url} ({error}). Check the address, and that the server is running."
                ) from error
            except httpx.TimeoutException as error:
                raise TimedOut(f"{self.url} gave no reply in time. If it is only slow, raise `env.timeout`.") from error
            except httpx.HTTPError as error:
                raise Dropped(f"{self.url} closed the connection ({error}).") from error
            asked = response.headers.get("retry-after", "")
            pause = max(pause * 2, float(asked) if asked.replace(".", "", 1).isdigit() else 0)
            if response.status_code != 429 or time.monotonic() + pause > deadline:
                return response
            time.sleep(pause)

    def _request(self, method: str, path: str, **request: Any) -> httpx.Response:
        with self.client.stream(method, self.url + path, **request) as response:
            body = bytearray()
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise too_large(self.url)
        kept = {
            name: response.headers[name]
            for name in ("content-type", "retry-after", "location")
            if name in response.headers
        }
        return httpx.Response(response.status_code, headers=kept, content=bytes(body), request=response.request)

    def fetch(self, path: str, body: Any = None, **request: Any) -> Any:
        """The JSON at a path, or None if the server has none there. Raises if it has, and fails to give it."""
        method = "GET" if body is None else "POST"
        try:
            response = self.send(method, path, RESET_BACKOFF_SECONDS, json=body, **request)
        except Dropped:
            # After an unhandled error, a server closes the connection that this request may have reused.
            response = self.send(method, path, RESET_BACKOFF_SECONDS, json=body, **request)
        status = response.status_code
        if response.is_success:
            try:
                return parse_json(self.url, response.content)
            except Garbled:
                if "json" in response.headers.get("content-type", ""):
                    raise
                return None
        # A GET is a guess at a route, which may be another one with that name. A POST follows a known API.
        is_absent = status in NO_SUCH_ROUTE or (method == "GET" and status < 500 and status != 429)
        if is_absent:
            return None
        raise Lost(f"{self.url}{path} answers {_reason(response)}.")

    def document(self, path: str, body: Any = None, **request: Any) -> Any:
        """The JSON at a path, or None if it cannot be had. For what envlab can do without."""
        try:
            return self.fetch(path, body, timeout=min(self.timeout, DOCUMENT_SECONDS), **request)
        except Lost:
            return None

    def close(self) -> None:
        self.client.close()


@dataclass(frozen=True)
class Manners:
    """How one server wants its requests."""

    wrapped: bool = True
    session_key: str = "session_id"
    session_in_body: bool = True
    reset_query: tuple[str, ...] = ()
    closes: bool = False
    reset_mirrored: tuple[str, ...] = ()  # sent in both the body and the query, where no API says which is read


class HttpSession(Session):
    def __init__(self, server: Server, manners: Manners) -> None:
        self.server, self.manners = server, manners
        self.id: Any = None

    def reset(self, arguments: dict[str, Any]) -> Reply:
        self._end_episode()
        query = {key: value for key, value in arguments.items() if key in self.manners.reset_query}
        body = {key: value for key, value in arguments.items() if key not in query}
        for key in self.manners.reset_mirrored:
            if isinstance(body.get(key), str | int) and len(str(body[key])) <= MAX_QUERY_CHARS:
                query[key] = body[key]
        response = self.server.send("POST", "/reset", RESET_BACKOFF_SECONDS, json=body, params=query)
        _raise_for_reset(self.server, response)
        payload = parse_json(self.server.url, response.content)
        key = self.manners.session_key
        places = (key, f"info.{key}", f"metadata.{key}", f"observation.{key}")
        self.id = next((found for place in places if (found := lookup(payload, place)) not in (None, [])), None)
        return read_reply(payload)

    def step(self, action: Action) -> Reply:
        body = {"action": action} if self.manners.wrapped else action
        if self.manners.session_in_body:
            body = {**body, **self._identity()["params"]}
        try:
            response = self.server.send("POST", "/step", self.server.timeout, json=body, **self._identity())
        except Unreachable as error:
            raise Lost(str(error)) from error
        if response.is_success:
            payload = parse_json(self.server.url, response.content)
            if isinstance(payload, dict) and set(payload) <= {"error", "detail"} and payload:
                raise (Dropped if SESSION_GONE.search(error_text(payload)) else Rejected)(error_text(payload))
            return read_reply(payload)
        status, reason = response.status_code, _reason(response)
        if status == 410 or SESSION_GONE.search(reason) or (status == 404 and reason.endswith(": Not Found")):
            raise Dropped(f"{self.server.url} no longer knows the episode ({reason}).")
        if status in (401, 403, 408, 429) or status > 500 or _is_page(response):
            raise Lost(f"{self.server.url} failed in mid-episode ({reason}).")
        raise Rejected(reason)

    def state(self) -> dict[str, Any] | None:
        state = self.server.document("/state", **self._identity())
        return state if isinstance(state, dict) else None

    def close(self) -> None:
        self._end_episode()
        self.closed = True

    def _identity(self) -> dict[str, Any]:
        """Servers read the id from the query, a header or the body; the first two do no harm elsewhere."""
        if self.id is None:
            return {"params": {}}
        headers = {"X-Session-Id": str(self.id), "Session-Id": str(self.id)}
        return {"params": {self.manners.session_key: self.id}, "headers": headers}

    def _end_episode(self) -> None:
        if self.id is not None and self.manners.closes:
            with contextlib.suppress(EnvlabError):
                self.server.document("/close", self._identity()["params"], **self._identity())
        self.id = None


def _is_page(response: httpx.Response) -> bool:
    return "html" in response.headers.get("content-type", "") and response.status_code != 500


def _reason(response: httpx.Response) -> str:
    try:
        return f"HTTP {response.status_code}: {error_text(response.json())}"
    except ValueError:
        return f"HTTP {response.status_code}: {response.reason_phrase}"


def _raise_for_reset(server: Server, response: httpx.Response) -> None:
    status, url = response.status_code, server.url
    if response.is_success and not _is_page(response):
        return
    reason = _reason(response)
    if status == 429 or (not _is_page(response) and AT_CAPACITY.search(reason)):
        raise Full(f"{url} takes no more sessions or requests now ({reason}).")
    if status in (502, 503, 504) or (status < 300 and WAKING_PAGE.search(response.text[:20_000])):
        raise Asleep(f"{url} is asleep or still starting ({reason}). Open it in a browser, then try again.")
    private = "If it is a private Space, give it as owner/name, and set HF_TOKEN."
    if status in (401, 403):
        raise Unreachable(f"{url} is private ({reason}). {private}")
    if response.is_redirect:
        raise Unreachable(f"{url} redirects to {response.headers['location']}. Give the address that it moved to.")
    if status in NO_SUCH_ROUTE and (_is_page(response) or reason.lower().endswith(response.reason_phrase.lower())):
        raise Unreachable(f"{url} is not an environment: it has neither /ws nor /reset ({reason}). {private}")
    if _is_page(response):
        raise Unreachable(f"{url} serves a web page, not an environment. Give the address of the server itself.")
    refusal = Rejected(f"The server refused to reset ({reason}).")
    refusal.add_note(response.text)  # The message is clipped, and the whole may list the tasks.
    raise refusal
