"""How a caller wants an environment opened, apart from the settings in its spec."""

from collections.abc import Callable
from dataclasses import dataclass

from envs.user_code.process import UserProcess

Notify = Callable[[str], None]


@dataclass(frozen=True)
class ConnectOptions:
    holder: str  # what others are told while this connection has a server to itself, such as "the run 7"
    sessions: int  # the most sessions to open
    wait: float  # seconds to queue for a server that someone else holds
    copies: bool  # whether a server with one slot may be started several times, where envlab starts it
    notify: Notify  # takes a message for the user whenever the connection waits
    process: UserProcess  # for the user's own code; whoever made the options closes it
