"""One lease an address, shared by every envlab process of this user.

Discovery holds it for a moment. Whoever finds a server with one slot or one global episode keeps it.
The operating system frees the lock of a holder that dies.
"""

import getpass
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from envs.core.errors import Busy
from envs.core.seeds import derive

DISCOVERY_SECONDS = 60


def scratch_folder() -> Path:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "user"
    folder = Path(tempfile.gettempdir()) / f"envlab-{user}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


@contextmanager
def lease(url: str, seconds: float, notify: Callable[[str], None]) -> Iterator[Callable[[str], object]]:
    """Gives a function with which to keep the lease under a name. Waits `seconds` for one who has done so."""
    stem = scratch_folder() / f"{derive(url.replace('//localhost', '//127.0.0.1')):x}"
    lock, note = FileLock(stem.with_suffix(".lock"), thread_local=False), stem.with_suffix(".holder")
    began = time.monotonic()
    while True:
        try:
            lock.acquire(timeout=0.5)
            break
        except Timeout:
            keeper = note.read_text("utf-8") if note.exists() else ""
            other = keeper or "another part of envlab"
            if time.monotonic() - began > (seconds if keeper or not seconds else max(seconds, DISCOVERY_SECONDS)):
                raise Busy(f"{url} plays one episode at a time, and {other} holds it. Wait, or end that.") from None
            notify(f"Waiting for {url}, which {other} holds.")
    try:
        note.write_text("")
        yield lambda holder: note.write_text(holder, "utf-8")
    finally:
        lock.release()
