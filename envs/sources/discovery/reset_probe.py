"""The session on which discovery tries reset arguments."""

import contextlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from envs.core.errors import Dropped, EnvlabError, Lost, Rejected, Unreachable
from envs.core.records import Action, Reply
from envs.core.session import Session
from envs.core.tasks import Arguments
from envs.sources.transports.retries import retry_dropped, retry_full

SessionType = TypeVar("SessionType", bound=Session)
# What a server shows of a task: its raw replies, under `reset` and perhaps `state` and `step`.
TaskView = dict[str, Any]
MAX_RESET_ATTEMPTS = 3


class ResetProbe(Generic[SessionType]):
    """Some servers close a session over an argument that they dislike, so `reopen` replaces a closed one."""

    def __init__(self, session: SessionType, reopen: Callable[[SessionType], SessionType], reads_state: bool) -> None:
        self.session = session
        self.reopen = reopen
        self.reads_state = reads_state
        self.seed: Arguments = {"seed": 0}  # added to each task's arguments; empty for a server that refuses one
        self.fixed_action: Action | None = None  # sent by `view`, once the action's schema is known

    def reset(self, arguments: Arguments) -> Reply:
        """Resets with exactly these arguments, and tries again if the connection drops."""
        return retry_dropped(lambda: self._reset_once(arguments), MAX_RESET_ATTEMPTS)

    def view(self, arguments: Arguments, with_step: bool = False) -> TaskView:
        """Resets on a task. `with_step` also reads the state, and the reply to `fixed_action`.

        Raises `Rejected` if the server refuses the arguments, or keeps closing the session over them.
        """
        try:
            view: TaskView = {"reset": self.reset(self.seed | arguments).raw}
        except Dropped as error:
            raise Rejected(str(error)) from error
        if with_step:
            view["state"] = self.state()
            if self.fixed_action is not None:
                with contextlib.suppress(Lost, Rejected):
                    view["step"] = self.session.step(self.fixed_action).raw
        return view

    def try_reset(self, arguments: Arguments) -> EnvlabError | None:
        """Resets on a task, and returns the error, if there is one."""
        try:
            self.reset(self.seed | arguments)
        except (Rejected, Lost, Unreachable) as error:
            return error
        return None

    def state(self) -> dict[str, Any] | None:
        if not self.reads_state:
            return None
        try:
            return self.session.state()
        except Lost:
            return None

    def close(self) -> None:
        self.session.close()

    def _reset_once(self, arguments: Arguments) -> Reply:
        if self.session.closed:
            return retry_full(lambda: self._reset_new_session(arguments))
        return self.session.reset(arguments)

    def _reset_new_session(self, arguments: Arguments) -> Reply:
        self.session = self.reopen(self.session)
        return self.session.reset(arguments)
