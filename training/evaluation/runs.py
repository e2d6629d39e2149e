"""Stored runs, each with the diagnoses of its steps."""

from training.evaluation.diagnoses import diagnose
from training.store.database import DamagedRun
from training.store.home import open_run, stores
from training.store.records import Run
from training.store.run_store import RunStore


def read_run(store: RunStore) -> Run:
    """The stored run, with its diagnoses worked out from its steps."""
    run = store.run()
    run.diagnoses = diagnose(run.steps)
    return run


def get_run(run_id: str) -> Run:
    """The run as it is now: its status, spec, steps, diagnoses and report."""
    return read_run(open_run(run_id))


def list_runs() -> list[Run]:
    """All runs, newest first. A damaged run is listed as failed, so that it does not hide the others."""
    runs = []
    for store in stores():
        try:
            runs.append(read_run(store))
        except DamagedRun as error:
            runs.append(Run(id=store.id, status="failed", error=str(error)))
    return runs
