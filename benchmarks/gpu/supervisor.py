"""Runs each check in a process of its own, so that one that crashes, hangs or runs out of memory loses no other."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.gpu.results import Report, Result, read_results

POLL_SECONDS = 0.5  # Each poll reads the table of processes, beside a check that is being timed.
SECONDS_TO_LOG = 0.1
SECONDS_TO_DIE = 5
OVERRUN = 2.5  # How much a check's weight is raised by when its turn comes.


@dataclass(frozen=True)
class Job:
    """A command that appends results to a file. The file's path is added as its last argument."""

    check: str
    command: list[str]
    weight: float = 1.0  # its part of the time
    is_needed: bool = False  # whether the later ones cannot run without it, so that it may take all the time


def run_jobs(jobs: Sequence[Job], deadline: float, scratch: Path, log: Path, report: Report) -> None:
    """Ends by the `deadline` of `time.monotonic`. A job may overrun its part, but leaves time for later ones."""
    for index, job in enumerate(jobs):
        began = time.monotonic()
        later = jobs[index + 1 :]
        share = OVERRUN * job.weight / (OVERRUN * job.weight + sum(each.weight for each in later))
        seconds = max(0.0, deadline - began) * (1 if job.is_needed else share)
        problem = _run(job, seconds, scratch / f"{job.check}.jsonl", log, report)
        report.seconds[job.check] = round(time.monotonic() - began, 1)
        if problem:
            report.add(Result("its process", "failed", f"{problem} See {log}.", check=job.check))
        if job.is_needed and job.check in report.failed:
            for each in later:
                report.add(Result("all of it", "failed", f"Not run, since {job.check} failed.", check=each.check))
            return


def _run(job: Job, seconds: float, results: Path, log: Path, report: Report) -> str | None:
    """Reports the job's results as they come, and returns what went wrong with its process, if anything did."""
    end = time.monotonic() + seconds
    results.touch()
    reported = 0

    def report_new() -> None:
        nonlocal reported
        for result in read_results(results)[reported:]:
            report.add(result)
            reported += 1

    with log.open("a", encoding="utf-8") as output:
        print(f"\n== {job.check}", file=output, flush=True)
        process = subprocess.Popen(
            [*job.command, str(results)], stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    descendants: set[psutil.Process] = set()  # A run's worker leaves the process group, and would outlive its parent.
    try:
        while (code := process.poll()) is None and time.monotonic() < end:
            with suppress(psutil.Error):
                descendants.update(psutil.Process(process.pid).children(recursive=True))
            report_new()
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
    finally:
        _end(process, descendants)
    report_new()

    if code is None:
        return f"Stopped after {seconds:.0f} s, its part of `--seconds`."
    if code < 0:
        return f"Ended by a signal: {signal.strsignal(-code)}."
    if code > 0:
        return f"Ended with exit code {code}."
    return None if reported else "Ended without a result."


def _end(process: subprocess.Popen[bytes], descendants: set[psutil.Process]) -> None:
    """Leaves nothing behind that holds the GPU's memory."""
    if process.poll() is None:
        process.send_signal(signal.SIGUSR1)  # A check then logs where it is.
        time.sleep(SECONDS_TO_LOG)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    with suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_DIE)
