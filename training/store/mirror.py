"""Copies of a run that is in progress: for a job, which trains on one, and for `ENVLAB_STORAGE`, which keeps one."""

import sqlite3
from contextlib import closing
from pathlib import Path

from training.store import episode_tables
from training.store.records import Ending
from training.store.run_folder import COMPLETE
from training.store.run_store import RunStore
from training.store.state import read_state

# The rows of `state` that belong to this machine. A job's copy has its own, or outdated ones.
LOCAL_KEYS = ("name", "by_visitor", "status", "error", "pid", "process_started", "queued_at", "job")


def closed_files(store: RunStore, scratch: Path) -> dict[str, Path]:
    """The files that make a copy of the run, by their names in its folder. Of the checkpoints, only the last.

    The database is a snapshot, written to `scratch`. A copy that is made in this order and cut short is still
    consistent: a checkpoint's marker follows its files, and the database comes last.
    """
    snapshot = scratch / store.database_path.name
    _snapshot_database(store, snapshot)
    paths = []
    for folder in (store.start, store.sft, store.last_checkpoint(), store.adapter):
        if folder:
            paths += sorted(folder.rglob("*"), key=lambda path: path.name == COMPLETE)
    paths += [store.report_path, store.log_path, store.spec_path]
    files = {path.relative_to(store.folder).as_posix(): path for path in paths if path.is_file()}
    return files | {snapshot.name: snapshot}


def is_immutable(name: str) -> bool:
    """Whether a file of a run never changes once it is written. Those are the files of adapters and checkpoints."""
    return "/" in name


def reopen(store: RunStore) -> None:
    """Makes a restored copy usable. If it was running, its worker was on a machine that is gone."""
    with closing(sqlite3.connect(store.database_path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    if store.stored_state().is_live:
        store.update(status="stopped", error="The machine was restarted.", pid=None)


def merge_database(store: RunStore, copy: Path) -> Ending | None:
    """Takes the steps, episodes and state of a job's copy of the run. Returns how that ended, if it has.

    The local rows are never written, so a change that is made to them meanwhile is not lost.
    """
    is_remote = f"key NOT IN ({', '.join('?' for _ in LOCAL_KEYS)})"
    with store.transaction() as connection:
        connection.execute("ATTACH ? AS remote", [str(copy.resolve())])
        connection.execute(f"DELETE FROM main.state WHERE {is_remote}", LOCAL_KEYS)
        connection.execute(f"INSERT INTO main.state SELECT * FROM remote.state WHERE {is_remote}", LOCAL_KEYS)
        connection.execute("DELETE FROM main.steps")
        connection.execute("INSERT INTO main.steps SELECT * FROM remote.steps")
        episode_tables.copy_from(connection, "remote")
        remote = read_state(connection, "remote")
    return None if remote.is_live else Ending(status=remote.status, error=remote.error)


def _snapshot_database(store: RunStore, target: Path) -> None:
    """Writes a consistent copy of the database as a single file, without the side files of WAL mode."""
    target.unlink(missing_ok=True)
    with store.transaction() as connection, closing(sqlite3.connect(target)) as copy:
        connection.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
