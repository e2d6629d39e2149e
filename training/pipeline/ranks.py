"""The train phase on several processes, under Accelerate. `python -m training.pipeline.ranks` is one of them."""

import contextlib
import gc
import os
import sys
import tempfile
import threading
import time
from datetime import timedelta
from pathlib import Path

import psutil

from envs.core.errors import EnvlabError
from training.models.memory import keep_freed
from training.pipeline.connection import connect_run
from training.pipeline.failures import failure
from training.pipeline.processes import GC_THRESHOLD, STARTER, WAIT_SECONDS
from training.pipeline.worker_log import logging_to_stdout
from training.store.monitor import Monitor, Stopped
from training.store.records import Progress
from training.store.run_store import RunStore

Files = dict[str, bytes]


@logging_to_stdout()
def main(folder: str) -> None:
    """Only process 0 reads the run's folder, which other machines do not have."""
    gc.set_threshold(*GC_THRESHOLD)
    keep_freed()
    import torch
    from accelerate import PartialState

    threading.Thread(target=_end_with_starter, daemon=True).start()
    state = PartialState(cpu=not torch.cuda.is_available(), timeout=timedelta(seconds=WAIT_SECONDS))
    if state.is_main_process:
        _lead(RunStore(Path(folder)), state.num_processes)
    else:
        _follow(state.num_processes, state.process_index)


def _end_with_starter() -> None:
    """If the worker is killed, no process of its run may go on writing."""
    with contextlib.suppress(psutil.Error):
        starter = psutil.Process(int(os.environ[STARTER]))
        while starter.is_running() and starter.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


def _packed(folder: Path | None) -> Files:
    paths = [path for path in folder.rglob("*") if path.is_file()] if folder and folder.exists() else []
    return {str(path.relative_to(folder or "")): path.read_bytes() for path in paths}


def _unpacked(files: Files, folder: Path) -> Path | None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder if files else None


def _lead(store: RunStore, count: int) -> None:
    from training.learning.processes import Processes, from_leader
    from training.pipeline.distributed import lead
    from training.pipeline.loop import train
    from training.pipeline.replica import load_replica

    spec, monitor = store.spec(), Monitor(store)
    monitor.progress = Progress(phase="train")
    processes = Processes.of(spec, count, 0)
    from_leader((spec, _packed(store.first_adapter()), _packed(store.last_checkpoint())))
    try:
        with connect_run(store, monitor) as environment:
            replica = load_replica(spec, store.first_adapter(), store.last_checkpoint(), store.checkpoints, processes)
            with lead(replica, processes) if count > 1 else contextlib.nullcontext(replica) as whole:
                train(environment, store, monitor, whole)
    except Exception as error:
        # The worker turns this into the run's end, once every process is gone.
        store.update(ending=failure(error, store))
        if not isinstance(error, Stopped):
            sys.exit(1)


def _follow(count: int, index: int) -> None:
    from training.learning.processes import Processes, from_leader
    from training.pipeline.distributed import follow
    from training.pipeline.replica import load_replica

    spec, adapter_files, checkpoint_files = from_leader()
    processes = Processes.of(spec, count, index)
    with tempfile.TemporaryDirectory() as scratch:
        adapter = _unpacked(adapter_files, Path(scratch, "first"))
        checkpoint = _unpacked(checkpoint_files, Path(scratch, "checkpoint"))
        follow(load_replica(spec, adapter, checkpoint, Path(scratch), processes), processes)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except EnvlabError as error:
        sys.exit(str(error))
