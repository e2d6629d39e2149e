"""Backs runs up to `ENVLAB_STORAGE` and restores them, for a machine whose disk is lost on restart.

Such a folder may allow no lock, append or rename, so every file is written once and whole. A run's backup is

    adapter/, checkpoints/, tables/, ...   the files that never change, each copied once
    state-00000007.zip                     the files that do change, and a manifest with the sizes of the others

The archive is written last and under a new number, and only then are older ones deleted. So a backup that is cut
short leaves the previous one usable.
"""

import contextlib
import json
import logging
import os
import shutil
import tempfile
import zipfile
from pathlib import Path

from envs.core.errors import EnvlabError
from training.spec.settings import changed
from training.store import mirror
from training.store.home import RUN_ID, home
from training.store.inputs import local_tables
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)

MANIFEST = "manifest.json"


def storage() -> Path | None:
    """The folder in `ENVLAB_STORAGE`, if that is set."""
    folder = os.environ.get("ENVLAB_STORAGE")
    return Path(folder).expanduser() if folder else None


def back_up(store: RunStore) -> None:
    """Saves the run, and only logs a warning if that fails."""
    try:
        save(store)
    except OSError as error:
        logger.warning(f"Cannot copy the run to ENVLAB_STORAGE: {error}")


def save(store: RunStore, root: Path | None = None, with_checkpoint: bool = True) -> None:
    """Writes a backup of the run under `root`, by default `ENVLAB_STORAGE`. Does nothing if there is neither."""
    root = root or storage()
    if root is None:
        return
    backup = root / store.id
    with tempfile.TemporaryDirectory() as scratch:
        files = mirror.closed_files(store, Path(scratch)) | _table_files(store)
        if not with_checkpoint:
            files = {name: path for name, path in files.items() if not name.startswith("checkpoints/")}
        sizes = {name: path.stat().st_size for name, path in files.items() if mirror.is_immutable(name)}
        for name, size in sizes.items():
            if not _has_size(backup / name, size):
                _copy(files[name], backup / name)

        archive_path = Path(scratch, "state.zip")
        with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(MANIFEST, json.dumps(sizes))
            for name in files.keys() - sizes.keys():
                archive.write(files[name], name)
        older = _archives(backup)
        last_number = int(older[0].stem.removeprefix("state-")) if older else 0
        _copy(archive_path, backup / f"state-{last_number + 1:08}.zip")

    for path in older:
        path.unlink()
    for checkpoint in backup.glob("checkpoints/*"):
        if not any(name.startswith(f"checkpoints/{checkpoint.name}/") for name in sizes):
            shutil.rmtree(checkpoint)


def delete(run_id: str) -> None:
    """Deletes a run's backup, if it has one."""
    if root := storage():
        shutil.rmtree(root / run_id, ignore_errors=True)


def restore(root: Path | None = None) -> list[str]:
    """Restores each backed-up run that this machine lacks. Returns the ids of those that could not be restored."""
    root = root or storage()
    if root is None:
        return []
    failed = []
    for backup in sorted(root.glob("*")):
        archives = _archives(backup)
        is_missing = RUN_ID.fullmatch(backup.name) and not (home() / backup.name).exists()
        if archives and is_missing and not any(_try_to_restore(archive) for archive in archives):
            failed.append(backup.name)
    return failed


def _table_files(store: RunStore) -> dict[str, Path]:
    """The user's tables, which would be lost with the disk too, as `tables/SETTING/FILE`."""
    with contextlib.suppress(EnvlabError):  # A table that has gone is no reason to lose the run.
        return {f"tables/{setting}/{path.name}": path for setting, path in local_tables(store.spec()).items()}
    return {}


def _archives(backup: Path) -> list[Path]:
    """The archives of a backup, newest first."""
    return sorted(backup.glob("state-*.zip"), reverse=True)


def _try_to_restore(archive: Path) -> bool:
    """Returns whether the run exists afterwards. Another process may be restoring it at the same time."""
    target = home() / archive.parent.name
    try:
        home().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home(), prefix=".") as scratch:
            draft = RunStore(Path(scratch, target.name))
            _unpack(archive, draft, target)
            draft.folder.rename(target)
    except Exception as error:  # Neither a damaged archive nor a read-only home may keep the dashboard from starting.
        logger.info(f"Cannot restore {archive}: {error!r}")
    return target.exists()


def _unpack(archive_path: Path, draft: RunStore, target: Path) -> None:
    """Builds a run in `draft`, whose spec names its tables where they will be once it is moved to `target`."""
    backup = archive_path.parent
    with zipfile.ZipFile(archive_path) as archive:
        sizes = json.loads(archive.read(MANIFEST))
        archive.extractall(draft.folder, [name for name in archive.namelist() if name != MANIFEST])
    tables = {}
    for name, size in sizes.items():
        if ".." in name or not _has_size(backup / name, size):
            raise ValueError(f"{name} is not the file that the manifest lists")
        _copy(backup / name, draft.folder / name)
        if name.startswith("tables/"):
            setting = name.split("/")[1]
            tables[f"env.{setting}"] = str(target / name)
    draft.save_spec(changed(draft.spec(), tables), draft.provenance())
    mirror.reopen(draft)


def _has_size(path: Path, size: int) -> bool:
    return path.exists() and path.stat().st_size == size


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
