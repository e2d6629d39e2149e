"""Writes a run as files to hand on: an offline report, pictures, tables, its spec, or a script for stock TRL."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from envs.core.errors import EnvlabError
from training.reports import tables
from training.reports.pages import report_page
from training.reports.pictures import write_curve
from training.reports.script import script
from training.spec.settings import to_toml
from training.store.example import is_temporary
from training.store.home import home, open_run
from training.store.run_store import RunStore


def _write_report(store: RunStore, path: Path) -> None:
    path.write_text(report_page(store), "utf-8")


def _write_spec(store: RunStore, path: Path) -> None:
    path.write_text(to_toml(store.spec()), "utf-8")


def _write_script(store: RunStore, path: Path) -> None:
    path.write_text(script(store.spec(), store.action_schema(), store.state().plan), "utf-8")


# For each kind of export, its files and the function that writes each.
FORMATS: dict[str, dict[str, Callable[[RunStore, Path], None]]] = {
    "report": {"report.html": _write_report},
    "png": {"reward.png": partial(write_curve, metric="reward"), "loss.png": partial(write_curve, metric="loss")},
    "jsonl": {"episodes.jsonl": tables.write_lines},
    "csv": {"episodes.csv": tables.write_episodes, "steps.csv": tables.write_steps},
    "spec": {"spec.toml": _write_spec},
    "script": {"train.py": _write_script},
}


def export(run_id: str, kind: str = "report", out: Path | str | None = None) -> list[Path]:
    """Writes the run as `report`, `png`, `jsonl`, `csv`, `spec` or `script`, and returns the paths written.

    `out` is a folder, by default the run's `exports`, or the path of the kind's first file.
    """
    if kind not in FORMATS:
        raise EnvlabError(f"A run cannot be exported as `{kind}`. The formats are: {', '.join(FORMATS)}.")
    store = open_run(run_id)
    if not out and (is_temporary(store, home()) or not os.access(store.folder, os.W_OK)):
        raise EnvlabError(f"{home()} is read-only, so the run has no room for exports. Give a path with `--out`.")
    target = Path(out) if out else store.folder / "exports"
    paths = _paths(target, list(FORMATS[kind]))
    try:
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, write in zip(paths, FORMATS[kind].values(), strict=True):
            write(store, path)
    except OSError as error:
        raise EnvlabError(f"Cannot write to {target}: {error.strerror}.") from error
    return paths


def _paths(target: Path, names: list[str]) -> list[Path]:
    """Where the files go. The target `a.csv` gives `a.csv` and `a-steps.csv`; a folder keeps their names."""
    first, *others = names
    if target.suffix == Path(first).suffix and not target.is_dir():
        return [target, *(target.with_name(f"{target.stem}-{name}") for name in others)]
    return [target / name for name in names]


def export_file(run_id: str, name: str, folder: Path) -> Path:
    """Writes one of the files in `FORMATS`, such as `loss.png`, into the folder."""
    for writers in FORMATS.values():
        if name in writers:
            writers[name](open_run(run_id), folder / name)
            return folder / name
    raise EnvlabError(f"There is no export called {name}.")
