"""Starts, stops, resumes, renames and deletes runs. A run's worker is detached, and outlives whoever started it."""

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

from envs.core.errors import EnvlabError
from training.evaluation.runs import read_run
from training.hub import relay
from training.models.adapters import adapter_folder
from training.pipeline import preflight
from training.pipeline.policies import PolicyName, policy_spec
from training.spec.run_spec import RunSpec
from training.spec.settings import changed, differences
from training.store import inputs, storage
from training.store.home import home, open_run
from training.store.records import Progress, Provenance, Run
from training.store.run_store import RunStore
from training.store.state import StateChanges

WORKER_SCRIPT = Path(__file__).resolve().with_name("worker_main.py")
RECORDED_LIBRARIES = ("envlab", "torch", "transformers", "trl", "peft", "llguidance", "openenv", "vllm")
MAX_NAME_CHARS = 80
POLL_SECONDS = 0.2
# The settings that a resume may change. They decide what the run takes of the machine, and not what it learns.
CHANGEABLE = (
    "train.batch_tokens",
    "train.cache_gigabytes",
    "model.gradient_checkpointing",
    "vllm.memory_share",
    "vllm.server_url",
    "train.backend",
    "train.force",
    "env.timeout",
    "env.patience",
    "env.capacity",
    "job.flavor",
    "job.timeout_minutes",
    "job.max_cost",
)


def train(spec: RunSpec, run_id: str | None = None) -> Run:
    """Starts a run and returns at once; `wait` returns when it has ended. Runs queue for the machine."""
    spec = preflight.for_training(spec)
    if spec.job.flavor:
        spec = preflight.for_job(spec)
    return _start(spec, policy=None, run_id=run_id)


def evaluate(policy: str, *settings: Mapping[str, Any], run_id: str | None = None) -> Run:
    """Starts a run that only evaluates the policy on the held-out tasks, and returns at once."""
    policy = PolicyName(policy.strip()).lasting
    return _start(preflight.for_evaluation(policy_spec(policy, *settings), policy), policy, run_id)


def resume(run_id: str, settings: Mapping[str, Any] | None = None) -> Run:
    """Continues a run from its last checkpoint, and returns at once. A run that is live or done is left as it is.

    `settings` may change what the run takes of the machine, but not what it learns.
    """
    store = open_run(run_id)
    earlier = store.spec()
    spec = changed(earlier, settings or {})
    changed_keys = list(differences([earlier, spec]))
    if spec.name != earlier.name:
        changed_keys.append("name")
    for key in changed_keys:
        if key not in CHANGEABLE:
            raise EnvlabError(f"`{key}` cannot change in a resume; only {', '.join(CHANGEABLE)} can. Start a new run.")
    if store.state().job and spec.job != earlier.job:
        raise EnvlabError(f"The job of {run_id} may still be running. Stop the run first, or resume it unchanged.")
    with _launch_lock():
        if store.state().status in ("stopped", "failed"):
            if spec.job.flavor and not store.state().job:  # Nothing may keep it from finding a job that it has.
                spec = preflight.for_job(spec)
            store.save_spec(spec, store.provenance())
            spawn(store)
    return read_run(store)


def stop(run_id: str) -> Run:
    """Asks the worker to write a checkpoint and end. `wait` returns once it has."""
    store = open_run(run_id)
    if store.state().is_live:
        store.request_stop()
        _signal_worker_of_0_1(store)
    else:
        relay.cancel(store)  # A job goes on when the worker that followed it has died.
    return read_run(store)


def wait(run_id: str) -> Run:
    """Returns the run once it is done, stopped or failed."""
    store = open_run(run_id)
    while store.state().is_live:
        time.sleep(POLL_SECONDS)
    return read_run(store)


def rename(run_id: str, name: str) -> None:
    store = open_run(run_id)
    store.update(name=name.strip()[:MAX_NAME_CHARS])
    state = store.state()
    if not state.is_live and not state.example:  # A live run is backed up by its worker.
        storage.back_up(store)


def delete(run_id: str) -> None:
    """Deletes a run that has ended, with its backup, and cancels its job if it still has one."""
    store = open_run(run_id)
    with _launch_lock():
        try:
            state = store.state()
        except EnvlabError:
            pass  # A damaged run can still be deleted.
        else:
            if state.example:
                raise EnvlabError("The example cannot be deleted.")
            if state.is_live:
                raise EnvlabError(f"Stop the run {run_id} first.")
            relay.cancel(store)
        storage.delete(store.id)
        shutil.rmtree(store.folder)


def spawn(store: RunStore) -> subprocess.Popen[bytes]:
    """Queues the run, and starts its worker."""
    mark_queued(store)
    worker = start_detached(WORKER_SCRIPT, store.folder, store.log_path)
    store.update(**_owned_by(worker.pid))
    return worker


def start_detached(script: Path, folder: Path, log_path: Path) -> subprocess.Popen[bytes]:
    """Runs `script FOLDER` in a process that outlives this one."""
    variables = {"ENVLAB_HOME": str(home()), "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONIOENCODING": "utf-8"}
    with log_path.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", str(script), str(folder)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | variables,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # Reaps it, so that it leaves no zombie.
    return process


def mark_queued(store: RunStore) -> None:
    """Makes the run live. This process is its owner until there is a worker, so that it never looks dead."""
    store.clear_stop_request()
    changes: StateChanges = {"status": "queued", "error": None, "progress": Progress(), "queued_at": time.time()}
    store.update(**changes | _owned_by(os.getpid()))


def new_id() -> str:
    """An id that sorts by time. Whoever must record a run before it exists gives one to `train` or `evaluate`."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"


def _start(spec: RunSpec, policy: str | None, run_id: str | None) -> Run:
    versions = {found.name: found.version for name in RECORDED_LIBRARIES for found in metadata.distributions(name=name)}
    provenance = Provenance(versions=versions, model_revision=spec.model.revision, file_digests=inputs.digests(spec))
    with _launch_lock():
        run_id = run_id or new_id()
        state: StateChanges = {"created": time.time(), "policy": policy}
        store = RunStore.create(home() / run_id, spec, provenance, **state | _owned_by(os.getpid()))
        if spec.model.adapter and policy is None:
            store.copy_adapter(adapter_folder(spec.model.adapter), store.start)  # Its source may change, or go.
        spawn(store)
    return read_run(store)


@contextmanager
def _launch_lock() -> Iterator[None]:
    """Lets one process at a time start or delete a run, so that no run ever has two workers."""
    try:
        home().mkdir(parents=True, exist_ok=True)
        with FileLock(home() / ".launch.lock"):
            yield
    except OSError as error:
        raise EnvlabError(
            f"Cannot write runs to {home()}: {error.strerror}. Set ENVLAB_HOME to another folder."
        ) from error


def _owned_by(pid: int) -> StateChanges:
    return {"pid": pid, "process_started": psutil.Process(pid).create_time()}


def _signal_worker_of_0_1(store: RunStore) -> None:
    """Stops a worker that envlab 0.1 started. It knows no stop file, but takes SIGTERM as the same request.

    No other process is signalled, since a run that is starting is owned by the dashboard or the user's script.
    """
    process = store.state().process()
    with suppress(psutil.Error):
        if process and any("from training.runs.worker import main" in word for word in process.cmdline()):
            process.terminate()
