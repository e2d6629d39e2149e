"""Answers envlab's calls, until envlab closes the socket.

A request is one line of JSON, with a batch of calls: `[[method, seconds, arguments], ...]`. Each call is answered with
a line of its own: `[index, outcome, value]`. Async calls of one batch run side by side. Quick calls are answered
together, and slow ones as they end, so that envlab can tell a long batch from a hang.
"""

from __future__ import annotations

import asyncio
import inspect
import json
import signal
import socket
import sys
import time
from collections.abc import Awaitable
from typing import Any

from . import failures
from .methods import Methods
from .values import Refusal, plain

FLUSH_SECONDS = 0.05
BUFFER_BYTES = 2**16


class Hang(BaseException):
    """A call has outlasted its time. It is no `Exception`, which the user's code might catch."""


def _interrupt(number: int, frame: Any) -> None:
    raise Hang("no result in time")


class Responder:
    def __init__(self, connection: socket.socket) -> None:
        self.output = connection.makefile("wb", BUFFER_BYTES)
        self.flushed_at = time.monotonic()
        self.methods = Methods()
        # It runs only for async calls, so that plain code may start a loop of its own.
        self.loop = asyncio.new_event_loop()

    def answer(self, calls: list[Any]) -> None:
        waiting = []
        for index, (method, seconds, arguments) in enumerate(calls):
            try:
                result = self._call(method, seconds, arguments)
                if inspect.isawaitable(result):
                    waiting.append(self.loop.create_task(self._answer_later(index, result, seconds)))
                else:
                    self._send(index, "ok", plain(result))
            except (Exception, Hang, SystemExit) as error:
                self._send_failure(index, error)
        if waiting:
            self.loop.run_until_complete(asyncio.wait(waiting))
        self._flush()

    def _call(self, method: str, seconds: float, arguments: dict[str, Any]) -> Any:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            return getattr(self.methods, method)(**arguments)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    async def _answer_later(self, index: int, result: Awaitable[Any], seconds: float) -> None:
        task = asyncio.ensure_future(result)
        await asyncio.wait([task], timeout=seconds)
        if not task.done():
            task.cancel()
            self._send_failure(index, Hang("no result in time"))
        elif error := task.exception():
            self._send_failure(index, error)
        else:
            self._send(index, "ok", plain(task.result()))

    def _send_failure(self, index: int, error: BaseException) -> None:
        if isinstance(error, Refusal):
            self._send(index, "raised", {"reason": str(error), "traceback": ""})
        else:
            self._send(index, "hung" if isinstance(error, Hang) else "raised", failures.describe(error))

    def _send(self, index: int, outcome: str, value: Any) -> None:
        self.output.write(json.dumps([index, outcome, value]).encode() + b"\n")
        if time.monotonic() - self.flushed_at > FLUSH_SECONDS:
            self._flush()

    def _flush(self) -> None:
        self.output.flush()
        self.flushed_at = time.monotonic()


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv.pop()))
    connection.set_inheritable(False)
    signal.signal(signal.SIGALRM, _interrupt)
    responder = Responder(connection)
    try:
        for line in connection.makefile("rb"):
            responder.answer(json.loads(line))
    except ConnectionError:
        return
