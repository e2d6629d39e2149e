"""The list of checks, and the process that runs one: `python -m benchmarks.gpu.checks CHECK SETUP RESULTS`."""

import dataclasses
import faulthandler
import gc
import pkgutil
import signal
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu.results import Reporter, Result, append_result
from benchmarks.gpu.setup import Setup
from envs.core.errors import EnvlabError
from training.models.memory import is_out_of_memory, keep_freed
from training.pipeline.processes import GC_THRESHOLD
from training.spec.presets import installed

MAX_ERROR_CHARS = 300


class Check(NamedTuple):
    function: str  # takes a `Setup` and a `Reporter`. It is imported only in the check's own process.
    weight: float = 1.0  # its part of the time
    package: str | None = None  # without which it is skipped


FIRST = "model"  # It writes the weights that the others load.
CHECKS = {
    FIRST: Check("random_model:write"),
    "gradient": Check("gradient:in_bf16"),
    "memory": Check("peak_memory:with_preset"),
    "stock": Check("throughput:of_stock_trl", 1.5),
    "speed": Check("throughput:of_envlab", 1.5),
    "run": Check("whole_run:train"),
    "gradient-4bit": Check("gradient:in_4_bits", package="bitsandbytes"),
    "memory-4bit": Check("peak_memory:in_4_bits", package="bitsandbytes"),
    "vllm": Check("colocated_vllm:sync_and_sample", 2, package="vllm"),
}


def is_runnable(name: str) -> bool:
    package = CHECKS[name].package
    return package is None or installed(package)


def run_check(name: str, setup: Setup, report: Reporter) -> None:
    """Reports the check's results, each marked with the device. An error becomes the last result."""
    device = ""

    def report_marked(result: Result) -> None:
        report(dataclasses.replace(result, check=name, device=device))

    try:
        device = _device(setup)
        if is_runnable(name):
            pkgutil.resolve_name(f"benchmarks.gpu.{CHECKS[name].function}")(setup, report_marked)
        else:
            report_marked(Result("all of it", "skipped", f"{CHECKS[name].package} is not installed."))
    except Exception as error:
        traceback.print_exc()
        kind = "Out of memory" if is_out_of_memory(error) else type(error).__name__
        report_marked(Result("an error", "failed", f"{kind}: {str(error)[:MAX_ERROR_CHARS]}"))


def _device(setup: Setup) -> str:
    import torch

    from training.models.loading import uses_gpu

    device = "cuda" if uses_gpu() else "cpu"
    if device != setup.device:
        raise EnvlabError(f"torch {torch.__version__} would compute on {device}, and not on {setup.device}.")
    return device


def main(name: str, setup_json: str, results: str) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    # As in a worker.
    gc.set_threshold(*GC_THRESHOLD)
    keep_freed()
    run_check(name, Setup.model_validate_json(setup_json), partial(append_result, Path(results)))


if __name__ == "__main__":
    main(*sys.argv[1:])
