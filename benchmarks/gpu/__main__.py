"""Checks envlab on this machine's GPU, and times it beside stock TRL, on random weights at a real model's shape."""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

from benchmarks.gpu.checks import CHECKS, FIRST, is_runnable
from benchmarks.gpu.results import Report
from benchmarks.gpu.setup import SHAPES, Setup, find_shape, users_settings
from benchmarks.gpu.supervisor import Job, run_jobs
from training import EnvlabError, make_spec
from training.spec.gpus import local_gpu, why_gpu_is_unused

SECONDS = 560  # With the start, and with clearing up, that is under ten minutes.
SKIPPED_WEIGHT = 0.3  # A check that is skipped only starts its process.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_NO_USAGE_STATS": "1"}


def parser() -> argparse.ArgumentParser:
    shapes = ", ".join(sorted(path.stem for path in SHAPES.glob("*.json")))
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="rehearse on the CPU, with less work")
    parser.add_argument("--shape", help=f"a model's config.json, or one of {shapes} (default: the preset's model)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of a run")
    parser.add_argument("--only", nargs="+", choices=CHECKS, metavar="CHECK", help=f"some of {', '.join(CHECKS)}")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="the time for all checks (default: %(default)s)")
    parser.add_argument("--out", type=Path, default="first-gpu", help="the report's folder (default: %(default)s)")
    return parser


def run(options: argparse.Namespace, scratch: Path) -> Report:
    deadline = time.monotonic() + options.seconds
    if options.seconds < 1:
        raise EnvlabError("`--seconds` must be at least 1.")
    if not options.cpu and not local_gpu():
        reason = (why_gpu_is_unused() or "").partition(":")[2]
        raise EnvlabError(f"There is no GPU that torch can use.{reason} To rehearse on the CPU, add `--cpu`.")
    device: Literal["cuda", "cpu"] = "cpu" if options.cpu else "cuda"
    spec = make_spec(users_settings(device, options.set))
    shape = find_shape(options.shape or spec.model.name)
    setup = Setup(device=device, shape=shape, assignments=options.set, scratch=scratch)
    names = [name for name in CHECKS if name == FIRST or name in (options.only or CHECKS)]

    log = options.out / "checks.log"
    about = {"shape": options.shape or spec.model.name, "settings": options.set}
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        log.write_text("")
        report = Report(options.out / "report.json", about, left_out=[name for name in CHECKS if name not in names])
    except OSError as error:
        raise EnvlabError(f"Cannot write to {options.out}: {error.strerror}. Give `--out` another folder.") from error
    os.environ.update(OFFLINE, ENVLAB_HOME=str(scratch / "runs"))
    if options.cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    run_jobs([_job(name, setup) for name in names], deadline, scratch, log, report)
    report.finish()
    return report


def _job(name: str, setup: Setup) -> Job:
    command = [sys.executable, "-m", "benchmarks.gpu.checks", name, setup.model_dump_json()]
    return Job(name, command, CHECKS[name].weight if is_runnable(name) else SKIPPED_WEIGHT, is_needed=name == FIRST)


def main(arguments: list[str]) -> int:
    """Returns 0 if nothing failed, 1 if something did, and 2 if nothing could start."""
    options = parser().parse_args(arguments)
    try:
        with tempfile.TemporaryDirectory(prefix="envlab-gpu-", ignore_cleanup_errors=True) as scratch:
            return 1 if run(options, Path(scratch)).failed else 0
    except EnvlabError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"\nInterrupted. The results so far are in {options.out}.", file=sys.stderr)
        return 1


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):  # These too end the running check, and remove the weights.
        signal.signal(ending, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))
