"""A line on each run, for menus and for the table of all runs. Pages ask for these every second."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envs.core.errors import EnvlabError
from envs.sources.address import read_source
from training.reports import words
from training.reports.story import short
from training.store.example import EXAMPLE_ID
from training.store.home import open_run, short_id, stores
from training.store.report import Report
from training.store.run_store import RunStore
from training.store.state import State


@dataclass(frozen=True)
class RunRow:
    id: str
    state: State | None = None  # None if the run is damaged
    source: str = ""
    player: str = ""  # the model, or the policy that was evaluated
    report: Report | None = None  # without its tasks, which are most of it

    @property
    def environment(self) -> str:
        return short(self.source)

    @property
    def title(self) -> str:
        if self.state is None:
            return self.id
        return self.state.name or f"{'Evaluation' if self.state.policy else 'Run'} {short_id(self.id)}"

    @property
    def label(self) -> str:
        """A description by which a person picks the run from a menu."""
        state = self.state
        if state is None:
            return f"{self.id} (damaged)"
        if state.example:
            return f"Example run · {self.source}"
        title = state.name or (f"evaluation of {state.policy}" if state.policy else self.environment)
        return f"{title} · {words.date(state.created)} · {short_id(self.id)}"


_ended: dict[Path, tuple[object, RunRow]] = {}  # each with the stamp of its files
_lock = threading.Lock()


def row_of(store: RunStore) -> RunRow:
    """A run that has ended is read again only when its files change."""
    stamp = _stamp(store)
    with _lock:
        known_stamp, row = _ended.get(store.folder, (None, None))
    if row and known_stamp == stamp:
        return row
    try:
        state = store.state()
        spec = store.spec()
        report = store.report() if state.status == "done" else None
    except EnvlabError:
        return RunRow(store.id)
    report = report and report.model_copy(update={"tasks": []})
    row = RunRow(store.id, state, spec.env.source, short(state.policy or spec.model.name), report)
    if not state.is_live:
        with _lock:
            _ended[store.folder] = (stamp, row)
    return row


def _stamp(store: RunStore) -> list[tuple[int, int]]:
    stamp = []
    for path in (store.database_path, store.database_path.with_name(f"{store.database_path.name}-wal")):
        with suppress(OSError):
            status = path.stat()
            stamp.append((status.st_mtime_ns, status.st_size))
    return stamp


def stores_with_example() -> list[RunStore]:
    """Newest first, and the recorded example last."""
    found = stores()
    with suppress(EnvlabError, OSError):
        found.append(open_run(EXAMPLE_ID))
    return found


def run_rows() -> list[RunRow]:
    return [row_of(store) for store in stores_with_example()]


def run_label(run_id: str) -> str:
    return row_of(open_run(run_id)).label


def run_labels() -> dict[str, str]:
    """Every run's label, by its id."""
    return {row.id: row.label for row in run_rows()}


def trained_run_labels() -> dict[str, str]:
    """As `run_labels`, for the runs that have a trained adapter."""
    return {store.id: row_of(store).label for store in stores_with_example() if store.adapter.exists()}


def newest_run(source: str | None = None) -> str:
    """The id of the newest run, of all or on one environment, or "" if there is none."""
    with suppress(EnvlabError):
        source = source and read_source(source).name
    return next((row.id for row in run_rows() if source in (None, row.source)), "")
