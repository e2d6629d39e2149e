"""Reads of stored runs that are cheaper than `training.get_run`, for pages that poll or list them."""

import time
from contextlib import suppress
from dataclasses import dataclass

from envs.core.errors import EnvlabError
from envs.health.report import Health
from training.reports.reward_parts import reward_meanings
from training.spec.run_spec import RunSpec
from training.store.example import EXAMPLE_ID
from training.store.home import open_run, stores
from training.store.records import Step
from training.store.report import Report
from training.store.run_store import RunStore
from training.store.state import State

LABEL_ID_CHARS = 4  # The random end of an id, which tells apart runs that began in the same minute.


@dataclass(frozen=True)
class RunStatus:
    """Where a run stands. It leaves out the steps, so reading it costs the same however long the run is."""

    state: State
    health: Health | None
    report: Report | None  # set once the run is done
    log_tail: str


def get_status(run_id: str) -> RunStatus:
    store = open_run(run_id)
    state = store.state()
    report = store.report() if state.status == "done" else None
    return RunStatus(state, store.health(), report, store.log_tail())


def get_state(run_id: str) -> State:
    return open_run(run_id).state()


def get_spec(run_id: str) -> RunSpec:
    return open_run(run_id).spec()


def get_steps(run_id: str) -> list[Step]:
    return open_run(run_id).steps()


def get_reward_meanings(run_id: str) -> dict[str, str]:
    """What each part of the run's reward pays for, by the part's key."""
    return reward_meanings(open_run(run_id))


def run_label(run_id: str) -> str:
    """A short description by which a person picks the run from a list."""
    return label_of(open_run(run_id))


def run_labels() -> dict[str, str]:
    """Every run's label by its id, newest first, and the recorded example last."""
    return {store.id: label_of(store) for store in stores_with_example()}


def trained_run_labels() -> dict[str, str]:
    """As `run_labels`, for the runs that have a trained adapter."""
    return {store.id: label_of(store) for store in stores_with_example() if store.adapter.exists()}


def stores_with_example() -> list[RunStore]:
    found = stores()
    with suppress(EnvlabError, OSError):
        found.append(open_run(EXAMPLE_ID))
    return found


def label_of(store: RunStore) -> str:
    try:
        state = store.state()
        spec = store.spec()
    except EnvlabError:
        return f"{store.id} (damaged)"
    if state.example:
        return f"Example run · {spec.env.source}"
    if state.name:
        title = state.name
    elif state.policy:
        title = f"evaluation of {state.policy}"
    else:
        title = spec.env.source
    created = time.strftime("%d %b %H:%M", time.localtime(state.created))
    return f"{title} · {created} · {store.id[-LABEL_ID_CHARS:]}"
