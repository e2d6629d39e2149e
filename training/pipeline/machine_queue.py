"""Runs that load a model use the machine one at a time, in the order in which they were queued."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from training.store.database import DamagedRun
from training.store.home import stores
from training.store.monitor import Monitor
from training.store.run_store import RunStore

POLL_SECONDS = 0.5


@contextmanager
def exclusive_use_of_machine(store: RunStore, monitor: Monitor) -> Iterator[None]:
    """Waits until no earlier run is queued and none holds the machine's lock, and then holds it."""
    lock = FileLock(store.folder.parent / ".machine.lock")
    queued_at = store.state().queued_at
    while True:
        monitor.poll()
        ahead = _run_queued_before(queued_at)
        if ahead is None and _try_to_acquire(lock):
            break
        monitor.note(f"Queued behind {ahead or 'the running run'}.")
        time.sleep(POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _run_queued_before(moment: float) -> str | None:
    for store in stores():
        with suppress(DamagedRun):
            state = store.state()
            if state.status == "queued" and state.queued_at < moment:
                return store.id
    return None


def _try_to_acquire(lock: FileLock) -> bool:
    with suppress(Timeout):
        lock.acquire(blocking=False)
    return lock.is_locked
