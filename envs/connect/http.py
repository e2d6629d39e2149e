"""Hand-written HTTP servers: with a session id, or with one global episode."""

import contextlib
import re
import time
from dataclasses import dataclass
from typing import Any

import httpx

from envs.connect.address import Address
from envs.connect.replies import MOST_REPLY_BYTES, SESSION_GONE, error_text, parse_json, read_reply, too_large
from envs.connect.session import Session
from envs.errors import Asleep, Dropped, EnvlabError, Full, Lost, Rejected, TimedOut, Unreachable
from envs.observation import lookup
from envs.records import Action, Reply

WAKING_PAGE = re.compile(r"sleep|waking|starting|building|preparing", re.IGNORECASE)
AT_CAPACITY = re.compile(r"capacity|too many|max\w* .{0,20}sessions|no free", re.IGNORECASE)
RESET_BACKOFF_SECONDS = 2.5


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
                if len(body) > MOST_REPLY_BYTES:
                    raise too_large(self.url)
        kept = {
            name: response.headers[name]
            for name in ("content-type", "retry-after", "location")
            if name in response.headers
        }
        return httpx.Response(response.status_code, headers=kept, content=bytes(body), request=response.request)

    def document(self, path: str, body: Any = None, **request: Any) -> Any:
        """The JSON at a path, or None if the server has none there."""
        try:
            method, timeout = "GET" if body is None else "POST", min(self.timeout, 10)
            response = self.send(method, path, RESET_BACKOFF_SECONDS, json=body, timeout=timeout, **request)
            return parse_json(self.url, response.content) if response.is_success else None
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


class HttpSession(Session):
    def __init__(self, server: Server, manners: Manners) -> None:
        self.server, self.manners = server, manners
        self.id: Any = None

    def reset(self, arguments: dict[str, Any]) -> Reply:
        self._end_episode()
        query = {key: value for key, value in arguments.items() if key in self.manners.reset_query}
        body = {key: value for key, value in arguments.items() if key not in query}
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
    if status in (404, 405, 501) and (_is_page(response) or reason.lower().endswith(response.reason_phrase.lower())):
        raise Unreachable(f"{url} is not an environment: it has neither /ws nor /reset ({reason}). {private}")
    if _is_page(response):
        raise Unreachable(f"{url} serves a web page, not an environment. Give the address of the server itself.")
    raise Rejected(f"The server refused to reset ({reason}).")
