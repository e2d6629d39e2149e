"""Measures how many sessions a server holds at once, by opening them until it refuses."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from envs.core.errors import Dropped, Full, Lost, Rejected, Unreachable
from envs.core.session import Session
from envs.sources.discovery.protocol import ServerProtocol
from envs.sources.transports.http_client import HttpClient
from envs.sources.transports.retries import retry_dropped

MIN_WAVE = 2
MAX_OPEN_ATTEMPTS = 3
# The slot that discovery used may be freed late, so one refusal is not believed unless it states a limit.
MAX_REFUSED_WAVES = 2
PAUSE_AFTER_REFUSAL_SECONDS = 0.3


@dataclass(frozen=True)
class Capacity:
    slots: int
    open_sessions: list[Session]  # left open, so that their slots need not be freed and won again


def measure_capacity(client: HttpClient, protocol: ServerProtocol, max_sessions: int) -> Capacity:
    """Opens up to `max_sessions` sessions, in waves that double, so that a small server is not flooded."""
    if protocol.dialect == "http_global":
        return Capacity(1, [])
    opener = _Opener(client, protocol)
    sessions: list[Session] = []
    with ThreadPoolExecutor(max_sessions) as threads:
        refused_waves = 0
        while len(sessions) < max_sessions and refused_waves < MAX_REFUSED_WAVES:
            size = min(max(len(sessions), MIN_WAVE), max_sessions - len(sessions))
            wave = list(threads.map(lambda _: opener.open(), range(size)))
            sessions += [session for session in wave if session is not None]
            if opener.stated_limit:
                return Capacity(max(1, min(max_sessions, opener.stated_limit)), sessions)
            if None in wave:
                refused_waves += 1
                time.sleep(PAUSE_AFTER_REFUSAL_SECONDS)
        slots = len(sessions)
        if protocol.dialect == "http_session":
            # Such a server may make room by forgetting its oldest session.
            slots = sum(threads.map(lambda session: _is_alive(session, protocol), sessions))
    return Capacity(max(1, slots), sessions)


class _Opener:
    """Opens sessions from several threads, and notes the limit if a refusal states one."""

    def __init__(self, client: HttpClient, protocol: ServerProtocol) -> None:
        self.client = client
        self.protocol = protocol
        self.reset_arguments = protocol.tasks.training("probe", 0).reset
        self.stated_limit: int | None = None

    def open(self) -> Session | None:
        """A session that has been reset, or None if the server takes no more."""
        try:
            return retry_dropped(self._open_once, MAX_OPEN_ATTEMPTS)
        except (Lost, Unreachable) as error:
            if isinstance(error, Full) and error.sessions:
                self.stated_limit = error.sessions
            return None

    def _open_once(self) -> Session:
        session = self.protocol.open_session(self.client)
        try:
            session.reset(self.reset_arguments)
        except Rejected:
            pass  # The session exists, whatever the server thinks of the task.
        except (Lost, Unreachable):
            session.close()
            raise
        return session


def _is_alive(session: Session, protocol: ServerProtocol) -> bool:
    try:
        session.step(protocol.actions.random({}, random.Random(0)))
    except (Lost, Rejected) as error:
        return not isinstance(error, Dropped)
    return True
