"""The worker's side of training in child processes. The children run `ranks.py`."""

import subprocess
import tempfile
import time
from pathlib import Path

from envs.core.errors import EnvlabError
from training.models.memory import uses_vllm
from training.pipeline.processes import start_processes
from training.pipeline.run_context import RunContext
from training.spec.presets import gpu_bytes
from training.spec.run_spec import RunSpec
from training.store.monitor import EndedElsewhere, Stopped
from training.store.records import Ending
from training.store.run_store import RunStore

POLL_SECONDS = 0.5
MAX_STOP_SECONDS = 90


def needs_child_processes(spec: RunSpec) -> bool:
    """DDP needs them. So does vLLM on a GPU, which gives the memory back only when its process ends."""
    return bool(spec.train.accelerate_config) or (gpu_bytes() > 0 and uses_vllm(spec))


def train_in_child_processes(run: RunContext) -> None:
    """Hands the environment and the run's folder to process 0, until all processes have ended.

    If training stops or fails, process 0 writes an `Ending` to a file that it is given. An exit status would not do:
    the launcher of torch or Accelerate stands in between, and has only its own.
    """
    run.disconnect()
    with tempfile.TemporaryDirectory() as scratch:
        ending_path = Path(scratch, "ending.json")
        launcher = start_processes(run.spec.train.accelerate_config, str(ending_path), str(run.store.folder))
        _wait_for(launcher, run.store)
        if ending_path.exists():
            raise EndedElsewhere(Ending.model_validate_json(ending_path.read_bytes()))
    if launcher.returncode:
        raise EnvlabError("A process of the run failed. See worker.log, then resume.")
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
