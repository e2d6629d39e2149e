"""Exports of what a page shows: one comparison, or the episodes that match its filters."""

from pathlib import Path

from training.reports import tables
from training.reports.pages import report_page
from training.store.database import EpisodeFilter
from training.store.home import open_run


def write_report(run_id: str, path: Path, before: str, after: str, task: int | None) -> None:
    path.write_text(report_page(open_run(run_id), before, after, task), "utf-8")


def write_episodes(run_id: str, path: Path, wanted: EpisodeFilter) -> None:
    """As CSV or as JSON Lines, by the path's ending."""
    write = tables.write_episodes if path.suffix == ".csv" else tables.write_lines
    write(open_run(run_id), path, wanted)
