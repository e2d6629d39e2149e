"""Open sessions, reused between episodes and kept within the server's capacity."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from envs.core.errors import EnvlabError, Full, Lost, Rejected, Unreachable
from envs.core.records import Action, Reply
from envs.core.session import Session

Item = TypeVar("Item")
MAX_SESSIONS = 64
NARROWED_SECONDS = 2.0


class Pool:
    """`threaded` is for sessions that wait on a network; in-process ones are quicker in turn."""

    def __init__(self, open_session: Callable[[], Session], capacity: int, threaded: bool) -> None:
        self.open_session, self.capacity = open_session, capacity
        self.requests = 0
        self.step_seconds: deque[float] = deque(maxlen=1000)
        self._idle: list[Session] = []
        self._open: set[Session] = set()
        self._refused_at = -NARROWED_SECONDS
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(256, "envlab-session") if threaded else None

    @property
    def width(self) -> int:
        """Episodes to play at once: fewer for a moment after the server has refused a session."""
        narrowed = time.monotonic() - self._refused_at < NARROWED_SECONDS
        return max(1, min(len(self._open), self.capacity)) if narrowed else self.capacity

    def reset(self, arguments: dict[str, Any]) -> tuple[Session, Reply]:
        while True:
            with self._lock:
                idle = self._idle.pop() if self._idle else None
            session = idle or _Counted(self.open_session(), self)
            try:
                reply = session.reset(arguments)
            except Rejected:
                self.release(session)
                raise
            except EnvlabError as error:
                self.release(session, broken=True)
                if isinstance(error, Full):
                    self._refused_at = time.monotonic()
                # A session that expired while idle has lost no episode.
                if idle is None or not isinstance(error, Lost):
                    raise
            else:
                with self._lock:
                    self._open.add(session)
                return session, reply

    def adopt(self, session: Session) -> None:
        """Takes over a session that discovery opened, so that its slot need not be freed and won again."""
        self.release(_Counted(session, self))

    def release(self, session: Session, broken: bool = False) -> None:
        with self._lock:
            if not broken:
                self._open.add(session)
                self._idle.append(session)
                return
            self._open.discard(session)
        session.close()

    def each(self, work: Callable[[Item], object], items: Sequence[Item]) -> list[Exception | None]:
        """Runs `work` on all items at once, and returns what the environment raised for each."""

        def attempt(item: Item) -> Exception | None:
            try:
                work(item)
            except (Lost, Rejected, Unreachable) as error:
                return error
            return None

        return list(self._threads.map(attempt, items) if self._threads else map(attempt, items))

    def drain(self, keep: int = 0) -> None:
        """Closes every session but `keep` idle ones. The pool opens new ones when it needs them."""
        with self._lock:
            self._idle = self._idle[:keep]
            sessions, self._open = list(self._open - set(self._idle)), set(self._idle)
        self.each(lambda session: session.close(), sessions)

    def close(self) -> None:
        self.drain()
        if self._threads:
            self._threads.shutdown(wait=False)
            self._threads = None


class _Counted(Session):
    """Counts and times a session's requests, for the check's budget and its latency."""

    def __init__(self, session: Session, pool: Pool) -> None:
        self.session, self.pool = session, pool

    def reset(self, arguments: dict[str, Any]) -> Reply:
        self.pool.requests += 1
        return self.session.reset(arguments)

    def step(self, action: Action) -> Reply:
        self.pool.requests += 1
        began = time.perf_counter()
        reply = self.session.step(action)
        self.pool.step_seconds.append(time.perf_counter() - began)
        return reply

    def state(self) -> dict[str, Any] | None:
        self.pool.requests += 1
        return self.session.state()

    def close(self) -> None:
        self.session.close()

    def snapshot(self) -> Any:
        return self.session.snapshot()

    def restore(self, snapshot: Any) -> None:
        self.session.restore(snapshot)

    def oracle_action(self) -> Action:
        return self.session.oracle_action()
