"""Reads of stored runs that are cheaper than `training.get_run`, for pages that poll or list them."""

from dataclasses import dataclass

from envs.core.errors import EnvlabError
from envs.health.report import Health
from training.evaluation.stored import REFERENCE
from training.reports.reward_parts import reward_meanings
from training.reports.story import Subject
from training.spec.run_spec import RunSpec
from training.store.home import open_run
from training.store.records import Step
from training.store.report import Report
from training.store.state import State


@dataclass(frozen=True)
class RunStatus:
    """Where a run stands. It leaves out the steps, so reading it costs the same however long the run is."""

    state: State
    health: Health | None
    report: Report | None  # set once the run is done


def get_status(run_id: str) -> RunStatus:
    store = open_run(run_id)
    state = store.state()
    report = store.report() if state.status == "done" else None
    return RunStatus(state, store.health(), report)


def get_log_tail(run_id: str) -> str:
    return open_run(run_id).log_tail()


def describe_run(run_id: str) -> Subject:
    return Subject.of(open_run(run_id))


def run_exists(run_id: str) -> bool:
    try:
        open_run(run_id)
    except EnvlabError:
        return False
    return True


def run_of(reference: str) -> str:
    """The run that a reference to an evaluation names."""
    match = REFERENCE.fullmatch(reference)
    return match["run"] if match else reference


def source_of(run_id: str) -> str:
    """The run's environment, or "" if the run is gone or damaged."""
    try:
        return get_spec(run_id).env.source
    except EnvlabError:
        return ""


def is_unfinished(run_id: str) -> bool:
    try:
        return get_state(run_id).status != "done"
    except EnvlabError:
        return False


def get_state(run_id: str) -> State:
    return open_run(run_id).state()


def get_spec(run_id: str) -> RunSpec:
    return open_run(run_id).spec()


def get_steps(run_id: str) -> list[Step]:
    return open_run(run_id).steps()


def get_reward_meanings(run_id: str) -> dict[str, str]:
    """What each part of the run's reward pays for, by the part's key."""
    return reward_meanings(open_run(run_id))
