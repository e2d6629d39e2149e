"""Starts, stops and resumes studies. A study's conductor is detached, and outlives whoever started it."""

import logging
import string
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from envs.core.errors import EnvlabError
from envs.health.report import counted
from training.pipeline import launch, preflight
from training.pipeline.studies.slots import read_slots, status_of, store_of
from training.spec.grid import GridPoint, error_with, make_grid
from training.spec.settings import changed
from training.store import inputs, storage
from training.store.home import home
from training.store.study import ArmDesign, Design, Slot, StudyState
from training.store.study_store import StudyStore, open_study, restore_studies, study_stores

logger = logging.getLogger(__name__)

CONDUCTOR_SCRIPT = Path(__file__).resolve().with_name("conductor_main.py")
MAX_RUNS = 200


def start(settings: Mapping[str, Any], seeds: int, vary: Iterable[str]) -> str:
    """Validates every arm, starts the study, and returns its id at once.

    If the same study is under way or was interrupted, that one goes on, and no second is started.
    """
    design = _make_design(settings, seeds, vary)
    try:
        home().mkdir(parents=True, exist_ok=True)
        with FileLock(home() / ".studies.lock"):
            store = _unfinished_twin(design) or _create(design)
            _resume_if_interrupted(store)
    except OSError as error:
        raise EnvlabError(
            f"Cannot write a study to {home()}: {error.strerror}. Set ENVLAB_HOME to another folder."
        ) from error
    return store.id


def stop(study_id: str) -> None:
    """Stops the study's run at a checkpoint, and starts no other. It returns at once."""
    with open_study(study_id).editing() as state:
        if state.ended_with is not None:
            return
        state.is_stopped = True
    for run in read_slots(state):  # The conductor would do this too, but may have died.
        if run.id and run.status in ("queued", "running"):
            store_of(run.id).request_stop()


def resume(study_id: str) -> None:
    """Goes on with a study, and tries again each run that failed, was stopped or was deleted. It returns at once.

    A study that is running or done is left as it is.
    """
    store = open_study(study_id)
    with store.editing() as state:
        runs = read_slots(state)
        status = status_of(state, runs)
        is_run_stopping = any(
            run.id and run.status in ("queued", "running") and store_of(run.id).is_stop_requested() for run in runs
        )
        if status == "stopping" or (status == "stopped" and is_run_stopping):
            raise EnvlabError(f"The study {study_id} is still stopping. Resume it once it has stopped.")
        if status in ("running", "done"):
            return
        slots = []
        for slot, run in zip(state.slots, runs, strict=True):
            if run.status == "done":
                slots.append(slot)
            elif slot.role == "train" or run.id:  # The conductor plans a missing evaluation again, if it is needed.
                slots.append(slot.model_copy(update={"run": run.id, "outcome": None, "error": None}))
        state.slots = slots
        _hand_to_conductor(store, state)


def resume_interrupted() -> list[str]:
    """Restores the backed-up studies, goes on with those that a restart cut short, and returns the ids of these.

    A study that was stopped stays so. It never raises, so that no study keeps the dashboard from starting.
    """
    storage.restore()  # A run that was not restored would be trained again.
    for study_id in restore_studies():
        logger.warning(f"Cannot restore the study {study_id} from ENVLAB_STORAGE.")
    resumed = []
    for store in reversed(study_stores()):
        try:
            if _is_interrupted(store.state()) and _resume_if_interrupted(store):
                resumed.append(store.id)
        except EnvlabError as error:
            logger.warning(str(error))
    return resumed


def spawn(store: StudyStore) -> int:
    """Starts a conductor, and returns its process's id."""
    return launch.start_detached(CONDUCTOR_SCRIPT, store.folder, store.log_path).pid


def _is_interrupted(state: StudyState) -> bool:
    return not state.is_live and not state.is_stopped and state.ended_with is None


def _resume_if_interrupted(store: StudyStore) -> bool:
    with store.editing() as state:
        is_interrupted = _is_interrupted(state)
        if is_interrupted:
            _hand_to_conductor(store, state)
    return is_interrupted


def _hand_to_conductor(store: StudyStore, state: StudyState) -> None:
    """Call it while editing the state, so that no study ever has two conductors."""
    state.is_stopped = False
    state.ended_with = None
    state.error = None
    state.pid = spawn(store)
    with suppress(psutil.Error):  # If it has died already, the study reads as interrupted.
        state.process_started = psutil.Process(state.pid).create_time()


def _make_design(settings: Mapping[str, Any], seeds: int, vary: Iterable[str]) -> Design:
    if isinstance(seeds, bool) or not isinstance(seeds, int) or seeds < 1:
        raise EnvlabError(f"The number of seeds cannot be {seeds!r}. Give a whole number from 1, such as 5.")
    grid = make_grid(settings, vary)
    if len(grid) * seeds > MAX_RUNS:
        raise EnvlabError(f"That makes {len(grid) * seeds} runs, and a study takes {MAX_RUNS}. Use fewer seeds.")
    first = grid[0].spec
    changed(first, {"seed": first.seed + seeds - 1})  # Raises if the last seed is out of range.
    arms = [_make_arm(name, point) for name, point in zip(string.ascii_uppercase, grid, strict=False)]
    return Design(seeds=list(range(first.seed, first.seed + seeds)), arms=arms)


def _make_arm(name: str, point: GridPoint) -> ArmDesign:
    if point.spec.job.flavor:
        raise EnvlabError("A study runs on this machine, since `job.max_cost` agrees to one job. Unset `job.flavor`.")
    if point.spec.publish.repo:
        raise EnvlabError("Each run would overwrite the last. Unset `publish.repo`, and publish one run afterwards.")
    try:
        spec = preflight.for_training(point.spec)
        return ArmDesign(name=name, settings=point.settings, spec=spec, file_digests=inputs.digests(spec))
    except EnvlabError as error:
        raise error_with(point.settings, error) from None


def _unfinished_twin(design: Design) -> StudyStore | None:
    for store in study_stores():
        with suppress(EnvlabError):  # A damaged study is no twin.
            state = store.state()
            if state.ended_with is None and not state.is_stopped and store.design() == design:
                return store
    return None


def _create(design: Design) -> StudyStore:
    # Each arm gets its first seed before any gets its second, so that the result so far covers all of them.
    slots = [Slot(arm=arm.name, seed=seed) for seed in design.seeds for arm in design.arms]
    state = StudyState(title=_title(design), created=time.time(), slots=slots)
    return StudyStore.create(f"study-{launch.new_id()}", design, state)


def _title(design: Design) -> str:
    first = design.arms[0]
    parts = [first.spec.name or ("" if "env.source" in first.settings else first.spec.env.source), *first.settings]
    return ", ".join([*filter(None, parts), counted(len(design.seeds), "seed")])
