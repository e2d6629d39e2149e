"""A child process that does one part of a run: `python -m training.pipeline.phase_main ENDING_FILE RUN_FOLDER WORK`.

WORK is a function of a `RunContext`, as `module:name`. `child_training.py` is the worker's side.
"""

import gc
import pkgutil
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from training.pipeline.failures import ending_for
from training.pipeline.processes import GC_THRESHOLD
from training.pipeline.ranks import exit_with_parent
from training.pipeline.run_context import RunContext
from training.pipeline.worker_log import logging_to_stdout
from training.store.monitor import Monitor
from training.store.run_store import RunStore


def run_work(ending_path: str, folder: str, work: str) -> None:
    store = RunStore(Path(folder))
    try:
        with ExitStack() as resources:
            run = RunContext(store, Monitor(store, store.state().progress), resources)
            run.connect()
            pkgutil.resolve_name(work)(run)
    except Exception as error:
        Path(ending_path).write_text(ending_for(error, store).model_dump_json(), "utf-8")


if __name__ == "__main__":
    gc.set_threshold(*GC_THRESHOLD)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with logging_to_stdout():
        run_work(*sys.argv[1:])
