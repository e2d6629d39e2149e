"""Open sessions, reused between episodes and kept within the server's capacity."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from envs.core.errors import EnvlabError, Full, Lost, Rejected, Unreachable
from envs.core.records import Action, Reply
from envs.core.session import Conclusion, Session

Item = TypeVar("Item")
MAX_SESSIONS = 64
MAX_THREADS = 256
MAX_TIMINGS = 1000
BACK_OFF_SECONDS = 2.0  # how long no further session is opened, after the server has refused one


class Pool:
    """Lends sessions, and keeps those that come back open for the next episode.

    `capacity` is the most that the server can hold. `threaded` is for sessions that wait on a network; in-process
    ones are quicker one after another.
    """

    def __init__(self, open_session: Callable[[], Session], capacity: int, threaded: bool) -> None:
        self.open_session = open_session
        self.capacity = capacity
        self.requests = 0
        self.step_seconds: deque[float] = deque(maxlen=MAX_TIMINGS)  # how long the latest `step` calls took
        self._idle: list[Session] = []
        self._open: set[Session] = set()  # idle or lent
        self._refused_at = -BACK_OFF_SECONDS
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(MAX_THREADS, "envlab-session") if threaded else None
        # A connector may replace these: how `each` runs its work, what times a step, and what a reply goes through.
        self.map: Callable[[Any, Any], Iterable[Any]] = self._threads.map if self._threads else map
        self.clock: Callable[[], float] = time.perf_counter
        self.convert_reply: Callable[[Reply], Reply] = lambda reply: reply

    @property
    def width(self) -> int:
        """How many episodes to play at once: the capacity, or only the open sessions just after a refusal."""
        if time.monotonic() - self._refused_at < BACK_OFF_SECONDS:
            return max(1, min(len(self._open), self.capacity))
        return self.capacity

    def reset(self, arguments: dict[str, Any]) -> tuple[Session, Reply]:
        """Resets an idle session, or else a new one, and lends it until `release`. Returns it with its reply."""
        while (idle := self._take_idle()) is not None:
            # A session that expired while idle has lost no episode, so the next is tried.
            with contextlib.suppress(Lost):
                return idle, self._reset(idle, arguments)
        session = _CountedSession(self.open_session(), self)
        return session, self._reset(session, arguments)

    def _take_idle(self) -> Session | None:
        with self._lock:
            return self._idle.pop() if self._idle else None

    def _reset(self, session: Session, arguments: dict[str, Any]) -> Reply:
        try:
            reply = session.reset(arguments)
        except Rejected:
            self.release(session)
            raise
        except EnvlabError as error:
            self.release(session, broken=True)
            if isinstance(error, Full):
                self._refused_at = time.monotonic()
            raise
        with self._lock:
            self._open.add(session)
        return reply

    def adopt(self, session: Session) -> None:
        """Takes over a session that discovery opened, so that its slot need not be freed and won again."""
        self.release(_CountedSession(session, self))

    def release(self, session: Session, broken: bool = False) -> None:
        """Takes a session back, and closes it if it is `broken`."""
        with self._lock:
            if not broken:
                self._open.add(session)
                self._idle.append(session)
                return
            self._open.discard(session)
        session.close()

    def each(self, work: Callable[[Item], object], items: Sequence[Item]) -> list[Exception | None]:
        """Runs `work` on all items at once, and returns for each the error of the environment, or None."""

        def attempt(item: Item) -> Exception | None:
            try:
                work(item)
            except (Lost, Rejected, Unreachable) as error:
                return error
            return None

        return list(self.map(attempt, items))

    def drain(self, keep: int = 0) -> None:
        """Closes every session but `keep` idle ones. The pool opens new ones when it needs them."""
        with self._lock:
            self._idle = self._idle[:keep]
            to_close = list(self._open - set(self._idle))
            self._open = set(self._idle)
        self.each(lambda session: session.close(), to_close)

    def close(self) -> None:
        self.drain()
        if self._threads:
            self._threads.shutdown(wait=False)
            self._threads = None
            self.map = map


class _CountedSession(Session):
    """Counts and times a session's requests, for the check's budget and its latency."""

    def __init__(self, session: Session, pool: Pool) -> None:
        self.session = session
        self.pool = pool

    def reset(self, arguments: dict[str, Any]) -> Reply:
        self.pool.requests += 1
        return self.pool.convert_reply(self.session.reset(arguments))

    def step(self, action: Action) -> Reply:
        self.pool.requests += 1
        began = self.pool.clock()
        reply = self.session.step(action)
        self.pool.step_seconds.append(self.pool.clock() - began)
        return self.pool.convert_reply(reply)

    def state(self) -> dict[str, Any] | None:
        self.pool.requests += 1
        return self.session.state()

    def close(self) -> None:
        self.session.close()

    def conclude(self) -> Conclusion | None:
        return self.session.conclude()

    def snapshot(self) -> Any:
        return self.session.snapshot()

    def restore(self, snapshot: Any) -> None:
        self.session.restore(snapshot)

    def render(self) -> str | None:
        return self.session.render()

    def oracle_action(self) -> Action:
        return self.session.oracle_action()
