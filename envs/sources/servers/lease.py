"""A lock on a server's address, shared by every envlab process of this user.

Each connection holds it while it examines the server, since trial resets would spoil someone else's episode. A
connection that finds one slot, or one global episode, keeps it. The operating system frees it if the holder dies.
"""

import getpass
import tempfile
import time
from pathlib import Path

from filelock import FileLock, Timeout

from envs.core.errors import Busy
from envs.core.seeds import derive
from envs.sources.options import Notify

MAX_DISCOVERY_SECONDS = 60
NOTIFY_EVERY_SECONDS = 0.5


def scratch_folder() -> Path:
    """This user's private folder for locks and server logs."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "user"
    folder = Path(tempfile.gettempdir()) / f"envlab-{user}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


class Lease:
    def __init__(self, url: str) -> None:
        self.url = url
        key = derive(url.replace("//localhost", "//127.0.0.1"))
        self._lock = FileLock(scratch_folder() / f"{key:x}.lock", thread_local=False)
        self._holder_file = scratch_folder() / f"{key:x}.holder"

    def acquire(self, seconds: float, notify: Notify) -> None:
        """Waits `seconds` for a holder who keeps the lease, and then raises `Busy`.

        A holder who is only examining the server will soon be done, and is given longer, unless `seconds` is 0.
        """
        began = time.monotonic()
        while not self._try_lock():
            keeper = self._holder_file.read_text("utf-8") if self._holder_file.exists() else ""
            limit = seconds
            if seconds and not keeper:
                limit = max(seconds, MAX_DISCOVERY_SECONDS)
            holder = keeper or "another part of envlab"
            if time.monotonic() - began > limit:
                raise Busy(f"{self.url} plays one episode at a time, and {holder} holds it. Wait, or end that.")
            notify(f"Waiting for {self.url}, which {holder} holds.")
        self._holder_file.write_text("")

    def keep_as(self, holder: str) -> None:
        """Tells those who wait that the lease is being kept, and by whom."""
        self._holder_file.write_text(holder, "utf-8")

    def release(self) -> None:
        """Does nothing if the lease is not held."""
        self._lock.release()

    def _try_lock(self) -> bool:
        try:
            self._lock.acquire(timeout=NOTIFY_EVERY_SECONDS)
        except Timeout:
            return False
        return True
