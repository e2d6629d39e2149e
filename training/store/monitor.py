"""The worker's side of the run folder: progress out, and the request to stop in."""

import shutil
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from envs.core.errors import EnvlabError, Outage
from envs.core.secrets import redact
from training.models.memory import SMALLER, WAYS_OUT, is_out_of_memory
from training.store import storage
from training.store.records import Ending, Progress
from training.store.run_store import RESERVE_BYTES, RunStore

POLL_SECONDS = 0.25
DISK_FULL = ("No space left", "disk is full", "quota exceeded")


class Stopped(Exception):
    """The user asked the run to stop."""


def say(message: str) -> None:
    with suppress(OSError):  # On a full disk, there is more to save than the log.
        print(f"{time.strftime('%H:%M:%S')}  {redact(message)}", flush=True)


def keep_safe(store: RunStore) -> None:
    """Copies the run to the storage folder, if there is one. The run goes on if that fails."""
    try:
        storage.save(store)
    except OSError as error:
        say(f"Cannot copy the run to ENVLAB_STORAGE: {error}")


class Ended(Exception):
    """Another process has said how the run ended."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


def failure(error: Exception, store: RunStore) -> Ending:
    """Logs the error, and returns what it means for the run."""
    is_full = shutil.disk_usage(store.folder).free < RESERVE_BYTES or any(words in str(error) for words in DISK_FULL)
    store.free_room()
    if isinstance(error, Ended):
        return error.ending
    if isinstance(error, Stopped):
        say(f"Stopped. To go on: envlab resume {store.id}")
        return Ending(status="stopped")
    if is_full:
        return Ending(status="failed", error="The disk is full. The checkpoints are kept: free some space, and resume.")
    if isinstance(error, EnvlabError):
        say(str(error))
        # A server that was never sound is not merely away.
        health = store.health()
        resumable = isinstance(error, Outage) and "check" in store.state().finished and health and health.trainable
        return Ending(status="stopped" if resumable else "failed", error=redact(str(error)))
    say("".join(traceback.format_exception(error)))
    if is_out_of_memory(error):
        return Ending(
            status="failed",
            error=f"Out of memory; the checkpoints are kept. {WAYS_OUT}, and resume. Or {SMALLER}, in a new run.",
        )
    return Ending(status="failed", error=redact(f"The worker failed with {error!r}. See worker.log."))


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
            say(message)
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
        say(f"Phase: {name}")
        self.show(**dict(Progress(phase=name)))
        began = time.monotonic()
        try:
            yield
        finally:
            seconds = self.store.state().seconds
            self.store.update(seconds=seconds | {name: seconds.get(name, 0) + time.monotonic() - began})
        self.store.update(finished=[*dict.fromkeys([*self.store.state().finished, name])])
        keep_safe(self.store)
