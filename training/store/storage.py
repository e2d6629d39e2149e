"""Keeps runs in `ENVLAB_STORAGE`, for a machine whose disk is lost on restart.

Such a folder may allow no lock, append or rename. So files are only ever written whole, and a numbered
archive, written last, holds the run's state and says which of them belong to it.
"""

import contextlib
import json
import os
import shutil
import tempfile
import zipfile
from pathlib import Path

from envs.core.errors import EnvlabError
from training.spec.settings import changed
from training.store.home import RUN_ID, home
from training.store.inputs import local_tables
from training.store.mirror import closed_files, is_final
from training.store.run_store import RunStore

MANIFEST = "manifest.json"


def storage() -> Path | None:
    return Path(folder).expanduser() if (folder := os.environ.get("ENVLAB_STORAGE")) else None


def _archives(folder: Path) -> list[Path]:
    """Newest first."""
    return sorted(folder.glob("state-*.zip"), reverse=True)


def save(store: RunStore, shelf: Path | None = None, with_checkpoint: bool = True) -> None:
    """Raises OSError, and then leaves the last copy whole."""
    if (shelf := shelf or storage()) is None:
        return
    folder = shelf / store.id
    with tempfile.TemporaryDirectory() as scratch:
        files = closed_files(store, Path(scratch))
        files = {name: path for name, path in files.items() if with_checkpoint or not name.startswith("checkpoints/")}
        with contextlib.suppress(EnvlabError):  # A table that has gone is no reason to lose the run.
            files |= {f"tables/{key}/{path.name}": path for key, path in local_tables(store.spec()).items()}
        sizes = {name: path.stat().st_size for name, path in files.items() if is_final(name)}
        for name, size in sizes.items():
            if not (folder / name).exists() or (folder / name).stat().st_size != size:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(files[name], folder / name)
        with zipfile.ZipFile(Path(scratch, "state.zip"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(MANIFEST, json.dumps(sizes))
            for name in files.keys() - sizes.keys():
                archive.write(files[name], name)
        folder.mkdir(parents=True, exist_ok=True)
        older = _archives(folder)
        number = int(older[0].stem.partition("-")[2]) + 1 if older else 1
        shutil.copyfile(Path(scratch, "state.zip"), folder / f"state-{number:08}.zip")
    for path in older:
        path.unlink()
    for path in folder.glob("checkpoints/*"):
        if not any(name.startswith(f"checkpoints/{path.name}/") for name in sizes):
            shutil.rmtree(path)


def forget(run_id: str) -> None:
    if shelf := storage():
        shutil.rmtree(shelf / run_id, ignore_errors=True)


def restore(shelf: Path | None = None) -> list[str]:
    """Brings back each stored run that this machine lacks, and returns the ids of those that it could not."""
    shelf, damaged = shelf or storage(), []
    for folder in sorted(shelf.glob("*")) if shelf else []:
        is_missing = RUN_ID.fullmatch(folder.name) and _archives(folder) and not (home() / folder.name).exists()
        if is_missing and not any(_unpack(archive) for archive in _archives(folder)):
            damaged.append(folder.name)
    return damaged


def _unpack(path: Path) -> bool:
    folder, target = path.parent, home() / path.parent.name
    try:
        home().mkdir(parents=True, exist_ok=True)
        room = tempfile.TemporaryDirectory(dir=home(), prefix=".")
    except OSError:  # A read-only home still shows the runs that it has.
        return False
    with room as scratch:
        try:
            store = RunStore(Path(scratch, folder.name))
            with zipfile.ZipFile(path) as archive:
                sizes = json.loads(archive.read(MANIFEST))
                archive.extractall(store.folder, [name for name in archive.namelist() if name != MANIFEST])
            for name, size in sizes.items():
                if ".." in name or (folder / name).stat().st_size != size:
                    return False
                (store.folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, store.folder / name)
            tables = {f"env.{name.split('/')[1]}": str(target / name) for name in sizes if name.startswith("tables/")}
            store.save_spec(changed(store.spec(), tables), store.provenance())
            store.revive()
            store.folder.rename(target)
        except Exception:  # Whatever is wrong with one archive must not keep the others, or the dashboard, away.
            return target.exists()
    return True
