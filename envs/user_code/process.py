"""The process in which the user's code runs. `host/main.py` describes the messages."""

import contextlib
import json
import logging
import os
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from envs.core.errors import Dropped, EnvlabError, Lost, TimedOut, UserCodeError
from envs.core.payloads import clean
from envs.core.records import Observation
from envs.core.secrets import redact, without_secrets
from envs.user_code.batching import Batcher
from envs.user_code.files import code_files
from envs.user_code.launch import host_command
from envs.user_code.reference import Reference

logger = logging.getLogger(__name__)

LOAD_TIMEOUTS = 4  # Importing and constructing may take this many times `env.timeout`,
MIN_LOAD_SECONDS = 20  # and always this long.
GRACE_SECONDS = 2  # The process interrupts a call itself. It is killed only if that fails, as inside native code.
MAX_EXIT_SECONDS = 2
MAX_TRACEBACKS = 5
STANDARD_ERROR = 2


class Raised(UserCodeError):
    """The user's code raised an exception. `reason` is one line, and the message adds the traceback."""

    def __init__(self, reason: str, traceback: str) -> None:
        super().__init__(f"{reason}\n{traceback}".strip())
        self.reason = reason


class Call(NamedTuple):
    method: str  # of `host.methods.Methods`
    seconds: float
    arguments: dict[str, Any]


