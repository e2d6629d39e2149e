"""Exports a run. Each export is written aside and then moved into place, so one that fails leaves nothing behind."""

import os
from pathlib import Path

from envs.core.errors import EnvlabError
from training.exports import submission
from training.exports.files import FILES, FORMATS, SUBMISSION
from training.exports.model import lack_of_model, write_model
from training.exports.placing import drafting, move, replace_contents
from training.store.example import is_temporary
from training.store.home import home, open_run
from training.store.run_store import RunStore


def export(run_id: str, kind: str = "report", out: Path | str | None = None) -> list[Path]:
    """Writes the run as `report`, `png`, `jsonl`, `csv`, `spec`, `script`, `submission` or `model`; returns the paths.

    `out` is a folder, by default the run's `exports`, or the path of the kind's first file. A submission is a folder
    of its own, or a zip file if `out` ends so. It holds the user's own code and tables. A model is a folder too.
    """
    if kind not in FORMATS:
        raise EnvlabError(f"A run cannot be exported as `{kind}`. The formats are: {', '.join(FORMATS)}.")
    store = open_run(run_id)
    names = FORMATS[kind]
    _require_possible(store, names)
    if kind == "model" and (lack := lack_of_model(store)):
        raise EnvlabError(f"The run {store.id} {lack}, so it gives no model.")
    if not out and (is_temporary(store, home()) or not os.access(store.folder, os.W_OK)):
        raise EnvlabError(f"{home()} is read-only, so the run has no room for exports. Give a path with `--out`.")
    target = Path(out) if out else store.folder / "exports"
    if kind == "model":
        return write_model(store, target if out else target / "model")
    if kind == "submission" and not _is_file_for(SUBMISSION, target):
        return _write_submission(store, target if out else target / "submission")
    return _write_files(store, dict(zip(names, _paths(target, names), strict=True)), for_owner=True)


def export_file(run_id: str, name: str, folder: Path, for_owner: bool = False) -> Path:
    """Writes one of the `FILES`, such as `loss.png`, into the folder.

    Only `for_owner` does a submission hold the user's own code and tables.
    """
    if name not in FILES:
        raise EnvlabError(f"There is no export called {name}.")
    store = open_run(run_id)
    _require_possible(store, [name])
    [path] = _write_files(store, {name: folder / name}, for_owner)
    return path


def _require_possible(store: RunStore, names: list[str]) -> None:
    for name in names:
        if not FILES[name].may_be_empty and (lack := FILES[name].lack(store)):
            wanted = "submission" if name == SUBMISSION else name
            raise EnvlabError(f"The run {store.id} {lack}, so it gives no {wanted}.")


def _write_files(store: RunStore, paths: dict[str, Path], for_owner: bool) -> list[Path]:
    """Writes each named file to its path. The paths are all in one folder."""
    with drafting(next(iter(paths.values())).parent) as draft:
        for name in paths:
            if name == SUBMISSION:
                submission.write_zip(store, draft / name, for_owner)
            else:
                FILES[name].write(store, draft / name)
        move({draft / name: path for name, path in paths.items()})
    return list(paths.values())


def _write_submission(store: RunStore, folder: Path) -> list[Path]:
    with drafting(folder) as draft:
        names = submission.write_folder(store, draft, for_owner=True)
        replace_contents(folder, draft, names)
    return [folder / name for name in names]


def _paths(target: Path, names: list[str]) -> list[Path]:
    """Where the files go. The target `a.csv` gives `a.csv` and `a-steps.csv`; a folder keeps their names."""
    first, *others = names
    if _is_file_for(first, target):
        return [target, *(target.with_name(f"{target.stem}-{name}") for name in others)]
    return [target / name for name in names]


def _is_file_for(name: str, target: Path) -> bool:
    return target.suffix == Path(name).suffix and not os.path.isdir(target)  # noqa: PTH112 - it never raises
