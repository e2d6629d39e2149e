"""A run's episodes and steps as CSV, and its episodes as JSON Lines."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from envs.core.records import Episode
from training.spec.settings import as_text
from training.store.database import EpisodeFilter
from training.store.records import Step
from training.store.run_store import RunStore

EPISODE_COLUMNS = ("phase", "step", "group", "policy", "task", "family", "score", "advantage", "end_reason")
TURN_COLUMNS = ("observation", "completion", "action", "reward", "parts", "error")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_lines(store: RunStore, path: Path, wanted: EpisodeFilter | None = None) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{episode.model_dump_json()}\n" for episode in store.episodes(wanted))


def write_episodes(store: RunStore, path: Path, wanted: EpisodeFilter | None = None) -> None:
    """Writes a row for each turn. An episode without turns gets one row, with the turn's columns empty."""
    _write(path, ("episode", *EPISODE_COLUMNS, "turn", *TURN_COLUMNS), _turn_rows(store.episodes(wanted)))


def _turn_rows(episodes: Iterable[Episode]) -> Iterator[list[Any]]:
    for episode_number, episode in enumerate(episodes, 1):
        episode_cells = [episode_number, *(getattr(episode, column) for column in EPISODE_COLUMNS)]
        if not episode.turns:
            yield [*episode_cells, 1, *(None for _ in TURN_COLUMNS)]
        for turn_number, turn in enumerate(episode.turns, 1):
            yield [*episode_cells, turn_number, *(getattr(turn, column) for column in TURN_COLUMNS)]


def write_steps(store: RunStore, path: Path) -> None:
    """Writes a row for each training step."""
    _write(path, Step.model_fields, (step.model_dump().values() for step in store.steps()))


def _write(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    """The value as a cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if value is None or isinstance(value, int | float):
        return value
    text = as_text(value)
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_STARTS) else text
