"""The session that discovery resets, and what a reset shows."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from envs.core.errors import Dropped, Full, Lost, Rejected, Unreachable
from envs.core.records import Action, Reply
from envs.core.session import Session
from envs.core.tasks import Arguments

SessionType = TypeVar("SessionType", bound=Session)
LATE_SLOT_SECONDS = 4.0
MAX_DROPS = 3


class Probe(Generic[SessionType]):
    """Some servers close a session over an argument that they dislike, so a closed one is replaced."""

    def __init__(self, session: SessionType, reopen: Callable[[SessionType], SessionType], reads_state: bool) -> None:
        self.session = session
        self.reopen = reopen
        self.reads_state = reads_state
        self.seed: Arguments = {"seed": 0}  # empty for a server that refuses one
        self.trial_action: Action | None = None

    def reset(self, arguments: Arguments) -> Reply:
        """Resets with exactly these arguments, and tries again if the connection drops."""
        for _ in range(MAX_DROPS - 1):
            with contextlib.suppress(Dropped):
                return self._reset_once(arguments)
        return self._reset_once(arguments)

    def look(self, arguments: Arguments, deep: bool = False) -> dict[str, Any]:
        """All that the server shows of a task. `deep` adds its state, and its answer to one fixed action."""
        try:
            seen: dict[str, Any] = {"reset": self.reset(self.seed | arguments).raw}
        except Dropped as error:
            raise Rejected(str(error)) from error
        if deep:
            seen["state"] = self.state()
        if deep and self.trial_action is not None:
            with contextlib.suppress(Lost, Rejected):
                seen["step"] = self.session.step(self.trial_action).raw
        return seen

    def refusal(self, arguments: Arguments) -> Exception | None:
        """What the server says against arguments that are meant to be wrong."""
        try:
            self.reset(self.seed | arguments)
        except (Rejected, Lost, Unreachable) as error:
            return error
        return None

    def state(self) -> dict[str, Any] | None:
        try:
            return self.session.state() if self.reads_state else None
        except Lost:
            return None

    def close(self) -> None:
        self.session.close()

    def _reset_once(self, arguments: Arguments) -> Reply:
        if not self.session.closed:
            return self.session.reset(arguments)
        deadline = time.monotonic() + LATE_SLOT_SECONDS
        while True:
            self.session = self.reopen(self.session)
            try:
                return self.session.reset(arguments)
            except Full:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
