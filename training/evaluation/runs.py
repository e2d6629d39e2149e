"""Stored runs, each with the diagnoses of its steps."""

from training.evaluation.diagnoses import diagnose
from training.store.database import DamagedRun
from training.store.home import open_run, stores
from training.store.records import Run
from training.store.run_store import RunStore


def read_run(store: RunStore) -> Run:
    run = store.run()
    run.diagnoses = diagnose(run.steps)
    return run


def get_run(run_id: str) -> Run:
    return read_run(open_run(run_id))


def list_runs() -> list[Run]:
    """Newest first. A damaged run is listed as failed, and hides no other."""
    runs = []
    for store in stores():
        try:
            runs.append(read_run(store))
        except DamagedRun as error:
            runs.append(Run(id=store.id, status="failed", error=str(error)))
    return runs
