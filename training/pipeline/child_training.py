"""The worker's side of work in child processes. Those that train run `ranks.py`, and any other `phase_main.py`.

vLLM always runs in one, since it gives its memory back only when its process ends.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from envs.core.errors import EnvlabError
from training.models import memory
from training.models.backend import uses_vllm
from training.pipeline.processes import start_processes
from training.pipeline.run_context import RunContext
from training.spec.run_spec import RunSpec
from training.store.monitor import EndedElsewhere, Stopped
from training.store.records import Ending
from training.store.run_store import RunStore

POLL_SECONDS = 0.5
MAX_STOP_SECONDS = 90


class ChildCrashed(EnvlabError):
    """A child process failed without saying why."""


def needs_child_processes(spec: RunSpec) -> bool:
    return bool(spec.train.accelerate_config) or uses_vllm(spec)


def train_in_child_processes(run: RunContext) -> None:
    _hand_over(run, lambda *arguments: start_processes(run.spec.train.accelerate_config, *arguments))


def in_child_process(run: RunContext, work: Callable[[RunContext], None]) -> None:
    """Has one child process do `work`, which is a function at the top of its module."""
    memory.release()
    name = f"{work.__module__}:{work.__name__}"
    _hand_over(run, lambda *arguments: start_processes(None, *arguments, name, program="phase_main"))


def _hand_over(run: RunContext, start: Callable[[str, str], subprocess.Popen[bytes]]) -> None:
    """Hands the environment and the run's folder to process 0, until all processes have ended.

    If the work stops or fails, process 0 writes an `Ending` to a file that it is given. An exit status would not do:
    the launcher of torch or Accelerate stands in between, and has only its own.
    """
    run.disconnect()
    with tempfile.TemporaryDirectory() as scratch:
        ending_path = Path(scratch, "ending.json")
        launcher = start(str(ending_path), str(run.store.folder))
        _wait_for(launcher, run.store)
        if ending_path.exists():
            raise EndedElsewhere(Ending.model_validate_json(ending_path.read_bytes()))
    if launcher.returncode:
        raise ChildCrashed("A process of the run failed. See worker.log, then resume.")
    run.connect()


def _wait_for(launcher: subprocess.Popen[bytes], store: RunStore) -> None:
    """Waits until the processes end. Process 0 sees a request to stop for itself, and is given time to save."""
    while launcher.poll() is None and not store.is_stop_requested():
        time.sleep(POLL_SECONDS)
    try:
        launcher.wait(MAX_STOP_SECONDS)
    except subprocess.TimeoutExpired:  # As when they wait for a machine that never joins.
        launcher.terminate()
        launcher.wait()
        raise Stopped from None
