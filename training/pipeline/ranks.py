"""The program of each training process under Accelerate: `python -m training.pipeline.ranks [ENDING_FILE RUN_FOLDER]`.

Only process 0 uses the arguments. The others may be on machines without the run's folder, so it sends them the spec
and the files that they start from. `distributed.py` says how they then work together.

Modules that import torch are imported only after `main` has tuned the garbage collector and the allocator.
"""

import contextlib
import gc
import os
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import psutil

from envs.core.errors import EnvlabError
from training.models.backend import hide_vllm, uses_vllm
from training.models.memory import keep_freed
from training.pipeline.connection import connect_run
from training.pipeline.failures import ending_for
from training.pipeline.processes import GC_THRESHOLD, MAX_WAIT_SECONDS, PARENT_PID_VARIABLE
from training.pipeline.worker_log import logging_to_stdout
from training.spec.run_spec import RunSpec
from training.store.monitor import Monitor, Stopped
from training.store.records import Progress
from training.store.run_store import RunStore

PARENT_POLL_SECONDS = 0.5
Files = dict[str, bytes]  # the contents of a folder, by relative path


@dataclass(frozen=True)
class _StartingPoint:
    """What process 0 sends to the others."""

    spec: RunSpec
    adapter: Files
    checkpoint: Files


@logging_to_stdout()
def main(arguments: list[str]) -> None:
    gc.set_threshold(*GC_THRESHOLD)
    keep_freed()
    from accelerate import PartialState

    from training.models.loading import uses_gpu

    threading.Thread(target=exit_with_parent, daemon=True).start()
    state = PartialState(cpu=not uses_gpu(), timeout=timedelta(seconds=MAX_WAIT_SECONDS))
    if state.is_main_process:
        ending_path, folder = arguments
        _run_leader(RunStore(Path(folder)), Path(ending_path), state.num_processes)
    else:
        _run_follower(state.num_processes, state.process_index)


def _run_leader(store: RunStore, ending_path: Path, count: int) -> None:
    spec = store.spec()
    if not uses_vllm(spec):
        hide_vllm()
    from training.learning.processes import Processes, from_leader
    from training.pipeline.distributed import lead
    from training.pipeline.loop import train
    from training.pipeline.replica import load_replica

    adapter = store.first_adapter()
    checkpoint = store.last_checkpoint()
    monitor = Monitor(store, Progress(phase="train"))
    processes = Processes.of(spec, count, 0)
    from_leader(_StartingPoint(spec, _read_files(adapter), _read_files(checkpoint)))
    try:
        with connect_run(store, monitor) as environment:
            own = load_replica(spec, adapter, checkpoint, store.checkpoints, processes)
            with lead(own, processes) if count > 1 else contextlib.nullcontext(own) as replica:
                train(environment, store, monitor, replica)
    except Exception as error:
        # The worker makes this the run's status, once every process is gone.
        ending_path.write_text(ending_for(error, store).model_dump_json(), "utf-8")
        if not isinstance(error, Stopped):
            sys.exit(1)  # The launcher then ends the other processes.


def _run_follower(count: int, index: int) -> None:
    from training.learning.processes import Processes, from_leader

    start: _StartingPoint = from_leader()
    if not uses_vllm(start.spec):
        hide_vllm()
    from training.pipeline.distributed import follow
    from training.pipeline.replica import load_replica

    processes = Processes.of(start.spec, count, index)
    with tempfile.TemporaryDirectory() as scratch:
        adapter = _write_files(start.adapter, Path(scratch, "adapter"))
        checkpoint = _write_files(start.checkpoint, Path(scratch, "checkpoint"))
        follow(load_replica(start.spec, adapter, checkpoint, Path(scratch), processes), processes)


def exit_with_parent() -> None:
    """Ends this process when the worker or `envlab join` is gone, so that none goes on writing to a failed run."""
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(int(os.environ[PARENT_PID_VARIABLE]))
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)


def _read_files(folder: Path | None) -> Files:
    if folder is None:
        return {}
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _write_files(files: Files, folder: Path) -> Path | None:
    """Returns the folder, or None if there are no files."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder if files else None


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except EnvlabError as error:
        sys.exit(str(error))
