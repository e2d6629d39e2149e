"""One instance of the user's class, in the user's process."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from envs.core.errors import EnvlabError, Lost
from envs.core.records import Action
from envs.core.session import Session
from envs.core.spec import EnvSpec
from envs.play.pool import MAX_SESSIONS, Pool
from envs.sources.errors import ResetRefused, StepRefused
from envs.user_code.process import Raised, UserProcess

_numbers = itertools.count()


class Instance:
    """Is constructed at its first reset. An exception is a refusal, as it is when a server reports one."""

    def __init__(self, process: UserProcess) -> None:
        self.process = process
        self.number = next(_numbers)
        self._generation: int | None = None  # that of the process which holds it

    def reset(self, arguments: dict[str, Any]) -> Any:
        try:
            return self.process.call("reset", instance=self.number, arguments=arguments)
        except Raised as error:
            raise ResetRefused(f"`reset` failed: {error}\n", error.reason) from error
        finally:
            self._generation = self.process.generation

    def step(self, action: Action) -> Any:
        try:
            return self.call("step", action=action)
        except Raised as error:
            raise StepRefused(error.reason) from error

    def state(self) -> dict[str, Any] | None:
        try:
            state = self.call("state")
        except Raised:
            return None
        return state if isinstance(state, dict) else None

    def call(self, method: str, **arguments: Any) -> Any:
        if self._generation != self.process.generation:
            raise Lost("The process of your code has ended during the episode.")
        return self.process.call(method, instance=self.number, **arguments)

    def close(self) -> None:
        with contextlib.suppress(EnvlabError):
            self.call("close")
        self._generation = None


class InstanceSession(Session):
    """A subclass reads the replies of its kind of class."""

    def __init__(self, process: UserProcess) -> None:
        self.instance = Instance(process)

    def state(self) -> dict[str, Any] | None:
        return None

    def close(self) -> None:
        self.closed = True
        self.instance.close()


def batching_pool(open_session: Callable[[], Session], process: UserProcess, spec: EnvSpec) -> Pool:
    """A pool whose sessions' calls reach the user's process in batches."""
    pool = Pool(open_session, spec.capacity or MAX_SESSIONS, threaded=False)
    pool.map = process.batcher.map
    pool.clock = lambda: process.seconds_per_call
    return pool
