"""`run.db`: its tables, its format version, and the queries over logged episodes."""

import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envs.core.errors import EnvlabError
from envs.core.identity import TaskIdentity
from envs.core.observation import leaves, readable
from envs.core.records import Episode

FORMAT_VERSION = 1
TABLES = """
CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE steps (step INTEGER PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE episodes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, phase TEXT, step INTEGER, "group" INTEGER, policy TEXT, task TEXT,
    family TEXT, score REAL, advantage REAL, end_reason TEXT, turns INTEGER, opening INTEGER, preview TEXT
);
CREATE INDEX episodes_by_place ON episodes (phase, step, "group");
CREATE INDEX episodes_by_opening ON episodes (opening, phase);
CREATE TABLE transcripts (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE VIRTUAL TABLE words USING fts5 (text, content='');
"""
ORDERS = {
    "logged": "id",
    "newest": "id DESC",
    "highest score": "score DESC NULLS LAST, id",
    "lowest score": "score NULLS LAST, id",
    "highest advantage": "advantage DESC NULLS LAST, id",
    "lowest advantage": "advantage NULLS LAST, id",
}


class DamagedRun(EnvlabError):
    pass


@dataclass(frozen=True)
class EpisodeFilter:
    """`task` matches a part of the task's name, and `text` a phrase of observations and completions."""

    phase: str | None = None
    step: int | None = None
    group: int | None = None
    policy: str | None = None
    task: str | None = None
    family: str | None = None
    end_reason: str | None = None
    min_score: float | None = None
    max_score: float | None = None
    text: str | None = None

    def sql(self) -> tuple[str, list[Any]]:
        tests = {
            "task": "instr(task, ?)",
            "min_score": "score >= ?",
            "max_score": "score <= ?",
            "text": "id IN (SELECT rowid FROM words WHERE words MATCH ?)",
        }
        values = {name: value for name, value in vars(self).items() if value not in (None, "")}
        if self.text:
            values["text"] = '"{}"*'.format(self.text.replace('"', " ").replace("\0", " "))
        return " AND ".join(tests.get(name, f'"{name}" = ?') for name in values) or "1", list(values.values())


@dataclass(frozen=True)
class Listed:
    """An episode as a row of a list, without its transcript."""

    id: int
    phase: str
    step: int
    group: int
    policy: str
    task: str
    family: str
    score: float | None
    advantage: float | None
    end_reason: str
    turns: int
    opening: int
    preview: str


def create(path: Path) -> None:
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; {TABLES} PRAGMA user_version = {FORMAT_VERSION};")


def _open(path: Path, locking: str = "NORMAL") -> sqlite3.Connection:
    """Opens the database, even where SQLite cannot make the file in which connections share the log's index.

    On a full disk, one connection alone needs no such file. In a read-only folder, a database without a log is whole.
    """
    path = path.resolve()
    is_writable = os.access(path.parent, os.W_OK)
    if not is_writable and not path.with_name(f"{path.name}-wal").exists():
        return sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
    connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=30)
    try:
        connection.executescript(f"PRAGMA locking_mode = {locking}; PRAGMA synchronous = NORMAL; PRAGMA user_version;")
    except sqlite3.DatabaseError as error:
        connection.close()
        if locking == "NORMAL" and error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
            return _open(path, "EXCLUSIVE")
        if not is_writable and error.sqlite_errorname.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
            # The log was copied without its index. A connection that takes no locks builds one in memory.
            connection = sqlite3.connect(f"{path.as_uri()}?mode=ro&vfs=unix-none", uri=True)
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            return connection
        raise
    return connection


@contextmanager
def transaction(path: Path) -> Iterator[sqlite3.Connection]:
    run = path.parent.name
    try:
        with closing(_open(path)) as connection:
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise DamagedRun(f"The run {run} was stored by a newer envlab (format {version}). Upgrade to open it.")
            with connection:
                yield connection
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "") == "SQLITE_READONLY":
            raise EnvlabError(
                f"The run {run} is read-only. To change it, copy {path.parent} to a home that is not."
            ) from error
        raise DamagedRun(f"Cannot use the run {run}: {error} ({path}).") from error


def insert_episodes(connection: sqlite3.Connection, episodes: Iterable[Episode], identity: TaskIdentity) -> None:
    for e in episodes:
        preview = " → ".join(turn.completion for turn in e.turns)[:320]
        row = (e.phase, e.step, e.group, e.policy, e.task, e.family, e.score, e.advantage, e.end_reason)
        number = connection.execute(
            f"INSERT INTO episodes VALUES (NULL{', ?' * 12})", (*row, len(e.turns), identity.opening(e), preview)
        ).lastrowid
        connection.execute(
            "INSERT INTO transcripts VALUES (?, ?)", (number, zlib.compress(e.model_dump_json().encode()))
        )
        said = [str(value) for each in e.observations for _, value in leaves(readable(each)) if value is not None]
        said += [f"{turn.completion} {turn.error or ''}" for turn in e.turns]
        connection.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (number, "\n".join(said)))


def index_openings(connection: sqlite3.Connection, identity: TaskIdentity) -> None:
    """Fingerprints every logged episode anew, for when the environment's noise has been measured."""
    rows = connection.execute("SELECT id, data FROM transcripts")
    openings = [(identity.opening(read_transcript(data)), number) for number, data in rows]
    connection.executemany("UPDATE episodes SET opening = ? WHERE id = ?", openings)


def delete_episodes(connection: sqlite3.Connection, where: str, values: list[Any]) -> None:
    """Their words stay in the index, harmlessly: ids are never used again."""
    connection.execute(f"DELETE FROM transcripts WHERE id IN (SELECT id FROM episodes WHERE {where})", values)
    connection.execute(f"DELETE FROM episodes WHERE {where}", values)


def read_transcript(data: bytes) -> Episode:
    return Episode.model_validate_json(zlib.decompress(data))
