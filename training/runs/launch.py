"""Starts, stops, resumes and deletes runs. The worker is detached, and outlives whoever started it."""

import os
import secrets
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from envs.connect.address import read_source
from envs.connect.discovery import connect
from envs.connect.folder import find_app, interpreter
from envs.errors import Asleep, Busy, EnvlabError, Full
from training.policies.choice import policy_spec
from training.policies.hub import find_model
from training.runs.home import home, open_run
from training.runs.records import Progress, Provenance, Run
from training.runs.store import RunStore
from training.spec import RunSpec

LIBRARIES = ("envlab", "torch", "transformers", "trl", "peft", "llguidance", "openenv")
PACKAGES = Path(__file__).resolve().parents[2]
# With -P and this path, a `training` or `envs` in the user's own folder cannot shadow envlab's.
WORKER = f"import sys; sys.path.insert(0, {str(PACKAGES)!r}); from training.runs.worker import main; main(sys.argv[1])"


def train(spec: RunSpec) -> Run:
    """Starts a run and returns at once; `wait` returns when it has ended. Runs queue for the machine."""
    spec = _with_environment(spec)
    if (
        spec.train.credit == "step"
        and spec.train.lead_in == "oracle"
        and read_source(spec.env.source).kind != "bundled"
    ):
        raise EnvlabError("`train.lead_in` cannot be oracle: only a bundled environment has one. Use policy.")
    return _start(spec.model_copy(update={"model": find_model(spec.model)}), None)


def evaluate(policy: str, *settings: Mapping[str, Any]) -> Run:
    """Starts a run that only evaluates the policy on the held-out tasks, and returns at once."""
    return _start(_with_environment(policy_spec(policy.strip(), *settings)), policy.strip())


def _with_environment(spec: RunSpec) -> RunSpec:
    source = read_source(spec.env.source)
    if source.kind == "folder":
        find_app(Path(source.name))
    elif source.kind != "bundled":
        # A server that is only busy or waking is the worker's to wait for.
        with suppress(Asleep, Busy, Full):
            hasty = spec.env.model_copy(update={"patience": 0, "capacity": 1})
            connect(spec.model_copy(update={"env": hasty}), "a run that is starting", wait=0).close()
    python = spec.env.python and interpreter(spec.env.python)
    return spec.model_copy(update={"env": spec.env.model_copy(update={"source": source.name, "python": python})})


@contextmanager
def _alone() -> Iterator[None]:
    try:
        home().mkdir(parents=True, exist_ok=True)
        with FileLock(home() / ".launch.lock"):
            yield
    except OSError as error:
        raise EnvlabError(
            f"Cannot write runs to {home()}: {error.strerror}. Set ENVLAB_HOME to another folder."
        ) from error


def _start(spec: RunSpec, policy: str | None) -> Run:
    versions = {found.name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}
    provenance = Provenance(versions=versions, model_revision=spec.model.revision)
    with _alone():
        folder = home() / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
        store = RunStore.create(folder, spec, provenance, created=time.time(), policy=policy, **_owner(os.getpid()))
        _spawn(store)
    return store.run()


def _owner(pid: int) -> dict[str, Any]:
    return {"pid": pid, "process_started": psutil.Process(pid).create_time()}


def _spawn(store: RunStore) -> None:
    # Until the worker exists this process answers for the run, so that it never looks dead.
    store.update(
        status="queued",
        error=None,
        stop_requested=False,
        progress=Progress(),
        queued_at=time.time(),
        **_owner(os.getpid()),
    )
    settings = {"ENVLAB_HOME": str(home()), "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONIOENCODING": "utf-8"}
    with store.log_path.open("ab") as log:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", WORKER, str(store.folder)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | settings,
            start_new_session=True,
        )
    store.update(**_owner(worker.pid))
    threading.Thread(target=worker.wait, daemon=True).start()


def resume(run_id: str) -> Run:
    """Goes on from the last checkpoint. A run that is live or done is left as it is."""
    store = open_run(run_id)
    with _alone():
        if store.state().status in ("stopped", "failed"):
            _spawn(store)
    return store.run()


def stop(run_id: str) -> Run:
    """Asks the worker to write a checkpoint and end. `wait` returns once it has."""
    store = open_run(run_id)
    if store.state().is_live:
        store.update(stop_requested=True)
    return store.run()


def wait(run_id: str) -> Run:
    store = open_run(run_id)
    while store.state().is_live:
        time.sleep(0.2)
    return store.run()


def rename(run_id: str, name: str) -> None:
    open_run(run_id).update(name=name.strip()[:80])


def delete(run_id: str) -> None:
    store = open_run(run_id)
    with _alone():
        try:
            state = store.state()
        except EnvlabError:
            state = None  # A damaged run can still be deleted.
        if state and (state.is_live or state.example):
            raise EnvlabError("The example cannot be deleted." if state.example else f"Stop the run {run_id} first.")
        shutil.rmtree(store.folder)
