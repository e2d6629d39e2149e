"""The train phase of a run in this process, without the phases around it."""

import contextlib
import gc
import io
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from envs import bundled
from envs.core.ports import free_port
from envs.health.checks import examine
from envs.play.environment import Environment
from training import make_spec
from training.models.memory import keep_freed
from training.pipeline.connection import connect_run
from training.pipeline.probe import workload
from training.pipeline.processes import GC_THRESHOLD
from training.store.monitor import Monitor
from training.store.records import Provenance
from training.store.run_store import RunStore

GAMES = ("goto", "blackjack", "taxi", "sokoban")  # in games.py, which needs the `bench` extra

# As in a worker.
gc.set_threshold(*GC_THRESHOLD)
keep_freed()
constants.HF_HUB_DISABLE_TELEMETRY = True


@contextlib.contextmanager
def source_of(name: str, sessions: int = 1) -> Iterator[str]:
    """A bundled name as it is, and any other as the URL that it is served on. `served_NAME` serves a bundled one."""
    if name in bundled.NAMES:
        yield name
        return
    port = free_port()
    if name.startswith("served_"):
        command = ["envlab", "serve", name.removeprefix("served_"), "--port", str(port)]
    else:
        command = ["benchmarks.games" if name in GAMES else "benchmarks.small_servers", name, str(port), str(sessions)]
    server = subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            with socket.socket() as trial:
                if trial.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()


@contextlib.contextmanager
def trial(settings: Mapping[str, Any]) -> Iterator[tuple[Environment, RunStore]]:
    """A connected environment, and a scratch run that is ready to train. What the run says is dropped."""
    spec = make_spec(settings)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        store = RunStore.create(Path(scratch, "trial"), spec, Provenance(), status="done")
        with connect_run(store, Monitor(store)) as environment:
            if spec.train.credit == "step":
                *_, health = examine(environment, workload(spec), cheap=True)
                store.update(horizon=health.longest_episode)
            yield environment, store


def print_table(header: list[str], rows: Iterator[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
