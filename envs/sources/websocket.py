"""OpenEnv's WebSocket protocol.

OpenEnv's own client reconnects silently into a session that nobody reset, so it is not used. Here a
socket serves one session, and is discarded on any doubt; a step is never sent twice. The library reads
on its own thread, so pings are answered while a model computes.
"""

import contextlib
import json
from typing import Any

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from envs.core.errors import Dropped, Fatal, Full, Garbled, Lost, NoSocket, Rejected, TimedOut, Unreachable
from envs.core.payloads import error_text
from envs.core.records import Action, Reply
from envs.core.session import Session
from envs.sources.address import Address
from envs.sources.replies import MAX_REPLY_BYTES, SESSION_GONE, parse_json, read_reply, too_large

MESSAGE_TOO_BIG, TRY_AGAIN_LATER = 1009, 1013
# OpenEnv fails to serialise a validator's exception, so /ws closes the session and /step answers a bare 500.
LOST_REASON = (
    "A validator of the action refused it, and OpenEnv lost the reason. "
    "The reason gets through if the validator raises PydanticCustomError in place of ValueError."
)


class WebSocketSession(Session):
    def __init__(self, address: Address, timeout: float) -> None:
        self.address, self.url, self.timeout = address, address.url, timeout
        self._socket: ClientConnection | None = None
        self._resources = contextlib.ExitStack()

    def reset(self, arguments: dict[str, Any]) -> Reply:
        return read_reply(self.ask("reset", arguments))

    def step(self, action: Action) -> Reply:
        return read_reply(self.ask("step", action))

    def state(self) -> dict[str, Any] | None:
        try:
            state = self.ask("state", expected="state")
        except Rejected:
            return None
        return state if isinstance(state, dict) else None

    def close(self) -> None:
        if self._socket is not None and not self.closed:
            with contextlib.suppress(WebSocketException, OSError):
                self._socket.send('{"type": "close"}')
            self._resources.close()
        self.closed = True

    def ask(self, kind: str, data: dict[str, Any] | None = None, expected: str = "observation") -> Any:
        try:
            message = self._exchange({"type": kind} if data is None else {"type": kind, "data": data})
            if isinstance(message, dict) and message.get("type") == expected and "data" in message:
                return message["data"]
            if isinstance(message, dict) and message.get("type") == "error":
                raise self._error(kind, message.get("data", message))
            raise Garbled(f"{self.url}/ws does not speak OpenEnv's protocol: it answered {str(message)[:80]}.")
        except (Lost, Unreachable, Fatal):
            self.close()
            raise

    def _exchange(self, message: dict[str, Any]) -> Any:
        if self.closed:
            raise Dropped(f"{self.url} has closed the session.")
        socket = self._socket = self._socket or self._open()
        try:
            # A full server says so and closes at once, so its reason may be waiting behind a failed send.
            with contextlib.suppress(ConnectionClosed):
                socket.send(json.dumps(message))
            return parse_json(self.url, socket.recv(self.timeout))
        except TimeoutError:
            raise TimedOut(
                f"{self.url} gave no reply in {self.timeout:g} seconds. If it is only slow, raise `env.timeout`."
            ) from None
        except ConnectionClosed as error:
            if error.sent and error.sent.code == MESSAGE_TOO_BIG and not error.rcvd_then_sent:
                raise too_large(self.url) from error
            if error.rcvd and error.rcvd.code == TRY_AGAIN_LATER and message["type"] == "reset":
                raise Full(f"{self.url} takes no more sessions now.") from error
            raise Dropped(f"{self.url} closed the session ({error}).") from error

    def _open(self) -> ClientConnection:
        try:
            return self._resources.enter_context(
                connect(
                    f"ws{self.url.removeprefix('http')}/ws",
                    additional_headers=self.address.headers,
                    proxy=None if self.address.is_loopback else True,
                    open_timeout=self.timeout,
                    close_timeout=0.5,
                    ping_interval=None,  # A busy server may answer no ping, and replies have their own limit.
                    max_size=MAX_REPLY_BYTES,
                    compression=None,
                )
            )
        except InvalidStatus as error:
            status = error.response.status_code
            raise (Full if status == 429 else NoSocket)(f"{self.url}/ws answers HTTP {status}.") from error
        except (WebSocketException, OSError, EOFError) as error:
            raise NoSocket(f"Nothing answers at {self.url}/ws ({error}).") from error

    def _error(self, kind: str, data: Any) -> Exception:
        details = data if isinstance(data, dict) else {}
        code, text = str(details.get("code", "")), error_text(data)
        if code in ("CAPACITY_REACHED", "429") or "RATE" in code:
            busy = f"{self.url} has no free session ({text}). Stop what else uses it, or wait."
            return Full(busy, details.get("max_sessions")) if kind == "reset" else Lost(busy)
        if code == "FACTORY_ERROR":
            return Unreachable(f"{self.url} cannot create its environment ({text}). See the server's log.")
        if code == "SESSION_ERROR" and kind == "step" and "Unable to serialize" in text:
            return Fatal(LOST_REASON)
        if code == "SESSION_ERROR" or SESSION_GONE.search(text):
            return Dropped(f"{self.url} ended the session ({text}).")
        return Rejected(f"The server refused to reset ({text})." if kind == "reset" else text)
