"""Reads of stored runs that are cheaper than `training.get_run`, for pages that poll or list them."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from envs.core.errors import EnvlabError
from envs.health.report import Health
from envs.sources.address import read_source
from training.evaluation.stored import REFERENCE
from training.reports import words
from training.reports.reward_parts import reward_meanings
from training.reports.story import Subject, short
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


def newest_run(source: str | None = None) -> str:
    """The id of the newest run, of all or on one environment, or "" if there is none."""
    with suppress(EnvlabError):
        source = source and read_source(source).name
    return next((store.id for store in stores_with_example() if source in (None, source_of(store.id))), "")


@dataclass(frozen=True)
class RunRow:
    """A run in the table of all runs. A damaged one has no state."""

    id: str
    title: str
    state: State | None = None
    environment: str = ""
    player: str = ""  # the model, or the policy that was evaluated
    report: Report | None = None


def run_rows() -> list[RunRow]:
    rows = []
    for store in stores_with_example():
        try:
            state = store.state()
            spec = store.spec()
            report = _final_report(store.folder, state.revision) if state.status == "done" else None
        except EnvlabError:
            rows.append(RunRow(store.id, store.id))
        else:
            title = state.name or f"{'Evaluation' if state.policy else 'Run'} {store.id[-LABEL_ID_CHARS:]}"
            player = short(state.policy or spec.model.name)
            rows.append(RunRow(store.id, title, state, short(spec.env.source), player, report))
    return rows


@lru_cache(maxsize=1000)
def _final_report(folder: Path, revision: int) -> Report | None:
    """Without its tasks, which are most of it. The table is drawn again every few seconds."""
    report = RunStore(folder).report()
    return report and report.model_copy(update={"tasks": []})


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
        title = short(spec.env.source)
    return f"{title} · {words.date(state.created)} · {store.id[-LABEL_ID_CHARS:]}"
