"""HTTP requests to one server, with limits on size and time, and a back-off on 429."""

import time
from http import HTTPStatus
from typing import Any

import httpx

from envs.core.errors import Dropped, Garbled, Lost, TimedOut, Unreachable
from envs.core.retry import retry
from envs.sources.transports.address import Address
from envs.sources.transports.decoding import MAX_REPLY_BYTES, parse_json, too_large
from envs.sources.transports.http_errors import NO_SUCH_ROUTE, failure_reason
from envs.sources.transports.retries import retry_dropped

BACKOFF_SECONDS = 2.5
MAX_OPTIONAL_SECONDS = 10
MAX_IDLE_CONNECTIONS = 64
# Servers drop an idle connection after about five seconds, and a step must not race that.
KEEPALIVE_SECONDS = 2
KEPT_HEADERS = ("content-type", "retry-after", "location")


class _RateLimited(Exception):
    """A 429, raised so that `retry` sends the request again."""

    def __init__(self, response: httpx.Response) -> None:
        self.response = response

    @property
    def retry_after(self) -> float:
        """The seconds that the server asks for, or 0."""
        header = self.response.headers.get("retry-after", "")
        return float(header) if header.replace(".", "", 1).isdigit() else 0.0


class HttpClient:
    """HTTP to one address. Redirects are not followed, so a token reaches no other host."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self.url = address.url
        self.timeout = timeout
        self.optional_timeout = min(timeout, MAX_OPTIONAL_SECONDS)  # for what envlab can do without
        limits = httpx.Limits(
            max_connections=None,
            max_keepalive_connections=MAX_IDLE_CONNECTIONS,
            keepalive_expiry=KEEPALIVE_SECONDS,
        )
        self._client = httpx.Client(
            headers=address.headers,
            timeout=timeout,
            trust_env=not address.is_loopback,
            limits=limits,
        )

    def send(self, method: str, path: str, backoff: float = BACKOFF_SECONDS, **request: Any) -> httpx.Response:
        """Sends a request, and returns the response, whatever its status.

        A 429 means that the request was not acted on, so it alone is sent again, for up to `backoff` seconds.
        """
        deadline = time.monotonic() + backoff

        def attempt() -> httpx.Response:
            response = self._send_once(method, path, **request)
            if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
                raise _RateLimited(response)
            return response

        def wait_as_asked(error: BaseException) -> None:
            assert isinstance(error, _RateLimited)
            if time.monotonic() + error.retry_after > deadline:
                raise error
            time.sleep(error.retry_after)

        try:
            return retry(attempt, _RateLimited, seconds=backoff, on_failure=wait_as_asked)
        except _RateLimited as error:
            return error.response

    def fetch(self, path: str, body: Any = None, **request: Any) -> Any:
        """The JSON at a path, or None if the server has none there. Raises `Lost` if it has, and fails to give it.

        The request is a GET, or a POST if there is a `body`.
        """
        method = "GET" if body is None else "POST"
        # After an unhandled error, a server closes the connection, which this request may have reused.
        response = retry_dropped(lambda: self.send(method, path, json=body, **request), attempts=2)
        status = response.status_code
        if response.is_success:
            try:
                return parse_json(self.url, response.content)
            except Garbled:
                if "json" in response.headers.get("content-type", ""):
                    raise
                return None
        if status in NO_SUCH_ROUTE:
            return None
        # A GET is a guess at a route, which may be another one with that name. A POST follows a known API.
        if method == "GET" and not response.is_server_error and status != HTTPStatus.TOO_MANY_REQUESTS:
            return None
        raise Lost(f"{self.url}{path} answers {failure_reason(response)}.")

    def fetch_optional(self, path: str, body: Any = None, **request: Any) -> Any:
        """As `fetch`, but with a short timeout, and None if the server fails."""
        try:
            return self.fetch(path, body, timeout=self.optional_timeout, **request)
        except Lost:
            return None

    def close(self) -> None:
        self._client.close()

    def _send_once(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            with self._client.stream(method, self.url + path, **request) as response:
                return self._read_within_limit(response)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL) as error:
            raise Unreachable(
                f"Nothing answers at {self.url} ({error}). Check the address, and that the server is running."
            ) from error
        except httpx.TimeoutException as error:
            raise TimedOut(f"{self.url} gave no reply in time. If it is only slow, raise `env.timeout`.") from error
        except httpx.HTTPError as error:
            raise Dropped(f"{self.url} closed the connection ({error}).") from error

    def _read_within_limit(self, streamed: httpx.Response) -> httpx.Response:
        body = bytearray()
        for chunk in streamed.iter_bytes():
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise too_large(self.url)
        # The body is decompressed by now, so `content-encoding` must not be copied.
        headers = {name: streamed.headers[name] for name in KEPT_HEADERS if name in streamed.headers}
        return httpx.Response(streamed.status_code, headers=headers, content=bytes(body), request=streamed.request)
