"""The worker's use of the run's folder while it works: it reports progress, and looks for a request to stop."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Unpack

from training.store import storage
from training.store.records import Ending, Progress, ProgressChanges
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)


class Stopped(Exception):
    """The user asked the run to stop."""


class EndedElsewhere(Exception):
    """The run stopped or failed in a job or in a child process, which has logged the cause already."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.error or ending.status)
        self.ending = ending


class Monitor:
    def __init__(self, store: RunStore, progress: Progress | None = None) -> None:
        self.store = store
        self.progress = progress or Progress()

    def poll(self, ended: int = 0) -> None:
        """Raises `Stopped` if the user has asked for that. It ignores `ended`, which an episode loop's `watch` gets."""
        if self.store.is_stop_requested():
            raise Stopped

    def show(self, **changes: Unpack[ProgressChanges]) -> None:
        """Changes some fields of the run's progress."""
        self._publish(self.progress.model_copy(update=changes))

    def note(self, message: str) -> None:
        """Shows and logs what the run is doing or waiting for, and then polls."""
        if message != self.progress.note:
            logger.info(message)
        self.show(note=message)
        self.poll()

    def counter(self, total: int) -> Callable[[int], None]:
        """Returns a `watch` for the episode loop, which shows how many of `total` episodes have ended, and polls."""
        began = time.monotonic()

        def watch(ended: int) -> None:
            if ended != self.progress.done or total != self.progress.total:
                self.show(done=ended, total=total, note="", seconds_left=seconds_left(began, ended, total))
            self.poll()

        return watch

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Shows and times a phase. Unless it raises, marks it as finished and backs the run up."""
        self.poll()
        logger.info(f"Phase: {name}")
        self._publish(Progress(phase=name))
        began = time.monotonic()
        try:
            yield
        finally:
            seconds = self.store.state().seconds
            seconds[name] = seconds.get(name, 0) + time.monotonic() - began  # A resume adds to the earlier time.
            self.store.update(seconds=seconds)
        finished = self.store.state().finished
        if name not in finished:
            self.store.update(finished=[*finished, name])
        storage.back_up(self.store)

    def _publish(self, progress: Progress) -> None:
        if progress != self.progress:
            self.progress = progress
            self.store.update(progress=progress)


def seconds_left(began: float, done: int, total: int) -> float | None:
    """How long the rest of `total` items will take, at the pace since the `time.monotonic()` of `began`."""
    if not done:
        return None
    return (time.monotonic() - began) / done * (total - done)