class UserProcess:
    """Starts at the first call, and again after a crash. Until it is closed, it keeps to the code that it loaded.

    What the code prints goes to this process's standard error. It is not given envlab's secrets if it `hosts_class`.
    """

    def __init__(self, python: str | None = None, timeout: float = 30, hosts_class: bool = False) -> None:
        self.python = python
        self.timeout = timeout
        self.hosts_class = hosts_class
        self.batcher = Batcher(self._send)
        self.generation = 0  # counts the processes that have ended, each with all of its instances
        self.seconds_per_call = 0.0  # a clock, which a batch advances by the mean time of its calls
        self.tracebacks: dict[str, str] = {}  # the first few that the code has raised, by where it did
        self.docstrings: dict[str, str] = {}  # of the loaded functions, by their reference
        self._loads: list[Call] = []
        self._modified: dict[Path, int] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket
        self._replies: BinaryIO
        self._lock = threading.RLock()

    def call(self, method: str, seconds: float | None = None, /, **arguments: Any) -> Any:
        """Raises `Raised` for an exception, `TimedOut` for a hang, and `Dropped` if the process ends."""
        result = self.batcher.call(Call(method, seconds or self.timeout, arguments))
        if isinstance(result, EnvlabError):
            raise result
        return result

    def load(self, what: str, method: str, reference: Reference | None, /, **arguments: Any) -> Any:
        """Makes a call that loads code, and repeats it in any later process. `what` names the code in an error."""
        if reference:
            if reference.file and not reference.file.is_file():
                raise EnvlabError(f"Cannot load {what}: there is no file {reference.file}.")
            folders = list(map(str, reference.folders))
            arguments |= {"location": reference.location, "name": reference.name, "folders": folders}
            self._modified |= {file: file.stat().st_mtime_ns for file in code_files(reference)}
        call = Call(method, max(MIN_LOAD_SECONDS, LOAD_TIMEOUTS * self.timeout), arguments)
        [result] = self._send([call])
        if isinstance(result, EnvlabError):
            advice = ""
            if str(result).startswith("ModuleNotFoundError"):
                advice = "\nIf it needs packages of its own, name their interpreter in `env.python`."
            raise EnvlabError(f"Cannot load {what}: {result}{advice}")
        self._loads.append(call)
        return result

    def load_function(self, text: str, role: str) -> None:
        """Loads a function, which later calls name by the same text. `role` is what it is for."""
        if all(call.arguments.get("reference") != text for call in self._loads):
            found = Reference.of(text, role)
            self.docstrings[text] = self.load(f"the {role} {text}", "load_function", found, reference=text)

    def apply(self, reference: str, role: str, observation: Observation) -> Any:
        """What a loaded function returns for an observation. Any failure of it is a `UserCodeError`."""
        try:
            return self.call("apply", reference=reference, observation=observation)
        except (Raised, Lost) as error:
            raise UserCodeError(f"The {role} {reference} failed: {error}") from error

    def forget_traceback(self, message: str) -> None:
        """Takes the traceback in an error's message off the list, since the fault was not the code's."""
        self.tracebacks = {where: text for where, text in self.tracebacks.items() if text not in message}

    def close(self) -> None:
        with self._lock:
            self._end(MAX_EXIT_SECONDS)

    def _send(self, calls: list[Call]) -> list[Any]:
        """The result of each call, or else its error."""
        with self._lock:
            if self._process is None:
                self._start()
            began = time.perf_counter()
            results = self._exchange(calls)
            self.seconds_per_call += (time.perf_counter() - began) / len(calls)
            return results

    def _exchange(self, calls: list[Call]) -> list[Any]:
        results: dict[int, Any] = {}
        seconds = max(call.seconds for call in calls)
        failure: EnvlabError | None = None
        try:
            self._socket.settimeout(seconds + GRACE_SECONDS)
            self._socket.sendall(json.dumps(calls, default=str).encode() + b"\n")
            while len(results) < len(calls):
                index, outcome, value = json.loads(self._replies.readline())
                results[index] = self._result(calls[index], outcome, clean(value))
        except TimeoutError:
            self._end(0)
            failure = TimedOut(_too_slow(seconds))
        except (OSError, ValueError):
            failure = Dropped(f"The process of your code ended with {self._end(MAX_EXIT_SECONDS)}.")
        except BaseException:
            self._end(0)  # Its replies would be taken for those of the next batch.
            raise
        return [results.get(index, failure) for index in range(len(calls))]

    def _result(self, call: Call, outcome: str, value: Any) -> Any:
        if outcome == "ok":
            return value
        traceback = redact(value["traceback"])
        frames = "".join(line for line in traceback.splitlines() if line.startswith("  File"))
        if traceback and frames not in self.tracebacks and len(self.tracebacks) < MAX_TRACEBACKS:
            self.tracebacks[frames] = traceback
            logger.info(f"Your code raised an exception:\n{traceback}")
        if outcome == "hung":
            return TimedOut(f"{_too_slow(call.seconds)}\n{traceback}".strip())
        return Raised(redact(value["reason"]), traceback)

    def _start(self) -> None:
        if self._loads:
            self._require_unedited()
        self._socket, far_end = socket.socketpair()
        variables = without_secrets() if self.hosts_class else dict(os.environ)
        try:
            with far_end:
                self._process = subprocess.Popen(
                    host_command(self.python, "main", str(far_end.fileno())),
                    env={"PYTHONHASHSEED": "0"} | variables,  # Code may seed from `hash(task)`.
                    stdin=subprocess.DEVNULL,
                    stdout=STANDARD_ERROR,
                    pass_fds=[far_end.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            self._socket.close()
            raise EnvlabError(f"Cannot run {self.python}: {error.strerror}. Check `env.python`.") from error
        self._replies = self._socket.makefile("rb")
        for call in self._loads:
            [result] = self._exchange([call])
            if isinstance(result, EnvlabError):
                self._end(0)
                raise EnvlabError(f"Your code could not be loaded again after its process had ended: {result}")

    def _require_unedited(self) -> None:
        for file, modified in self._modified.items():
            if not file.exists() or file.stat().st_mtime_ns != modified:
                raise EnvlabError(f"The process of your code has ended, and {file} has changed since it was loaded.")

    def _end(self, seconds: float) -> str:
        """Gives the process so long to exit, kills it with all that it has started, and says how it ended."""
        process = self._process
        if process is None:
            return ""
        self._process = None
        self.generation += 1
        self._replies.close()
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        status = process.wait()
        return f"status {status}" if status >= 0 else signal.Signals(-status).name


def _too_slow(seconds: float) -> str:
    return f"Your code gave no result in {seconds:g} seconds. If it is only slow, raise `env.timeout`."
