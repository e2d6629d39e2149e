"""A session over OpenEnv's WebSocket protocol.

OpenEnv's own client is not used, because it reconnects silently into a session that nobody reset. Here a socket
serves one session and is discarded on any doubt, and a step is never sent twice. `websockets` reads on a thread of
its own, so pings are answered while a model computes.
"""

import contextlib
import json
from http import HTTPStatus
from typing import Any

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from envs.core.errors import Dropped, Fatal, Full, Garbled, Lost, NoSocket, Rejected, TimedOut, Unreachable
from envs.core.records import Action, Reply
from envs.core.session import Session
from envs.sources.replies import read_reply
from envs.sources.transports.address import Address
from envs.sources.transports.decoding import MAX_QUOTED_CHARS, MAX_REPLY_BYTES, parse_json
from envs.sources.transports.websocket_errors import close_error, message_error

CLOSE_SECONDS = 0.5


class WebSocketSession(Session):
    """Opens its socket at the first request."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self.url = address.url
        self.timeout = timeout
        self._socket: ClientConnection | None = None
        self._resources = contextlib.ExitStack()

    def reset(self, arguments: dict[str, Any]) -> Reply:
        return read_reply(self.request("reset", arguments))

    def step(self, action: Action) -> Reply:
        return read_reply(self.request("step", action))

    def state(self) -> dict[str, Any] | None:
        try:
            state = self.request("state", reply_type="state")
        except Rejected:
            return None
        return state if isinstance(state, dict) else None

    def close(self) -> None:
        if self._socket is not None and not self.closed:
            with contextlib.suppress(WebSocketException, OSError):
                self._socket.send('{"type": "close"}')
            self._resources.close()
        self.closed = True

    def request(self, request_type: str, data: dict[str, Any] | None = None, reply_type: str = "observation") -> Any:
        """Sends one message, and returns the `data` of the reply. Any error but a plain refusal closes the session."""
        message: dict[str, Any] = {"type": request_type}
        if data is not None:
            message["data"] = data
        try:
            reply = self._exchange(message)
            received_type = reply.get("type") if isinstance(reply, dict) else None
            if received_type == reply_type and "data" in reply:
                return reply["data"]
            if received_type == "error":
                raise message_error(self.url, request_type, reply.get("data", reply))
            start = str(reply)[:MAX_QUOTED_CHARS]
            raise Garbled(f"{self.url}/ws does not speak OpenEnv's protocol: it answered {start}.")
        except (Lost, Unreachable, Fatal):
            self.close()
            raise

    def _exchange(self, message: dict[str, Any]) -> Any:
        if self.closed:
            raise Dropped(f"{self.url} has closed the session.")
        if self._socket is None:
            self._socket = self._open()
        try:
            # A full server says so and closes at once, so its reason may be waiting behind a failed send.
            with contextlib.suppress(ConnectionClosed):
                self._socket.send(json.dumps(message))
            return parse_json(self.url, self._socket.recv(self.timeout))
        except TimeoutError:
            raise TimedOut(
                f"{self.url} gave no reply in {self.timeout:g} seconds. If it is only slow, raise `env.timeout`."
            ) from None
        except ConnectionClosed as closed:
            raise close_error(self.url, message["type"], closed) from closed

    def _open(self) -> ClientConnection:
        try:
            socket = connect(
                f"ws{self.url.removeprefix('http')}/ws",
                additional_headers=self.address.headers,
                proxy=None if self.address.is_loopback else True,
                open_timeout=self.timeout,
                close_timeout=CLOSE_SECONDS,
                ping_interval=None,  # A busy server may answer no ping, and replies have their own limit.
                max_size=MAX_REPLY_BYTES,
                compression=None,
            )
            return self._resources.enter_context(socket)
        except InvalidStatus as error:
            status = error.response.status_code
            error_class = Full if status == HTTPStatus.TOO_MANY_REQUESTS else NoSocket
            raise error_class(f"{self.url}/ws answers HTTP {status}.") from error
        except (WebSocketException, OSError, EOFError) as error:
            raise NoSocket(f"Nothing answers at {self.url}/ws ({error}).") from error
