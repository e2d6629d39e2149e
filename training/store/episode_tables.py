"""The SQL over logged episodes. An episode has one row in each of the tables `episodes`, `transcripts` and `words`."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from sqlite3 import Connection
from typing import NamedTuple

from envs.core.identity import TaskIdentity
from envs.core.observation import leaves, readable
from envs.core.records import Episode
from training.store.database import ORDERS, Condition, sequence_word

MAX_PREVIEW_CHARS = 320
MAX_FAMILIES = 200

# Episodes by their stored bytes. Runs of one environment log many equal ones, such as those of their baselines.
Parsed = dict[bytes, Episode]


@dataclass(frozen=True)
class EpisodeRow:
    """A row of the table `episodes`: what a list shows of an episode, without its transcript."""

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


class Page(NamedTuple):
    rows: list[EpisodeRow]
    total: int  # how many episodes match, on all pages


def insert(connection: Connection, episodes: Iterable[Episode], identity: TaskIdentity) -> None:
    for episode in episodes:
        row = [
            episode.phase,
            episode.step,
            episode.group,
            episode.policy,
            episode.task,
            episode.family,
            episode.score,
            episode.advantage,
            episode.end_reason,
            len(episode.turns),
            identity.opening(episode),
            " → ".join(turn.completion for turn in episode.turns)[:MAX_PREVIEW_CHARS],
        ]
        placeholders = ", ".join("?" for _ in row)
        episode_id = connection.execute(f"INSERT INTO episodes VALUES (NULL, {placeholders})", row).lastrowid
        transcript = zlib.compress(episode.model_dump_json().encode())
        _insert_transcript(connection, episode_id, transcript, episode)


def delete(connection: Connection, where: Condition) -> None:
    """Deletes the matching episodes. Their words stay in the index, harmlessly: an id is never used again."""
    connection.execute(f"DELETE FROM transcripts WHERE id IN (SELECT id FROM episodes WHERE {where.sql})", where.values)
    connection.execute(f"DELETE FROM episodes WHERE {where.sql}", where.values)


def rehash_openings(connection: Connection, identity: TaskIdentity) -> None:
    """Hashes every episode's first observation again. Call when the environment's noisy fields have been measured."""
    rows = connection.execute("SELECT id, data FROM transcripts")
    openings = [(identity.opening(_read_transcript(data)), episode_id) for episode_id, data in rows]
    connection.executemany("UPDATE episodes SET opening = ? WHERE id = ?", openings)


def copy_from(connection: Connection, schema: str) -> None:
    """Makes the episodes equal those of the attached database `schema`, which began as a copy of this one."""
    connection.execute("DELETE FROM main.episodes")
    connection.execute(f"INSERT INTO main.episodes SELECT * FROM {schema}.episodes")
    connection.execute(f"DELETE FROM main.transcripts WHERE id NOT IN (SELECT id FROM {schema}.transcripts)")
    # The full-text index keeps no text and so cannot be copied. Each new transcript is indexed here instead.
    new = f"SELECT id, data FROM {schema}.transcripts WHERE id NOT IN (SELECT id FROM main.transcripts)"
    for episode_id, transcript in connection.execute(new).fetchall():
        _insert_transcript(connection, episode_id, transcript, _read_transcript(transcript))


def select(connection: Connection, where: Condition, parsed: Parsed | None = None) -> Iterator[Episode]:
    query = f"SELECT data FROM episodes JOIN transcripts USING (id) WHERE {where.sql} ORDER BY id"
    for [transcript] in connection.execute(query, where.values):
        if parsed is None:
            yield _read_transcript(transcript)
        else:
            if transcript not in parsed:
                parsed[transcript] = _read_transcript(transcript)
            yield parsed[transcript]


def select_page(connection: Connection, where: Condition, order: str, skip: int, size: int) -> Page:
    query = f"SELECT * FROM episodes WHERE {where.sql} ORDER BY {ORDERS[order]} LIMIT ? OFFSET ?"
    rows = [EpisodeRow(*row) for row in connection.execute(query, [*where.values, size, skip])]
    [total] = connection.execute(f"SELECT count(*) FROM episodes WHERE {where.sql}", where.values).fetchone()
    return Page(rows, total)


def select_families(connection: Connection) -> list[str]:
    rows = connection.execute("SELECT DISTINCT family FROM episodes LIMIT ?", [MAX_FAMILIES])
    return sorted(family for [family] in rows)


def select_groups_seen_in_training(connection: Connection, where: Condition) -> set[int]:
    query = f"""
        SELECT "group" FROM episodes WHERE {where.sql} AND EXISTS (
            SELECT 1 FROM episodes AS trained
            WHERE trained.opening = episodes.opening AND trained.phase IN ('train', 'teacher')
        )
    """
    return {group for [group] in connection.execute(query, where.values)}


def _insert_transcript(connection: Connection, episode_id: int | None, transcript: bytes, episode: Episode) -> None:
    connection.execute("INSERT INTO main.transcripts VALUES (?, ?)", (episode_id, transcript))
    connection.execute("INSERT INTO main.words (rowid, text) VALUES (?, ?)", (episode_id, _searchable_text(episode)))


def _searchable_text(episode: Episode) -> str:
    lines = []
    for observation in episode.observations:
        lines += [str(value) for _, value in leaves(readable(observation)) if value is not None]
    lines += [f"{turn.completion} {turn.error or ''}" for turn in episode.turns]
    if episode.sequence:
        lines.append(sequence_word(episode.sequence))
    return "\n".join(lines)


def _read_transcript(transcript: bytes) -> Episode:
    return Episode.model_validate_json(zlib.decompress(transcript))
