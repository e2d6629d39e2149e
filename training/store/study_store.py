"""A study's folder, `.studies/ID/` in the home, and its backup in `ENVLAB_STORAGE`.

    design.json      the arms and seeds
    state.json       which runs it has, and whether it is stopped
    findings.json    a cache of what the finished runs show
    conductor.log

As with a run, each file of the backup is written once and whole. The state comes last, and under a new number.
"""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

from filelock import FileLock
from pydantic import BaseModel

from envs.core.errors import EnvlabError
from training.spec.settings import changed
from training.store.home import RUN_ID, home
from training.store.inputs import TABLE_SETTINGS, local_tables
from training.store.run_folder import write_atomically
from training.store.storage import storage
from training.store.study import ArmDesign, Design, Findings, StudyState

logger = logging.getLogger(__name__)

Record = TypeVar("Record", bound=BaseModel)
FOLDER = ".studies"  # No run's id begins with a dot.


class StudyStore:
    """It holds nothing in memory, so any number of threads and processes may each have one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = folder.name
        self.log_path = folder / "conductor.log"
        self._design_path = folder / "design.json"
        self._state_path = folder / "state.json"
        self._findings_path = folder / "findings.json"

    @classmethod
    def create(cls, study_id: str, design: Design, state: StudyState, tables: Path | None = None) -> Self:
        """Creates a study, with a copy of the folder `tables`. No reader finds it half made."""
        folder = home() / FOLDER / study_id
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            draft = cls(Path(scratch, study_id))
            draft.folder.mkdir()
            draft._design_path.write_text(design.model_dump_json(indent=2), "utf-8")
            draft._state_path.write_text(state.model_dump_json(indent=2), "utf-8")
            if tables and tables.exists():
                shutil.copytree(tables, draft.folder / tables.name)
            return cls(draft.folder.rename(folder))

    def design(self) -> Design:
        return self._read(self._design_path, Design)

    def state(self) -> StudyState:
        return self._read(self._state_path, StudyState)

    @contextmanager
    def editing(self) -> Iterator[StudyState]:
        """Gives the state to one writer at a time, and then saves and backs up its changes."""
        try:
            with FileLock(self.folder / ".lock"):
                state = self.state()
                unchanged = state.model_copy(deep=True)
                yield state
                if state != unchanged:
                    write_atomically(self._state_path, state.model_dump_json(indent=2))
                    self._back_up()
        except OSError as error:
            raise EnvlabError(f"Cannot write the study {self.id}: {error.strerror} ({self.folder}).") from error

    def findings(self, runs: list[str], work_out: Callable[[], Findings]) -> Findings:
        """The findings from these finished runs. One reader works them out, and the others wait for that."""
        with ExitStack() as lock:
            with suppress(OSError):  # In a home that cannot be written, reading is only slower.
                lock.enter_context(FileLock(self.folder / ".findings.lock"))
            with suppress(EnvlabError):
                cached = self._read(self._findings_path, Findings)
                if cached.runs == runs:
                    return cached
            findings = work_out()
            with suppress(OSError):
                write_atomically(self._findings_path, findings.model_dump_json())
            return findings

    def _read(self, path: Path, model: type[Record]) -> Record:
        try:
            return model.model_validate_json(path.read_bytes())
        except (OSError, ValueError) as error:
            first_line = str(error).partition("\n")[0]
            raise EnvlabError(f"Cannot read {path.name} of the study {self.id}: {first_line}") from error

    def _back_up(self) -> None:
        root = storage()
        if root is None:
            return
        backup = root / FOLDER / self.id
        try:
            older = _states(backup)
            if not older:
                backup.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._design_path, backup / self._design_path.name)
                _copy_tables(self.design(), backup)
            last_number = int(older[0].stem.removeprefix("state-")) if older else 0
            shutil.copyfile(self._state_path, backup / f"state-{last_number + 1:08}.json")
            for path in older:
                path.unlink()
        except OSError as error:
            logger.warning(f"Cannot copy the study to ENVLAB_STORAGE: {error}")


def study_stores() -> list[StudyStore]:
    """All studies, newest first."""
    folders = sorted((home() / FOLDER).glob("*/"), reverse=True)
    return [StudyStore(folder) for folder in folders if RUN_ID.fullmatch(folder.name)]


def is_study(study_id: str) -> bool:
    return bool(RUN_ID.fullmatch(study_id)) and any(store.id == study_id for store in study_stores())


def open_study(study_id: str) -> StudyStore:
    if not is_study(study_id):
        raise EnvlabError(f"There is no study `{study_id}` in {home()}. `envlab studies` lists those that are.")
    return StudyStore(home() / FOLDER / study_id)


def restore_studies() -> list[str]:
    """Restores each backed-up study that this machine lacks. Returns the ids of those that could not be restored."""
    root = storage()
    if root is None:
        return []
    failed = []
    for backup in sorted((root / FOLDER).glob("*/")):
        states = _states(backup)
        is_missing = RUN_ID.fullmatch(backup.name) and not is_study(backup.name)
        if states and is_missing and not any(_try_to_restore(state) for state in states):
            failed.append(backup.name)
    return failed


def _states(backup: Path) -> list[Path]:
    """The states of a backup, newest first."""
    return sorted(backup.glob(f"state-{'[0-9]' * 8}.json"), reverse=True)


def _table_folder(arm: ArmDesign, setting: str) -> Path:
    return Path("tables", arm.file_digests[f"env.{setting}"])


def _copy_tables(design: Design, backup: Path) -> None:
    """The user's tables would be lost with the disk too, and the runs that are still to come need them."""
    for arm in design.arms:
        with suppress(EnvlabError):  # A table that has gone is no reason to lose the study.
            for setting, path in local_tables(arm.spec).items():
                folder = backup / _table_folder(arm, setting)
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / path.name)


def _try_to_restore(state_path: Path) -> bool:
    """Returns whether the study exists afterwards. Another process may be restoring it at the same time."""
    backup = state_path.parent
    try:
        design = Design.model_validate_json((backup / "design.json").read_bytes())
        state = StudyState.model_validate_json(state_path.read_bytes())
        state.pid = None  # Its conductor was on a machine that is gone.
        for arm in design.arms:
            arm.spec = changed(arm.spec, _restored_table_settings(arm, backup))
        StudyStore.create(backup.name, design, state, backup / "tables")
    except (OSError, ValueError, EnvlabError) as error:
        logger.info(f"Cannot restore {state_path}: {error!r}")
    return is_study(backup.name)


def _restored_table_settings(arm: ArmDesign, backup: Path) -> dict[str, str]:
    """The settings that name the arm's tables where they will be once the study is restored."""
    settings = {}
    for setting in TABLE_SETTINGS:
        if f"env.{setting}" in arm.file_digests:
            table = _table_folder(arm, setting) / Path(getattr(arm.spec.env, setting)).name
            if (backup / table).exists():
                settings[f"env.{setting}"] = str(home() / FOLDER / backup.name / table)
    return settings
