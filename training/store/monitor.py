"""The worker's side of the run folder: progress out, and the request to stop in."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from training.store import storage
from training.store.records import Ending, Progress
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25


class Stopped(Exception):
    """The user asked the run to stop."""


def keep_safe(store: RunStore) -> None:
    """Copies the run to the storage folder, if there is one. The run goes on if that fails."""
    try:
        storage.save(store)
    except OSError as error:
        logger.warning(f"Cannot copy the run to ENVLAB_STORAGE: {error}")


class Ended(Exception):
    """Another process has said how the run ended."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class Monitor:
    def __init__(self, store: RunStore) -> None:
        self.store = store
        self.progress = Progress()
        self.signalled = False
        self._polled = 0.0

    def poll(self, ended: int = 0, now: bool = False) -> None:
        """Raises `Stopped` if asked to. Cheap enough to call between any two turns."""
        if now or time.monotonic() - self._polled > POLL_SECONDS:
            self._polled = time.monotonic()
            if self.signalled or self.store.state().stop_requested:
                raise Stopped

    def show(self, **changes: object) -> None:
        progress = self.progress.model_copy(update=changes)
        if progress != self.progress:
            self.progress = progress
            self.store.update(progress=progress)

    def note(self, message: str) -> None:
        if message != self.progress.note:
            logger.info(message)
        self.show(note=message)
        self.poll()

    def counter(self, total: int) -> Callable[[int], None]:
        """A `watch` for the episode loop that shows how many episodes have ended."""
        began = time.monotonic()

        def watch(ended: int) -> None:
            if (ended, total) != (self.progress.done, self.progress.total):
                left = (time.monotonic() - began) / ended * (total - ended) if ended else None
                self.show(done=ended, total=total, note="", seconds_left=left)
            self.poll()

        return watch

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Times the phase, across resumes, and marks it finished if it ends well."""
        self.poll(now=True)
        logger.info(f"Phase: {name}")
        self.show(**dict(Progress(phase=name)))
        began = time.monotonic()
        try:
            yield
        finally:
            seconds = self.store.state().seconds
            self.store.update(seconds=seconds | {name: seconds.get(name, 0) + time.monotonic() - began})
        self.store.update(finished=[*dict.fromkeys([*self.store.state().finished, name])])
        keep_safe(self.store)
