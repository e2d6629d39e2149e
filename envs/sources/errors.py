"""Errors that carry what a server said as fields, so that no caller has to read an error's message."""

from envs.core.errors import Dropped, EnvlabError, Garbled, Rejected


class ServerSaid(EnvlabError):
    """An error for which the environment gave a reason of its own."""

    def __init__(self, message: str, reason: str = "", body: str = "") -> None:
        super().__init__(message)
        self.reason = reason  # clipped to a length that suits a message
        self.body = body or reason  # the whole answer, which may be JSON


class ResetRefused(ServerSaid, Rejected):
    """The server refused the reset's arguments."""

    @classmethod
    def because(cls, reason: str, body: str) -> "ResetRefused":
        return cls(f"The server refused to reset ({reason}).", reason, body)


class StepRefused(ServerSaid, Rejected):
    """The environment refused an action. The message is its reason alone, since the policy is shown it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, reason)


class SessionEnded(ServerSaid, Dropped):
    """The server closed the session, or no longer knows it."""


class NotJson(ServerSaid, Garbled):
    """The server answered with something other than JSON."""


class ReplyTooLarge(Garbled):
    """A reply is over the size limit. `problem` says so without the advice, which suits only an observation."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} Make the observation smaller.")
        self.problem = problem


class ListingFailed(EnvlabError):
    """The server has a list of tasks, and failed to give it."""
