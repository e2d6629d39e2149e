"""Opens a SQLite file that is in WAL mode, also on a full disk or in a read-only folder.

In WAL mode a database has two side files: the write-ahead log (`-wal`), and an index of that log which connections
share (`-shm`). SQLite creates them on opening, even to read, so a plain `connect` fails where it cannot write.
"""

import os
import sqlite3
from pathlib import Path
from typing import Literal

LOCK_TIMEOUT_SECONDS = 30


def connect(path: Path) -> sqlite3.Connection:
    """Opens an existing database, for writing if its folder allows that."""
    path = path.resolve()
    is_writable = os.access(path.parent, os.W_OK)
    has_log = path.with_name(f"{path.name}-wal").exists()
    if not is_writable and not has_log:
        return sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
    try:
        return _connect_for_writing(path, "NORMAL")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
            # The disk has no room for the shared index. A connection that excludes all others needs none.
            return _connect_for_writing(path, "EXCLUSIVE")
        if not is_writable and primary_code(error) in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            # The log was copied without its index. A connection that takes no locks builds one in memory.
            connection = sqlite3.connect(f"{path.as_uri()}?mode=ro&vfs=unix-none", uri=True)
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            return connection
        raise


def primary_code(error: sqlite3.Error) -> int:
    """SQLite's result code without its extension, which is in the higher bytes. 0 if Python raised the error itself."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _connect_for_writing(path: Path, locking: Literal["NORMAL", "EXCLUSIVE"]) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=LOCK_TIMEOUT_SECONDS)
    try:
        connection.execute(f"PRAGMA locking_mode = {locking}")
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA user_version").fetchone()  # SQLite opens the side files only on the first read.
    except sqlite3.DatabaseError:
        connection.close()
        raise
    return connection
