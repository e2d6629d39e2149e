"""Starts, stops, resumes and deletes runs. The worker is detached, and outlives whoever started it."""

import os
import secrets
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import psutil
from filelock import FileLock

from envs.core.errors import EnvlabError
from training.evaluation.runs import read_run
from training.hub import relay
from training.hub.distribution import PACKAGES
from training.hub.quote import confirmed
from training.models import memory
from training.models.adapters import adapter_folder
from training.pipeline import preflight
from training.pipeline.policies import PolicyName, policy_spec
from training.pipeline.processes import GC_THRESHOLD
from training.spec.run_spec import RunSpec
from training.spec.settings import changed, flatten
from training.store import inputs, storage
from training.store.home import home, open_run
from training.store.monitor import keep_safe
from training.store.records import Progress, Provenance, Run
from training.store.run_store import RunStore

LIBRARIES = ("envlab", "torch", "transformers", "trl", "peft", "llguidance", "openenv")
CHANGEABLE = (
    "train.batch_tokens", "model.gradient_checkpointing", "vllm.memory_share", "vllm.server_url", "train.backend",
    "train.force", "env.timeout", "env.patience", "env.capacity",
    "job.flavor", "job.timeout_minutes", "job.max_cost",
)  # fmt: skip
# With -P and this path, a `training` or `envs` in the user's own folder cannot shadow envlab's.
# OpenEnv does without its web interface if that cannot be imported, which saves a worker the loading of Gradio.
WORKER = (
    f"import gc, sys; gc.set_threshold{GC_THRESHOLD}; "
    f"sys.path.insert(0, {str(PACKAGES)!r}); sys.modules['openenv.core.env_server.web_interface'] = None; "
    "from training.pipeline.worker import main; main(sys.argv[1])"
)


def train(spec: RunSpec) -> Run:
    """Starts a run and returns at once; `wait` returns when it has ended. Runs queue for the machine."""
    spec = preflight.for_training(spec)
    return _start(confirmed(spec) if spec.job.flavor else spec, None)


def evaluate(policy: str, *settings: Mapping[str, Any]) -> Run:
    """Starts a run that only evaluates the policy on the held-out tasks, and returns at once."""
    spec = preflight.with_environment(policy_spec(policy.strip(), *settings))
    spec = changed(spec, {"job.flavor": None})
    if PolicyName(policy.strip()).is_local_model:
        memory.require_room(
            changed(spec, {"train.batch_tokens": 1, "train.backend": "transformers", "vllm.server_url": None})
        )
    return _start(spec, policy.strip())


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
    provenance = Provenance(versions=versions, model_revision=spec.model.revision, file_digests=inputs.digests(spec))
    with _alone():
        folder = home() / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
        store = RunStore.create(folder, spec, provenance, created=time.time(), policy=policy, **_owner(os.getpid()))
        if spec.model.adapter and policy is None:
            store.keep_adapter(adapter_folder(spec.model.adapter), store.start)  # Its source may change, or go.
        spawn(store)
    return read_run(store)


def _owner(pid: int) -> dict[str, Any]:
    return {"pid": pid, "process_started": psutil.Process(pid).create_time()}


def spawn(store: RunStore) -> "subprocess.Popen[bytes]":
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
    return worker


def resume(run_id: str, settings: Mapping[str, Any] | None = None) -> Run:
    """Goes on from the last checkpoint. A run that is live or done is left as it is.

    `settings` may change what the run takes of the machine, but not what it learns.
    """
    store = open_run(run_id)
    earlier = store.spec()
    spec = changed(earlier, settings or {})
    for (key, value), old in zip(flatten(spec).items(), flatten(earlier).values(), strict=True):
        if value != old and key not in CHANGEABLE:
            raise EnvlabError(f"`{key}` cannot change in a resume; only {', '.join(CHANGEABLE)} can. Start a new run.")
    if store.state().job and spec.job != earlier.job:
        raise EnvlabError(f"The job of {run_id} may still be running. Stop the run first, or resume it unchanged.")
    with _alone():
        if store.state().status in ("stopped", "failed"):
            store.save_spec(confirmed(spec) if spec.job.flavor else spec, store.provenance())
            spawn(store)
    return read_run(store)


def stop(run_id: str) -> Run:
    """Asks the worker to write a checkpoint and end. `wait` returns once it has."""
    store = open_run(run_id)
    if store.state().is_live:
        store.update(stop_requested=True)
    else:
        relay.cancel(store)  # A job goes on when the process that watched it has died.
    return read_run(store)


def wait(run_id: str) -> Run:
    store = open_run(run_id)
    while store.state().is_live:
        time.sleep(0.2)
    return read_run(store)


def rename(run_id: str, name: str) -> None:
    (store := open_run(run_id)).update(name=name.strip()[:80])
    if not (store.state().is_live or store.state().example):
        keep_safe(store)


def delete(run_id: str) -> None:
    store = open_run(run_id)
    with _alone():
        try:
            state = store.state()
        except EnvlabError:
            state = None  # A damaged run can still be deleted.
        if state and (state.is_live or state.example):
            raise EnvlabError("The example cannot be deleted." if state.example else f"Stop the run {run_id} first.")
        if state:
            relay.cancel(store)
        storage.forget(store.id)
        shutil.rmtree(store.folder)
