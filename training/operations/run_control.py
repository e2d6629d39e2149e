"""Starting, resuming and deleting runs, where the dashboard needs more than the public operations do."""

import random
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from envs.core.errors import EnvlabError
from training.pipeline import launch
from training.spec.settings import make_spec
from training.store.example import EXAMPLE_ID
from training.store.home import open_run, stores
from training.store.records import Run
from training.store.state import State

MAX_DEMOS = 5
DEMO_SEEDS = 1000

_demo_lock = threading.Lock()
_delete_lock = threading.Lock()


def start_demo() -> str:
    """Starts the default run for a visitor, if the machine is idle, and returns its id.

    Older demos are deleted, so that at most `MAX_DEMOS` are kept.
    """
    with _demo_lock:
        states = _readable_states()
        if any(state.is_live for state in states.values()):
            raise EnvlabError("A run is under way, and there is room for one. Pick it under Run to watch.")
        demos = [run_id for run_id, state in states.items() if state.by_visitor]
        for run_id in demos[MAX_DEMOS - 1 :]:
            launch.delete(run_id)
        run = launch.train(make_spec({"name": "Demo", "preset": "cpu", "seed": random.randrange(DEMO_SEEDS)}))
        open_run(run.id).update(by_visitor=True)
        return run.id


def _readable_states() -> dict[str, State]:
    """The state of each run that is not damaged, newest first."""
    states = {}
    for store in stores():
        with suppress(EnvlabError):
            states[store.id] = store.state()
    return states


def resume_with_edits(run_id: str, edits: Mapping[str, Any]) -> Run:
    """Resumes a run with those of the edited settings that a resume may change, and ignores the rest."""
    changes = {key: value for key, value in edits.items() if key in launch.CHANGEABLE}
    if not open_run(run_id).spec().job.flavor:
        # An edit that was meant for the next run must not move a local run onto paid hardware.
        changes = {key: value for key, value in changes.items() if not key.startswith("job.")}
    return launch.resume(run_id, changes)


def delete_run(run_id: str) -> None:
    """Deletes a run. One that is gone already is no error, since a double click asks twice."""
    with _delete_lock:
        if run_id == EXAMPLE_ID or any(store.id == run_id for store in stores()):
            launch.delete(run_id)
