"""Errors, classed by the part that failed. Each message is written for the user.

The episode loop acts on three families:

    Rejected      the server refused a request        the turn is invalid, and the episode goes on
    Lost          the session is gone or in doubt     the episode is replayed on another, and in the end left unscored
    Unreachable   no episode can start now            the loop waits, and raises `Outage` after `env.patience`
"""


class EnvlabError(Exception):
    """Something the user can act on: shown as a message, never as a traceback."""


class SchemaError(EnvlabError):
    """The action schema is missing, or no action can satisfy it. `dialect` is the server's, if known."""

    def __init__(self, message: str, dialect: str | None = None) -> None:
        super().__init__(message)
        self.dialect = dialect


class UserCodeError(EnvlabError):
    """One of the user's own functions failed. No episode can be scored until it is mended."""


class EndpointError(EnvlabError):
    """A chat endpoint failed. That is no fault of the environment, and says nothing about a policy."""


class Unreachable(EnvlabError):
    """The server cannot start an episode now. Waiting may help."""


class Full(Unreachable):
    """Every session of the server is taken. `sessions` is how many it has, if it says so."""

    def __init__(self, message: str, sessions: int | None = None) -> None:
        super().__init__(message)
        self.sessions = sessions


class Asleep(Unreachable):
    """The server is sleeping or starting."""


class NoSocket(Unreachable):
    """The server accepts no WebSocket at /ws."""


class Busy(EnvlabError):
    """Another part of envlab holds the only session of this server."""


class Lost(EnvlabError):
    """The environment lost an episode. Its session must not be used again."""


class TimedOut(Lost):
    """No reply came in time. A late one must never be paired with the next request."""


class Garbled(Lost):
    """The reply is not in the protocol, or is past its limits."""


class Dropped(Lost):
    """The server closed the session in answer to an action, which may have caused that."""


class Failed(Lost):
    """The server refused an action and every other that was tried, so the fault is its own."""


class Unjudged(Lost):
    """The judge gave no mark. The episode has no score, and is not replayed: the request was retried already."""

    OPENING = "The judge gave no mark."

    def __init__(self, reason: str) -> None:
        super().__init__(f"{self.OPENING} {reason}")


class Rejected(EnvlabError):
    """The server refused a request, and the session lives on."""


class Fatal(Rejected):
    """The server refused an action, and closed the session over it."""


class Outage(EnvlabError):
    """The environment stayed away for longer than `env.patience`."""
