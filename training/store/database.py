"""`run.db`: its tables, its format version, and the ways to select and order its episodes."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from envs.core.errors import EnvlabError
from envs.core.seeds import derive
from training.store import sqlite_files

FORMAT_VERSION = 1
TABLES = """
-- One row for each field of `State`, and for `health` and `action_schema`. Values are JSON.
CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE steps (step INTEGER PRIMARY KEY, data TEXT NOT NULL);

-- What a list of episodes shows and is filtered by. `opening` is a hash of the first observation.
CREATE TABLE episodes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, phase TEXT, step INTEGER, "group" INTEGER, policy TEXT, task TEXT,
    family TEXT, score REAL, advantage REAL, end_reason TEXT, turns INTEGER, opening INTEGER, preview TEXT
);
CREATE INDEX episodes_by_place ON episodes (phase, step, "group");
CREATE INDEX episodes_by_opening ON episodes (opening, phase);

-- Each whole episode as compressed JSON, and a full-text index of it, both under the episode's id.
CREATE TABLE transcripts (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE VIRTUAL TABLE words USING fts5 (text, content='');
"""
# The orders in which episodes can be listed, each with its ORDER BY clause.
ORDERS = {
    "logged": "id",
    "newest": "id DESC",
    "highest score": "score DESC NULLS LAST, id",
    "lowest score": "score NULLS LAST, id",
    "highest advantage": "advantage DESC NULLS LAST, id",
    "lowest advantage": "advantage NULLS LAST, id",
}
# The fields of `EpisodeFilter` that are not a test for equality with the column of their name.
_TESTS = {
    "task": "instr(task, ?)",
    "min_score": "score >= ?",
    "max_score": "score <= ?",
    "sequence": "id IN (SELECT rowid FROM words WHERE words MATCH ?)",
    "text": "id IN (SELECT rowid FROM words WHERE words MATCH ?)",
}


class DamagedRun(EnvlabError):
    """A file of the run cannot be read or written, or was stored by a newer envlab."""


class Condition(NamedTuple):
    """A WHERE clause, and the values of its placeholders."""

    sql: str
    values: list[Any]


@dataclass(frozen=True)
class EpisodeFilter:
    """Selects the episodes that match every field which is set."""

    phase: str | None = None
    step: int | None = None
    group: int | None = None
    policy: str | None = None
    task: str | None = None  # a part of the task's name
    family: str | None = None
    end_reason: str | None = None
    min_score: float | None = None
    max_score: float | None = None
    text: str | None = None  # a phrase in an observation or a completion
    sequence: str | None = None

    def condition(self) -> Condition:
        values = {name: value for name, value in asdict(self).items() if value not in (None, "")}
        if self.text:
            # In quotes, FTS5 reads no operators. The star lets the last word be unfinished.
            phrase = self.text.replace('"', " ").replace("\0", " ")
            values["text"] = f'"{phrase}"*'
        if self.sequence:
            values["sequence"] = sequence_word(self.sequence)
        tests = [_TESTS.get(name, f'"{name}" = ?') for name in values]
        return Condition(" AND ".join(tests) or "TRUE", list(values.values()))


def sequence_word(sequence: str) -> str:
    """The word under which the full-text index finds the episodes of a sequence. It begins like no real word."""
    return f"0q{derive(sequence):x}"


def create(path: Path) -> None:
    """Creates an empty database. WAL mode lets the dashboard read while the worker writes."""
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; {TABLES} PRAGMA user_version = {FORMAT_VERSION};")


@contextmanager
def transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Yields a connection whose writes are committed together, and turns SQLite's errors into messages."""
    run_id = path.parent.name
    try:
        with closing(sqlite_files.connect(path)) as connection:
            [version] = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise DamagedRun(
                    f"The run {run_id} was stored by a newer envlab (format {version}). Upgrade to open it."
                )
            with connection:
                yield connection
    except sqlite3.DatabaseError as error:
        if sqlite_files.primary_code(error) == sqlite3.SQLITE_READONLY:
            raise EnvlabError(
                f"The run {run_id} is read-only. To change it, copy {path.parent} to a home that is not."
            ) from error
        raise DamagedRun(f"Cannot use the run {run_id}: {error} ({path}).") from error
