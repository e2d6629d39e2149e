"""Where a study's runs stand. Anyone may stop, resume or delete one of them, so this is always read from the runs."""

from envs.core.errors import EnvlabError
from training.store.home import home
from training.store.run_store import RunStore
from training.store.study import Slot, StudyRun, StudyState, StudyStatus


def store_of(run_id: str) -> RunStore:
    return RunStore(home() / run_id)


def read_slot(slot: Slot, is_study_live: bool) -> StudyRun:
    run = StudyRun(role=slot.role, arm=slot.arm, seed=slot.seed, source=slot.source, id=None, status="waiting")
    if slot.run and store_of(slot.run).folder.exists():
        run.id = slot.run
        try:
            state = store_of(slot.run).state()
            run.status = state.status
            run.error = state.error or slot.error
        except EnvlabError as error:
            run.status = "failed"
            run.error = str(error)
    elif slot.error:
        run.status = "failed"
        run.error = slot.error
    elif slot.run and (slot.outcome or not is_study_live):
        run.status = "deleted"
    return run


def read_slots(state: StudyState) -> list[StudyRun]:
    """One for each slot, in their order."""
    is_live = state.is_live
    return [read_slot(slot, is_live) for slot in state.slots]


def done_ids(runs: list[StudyRun]) -> list[str]:
    return [run.id for run in runs if run.id and run.status == "done"]


def status_of(state: StudyState, runs: list[StudyRun]) -> StudyStatus:
    if state.is_live:
        return "stopping" if state.is_stopped else "running"
    if state.ended_with is None:
        return "stopped" if state.is_stopped else "interrupted"
    # A run that was finished by hand since may have changed which arm is to be confirmed.
    done = done_ids(runs)
    return "done" if len(done) == len(runs) and done == state.ended_with else "incomplete"
