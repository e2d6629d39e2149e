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
from training.store.monitor import Monitor, Stopped, failure
from training.pipeline.processes import GC_THRESHOLD, STARTER, WAIT_SECONDS
from training.store.records import Progress
from training.store.run_store import RunStore
from training.spec.run_spec import RunSpec

Files = dict[str, bytes]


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
        _follow(state.num_processes)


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


def _lead(store: RunStore, processes: int) -> None:
    from training.learning.learner import from_leader
    from training.pipeline.loop import Session

    spec, monitor = store.spec(), Monitor(store)
    monitor.progress = Progress(phase="train")
    checkpoint = store.checkpoint(max(store.checkpoint_steps(), default=0))
    from_leader((spec, _packed(store.first_adapter()), _packed(checkpoint)))
    try:
        with connect_run(store, monitor) as environment:
            Session(environment, spec, store, monitor, processes).train()
    except Exception as error:
        # The worker turns this into the run's end, once every process is gone.
        store.update(ending=failure(error, store))
        if not isinstance(error, Stopped):
            sys.exit(1)


def _follow(processes: int) -> None:
    from training.models.loading import load_tokenizer
    from training.sampling.sampler import TreeSampler
    from training.learning.learner import Dismissed, Learner, from_leader, load_learner

    spec: RunSpec
    spec, first, checkpoint = from_leader()
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(Dismissed):
        tokenizer = load_tokenizer(spec.model)
        model = load_learner(spec, _unpacked(first, Path(scratch, "first")))
        learner = Learner(spec, TreeSampler(model, tokenizer, spec.actions), tokenizer, Path(scratch), processes, None)
        resumed = _unpacked(checkpoint, Path(scratch, "checkpoint"))
        learner.trainer.train(resume_from_checkpoint=resumed and str(resumed))
        learner.require_same_weights()


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except EnvlabError as error:
        sys.exit(str(error))
