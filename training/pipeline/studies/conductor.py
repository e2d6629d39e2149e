"""The conductor: a detached process that takes a study's runs through the queue, one at a time.

It keeps nothing in memory. What is next follows from the study's state and from its runs, so a new conductor goes on
wherever an earlier one died.
"""

import logging
import os
import time
from pathlib import Path

from envs.core.errors import EnvlabError
from envs.core.rendering import truncated
from envs.core.secrets import redact
from training.pipeline import launch
from training.pipeline.studies.confirmation import confirming_slots
from training.pipeline.studies.findings import findings_of
from training.pipeline.studies.slots import done_ids, read_slot, read_slots, store_of
from training.pipeline.worker_log import logging_to_stdout
from training.spec.grid import describe
from training.spec.settings import changed, flatten
from training.store import inputs
from training.store.home import short_id
from training.store.study import ArmDesign, Slot, StudyState
from training.store.study_store import StudyStore

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5


@logging_to_stdout()
def main(folder: str) -> None:
    """Conducts the study in `folder` until it is stopped or has nothing left to do, and records how it ended."""
    store = StudyStore(Path(folder))
    with store.editing() as state:  # This waits until whoever started the process has recorded it.
        if state.pid != os.getpid():
            return
    ended_with = None
    failure = None
    try:
        ended_with = _conduct(store)
    except EnvlabError as error:
        failure = redact(str(error))
    except Exception as error:
        logger.error("The conductor failed.", exc_info=error)
        failure = redact(f"The study failed with {error!r}. See {store.log_path}.")
    with store.editing() as state:
        state.ended_with = ended_with
        state.error = failure
        state.pid = None


def _conduct(store: StudyStore) -> list[str] | None:
    """Returns the finished runs once nothing is left to do, or None if the study is stopped before that."""
    while not (state := store.state()).is_stopped:
        index = _next_slot(state)
        if index is None:
            state = _plan_confirmation(store)
            index = _next_slot(state)
        if index is None:
            return done_ids(read_slots(state))
        _see_through(store, index)
    return None


def _next_slot(state: StudyState) -> int | None:
    for index, (slot, run) in enumerate(zip(state.slots, read_slots(state), strict=True)):
        # A run that was done is not any more if it was restored from a backup that lacks its last moments.
        if slot.outcome is None or (slot.outcome == "done" and run.status == "stopped"):
            return index
    return None


def _plan_confirmation(store: StudyStore) -> StudyState:
    """Makes the study's evaluations those that its best arm needs, and keeps any of them that it has already."""
    runs = read_slots(store.state())
    needed = confirming_slots(runs, findings_of(store, runs))
    with store.editing() as state:
        known = {(slot.role, slot.source): slot for slot in state.slots}
        training = [slot for slot in state.slots if slot.role == "train"]
        state.slots = training + [known.get((slot.role, slot.source), slot) for slot in needed]
    return state


def _see_through(store: StudyStore, index: int) -> None:
    """Starts or resumes the slot's run, waits for its end, and records that."""
    with store.editing() as state:
        slot = state.slots[index]
        run_id = slot.run = slot.run or launch.new_id()
    try:
        if store_of(run_id).folder.exists():
            launch.resume(run_id)
        else:
            _start(store, slot, run_id)
    except EnvlabError as error:
        slot.error = redact(str(error))

    while (status := read_slot(slot, is_study_live=True).status) in ("queued", "running"):
        if store.state().is_stopped:
            store_of(run_id).request_stop()
        time.sleep(POLL_SECONDS)
    logger.info(f"{run_id}: {slot.error or status}")

    with store.editing() as state:
        if status == "done":
            slot.outcome = "done"
        elif status != "stopped" or not state.is_stopped:
            slot.outcome = "left_out"
        state.slots[index] = slot


def _start(store: StudyStore, slot: Slot, run_id: str) -> None:
    arm = store.design().arm(slot.arm)
    name = _run_name(store, arm, slot)
    if slot.source is None:
        if inputs.digests(arm.spec) != arm.file_digests:
            raise EnvlabError("A file that the study reads has changed since it began. Restore it, or start a new one.")
        launch.train(changed(arm.spec, {"seed": slot.seed, "name": name}), run_id)
        return

    trained = store_of(slot.source)
    spec = trained.spec()
    fresh = {"name": name, "eval.skip": spec.eval.skip + spec.eval.episodes}
    if slot.role == "fresh_after":
        launch.evaluate(slot.source, fresh, run_id=run_id)
    else:
        first_adapter = str(trained.start) if trained.start.exists() else None
        launch.evaluate(spec.model.name, flatten(spec), fresh | {"model.adapter": first_adapter}, run_id=run_id)


def _run_name(store: StudyStore, arm: ArmDesign, slot: Slot) -> str:
    """What tells the run from the study's others comes first, in case the name is cut."""
    which = {
        "train": f"seed {slot.seed}",
        "fresh_before": "untrained, fresh tasks",
        "fresh_after": f"seed {slot.seed}, fresh tasks",
    }[slot.role]
    study = f"Study {short_id(store.id)}"
    name = f"{study} {arm.name}, {which}: {describe(arm.settings)}" if arm.settings else f"{study}, {which}"
    return truncated(name, launch.MAX_NAME_CHARS)
