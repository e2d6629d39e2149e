"""The local worker of a job: starts it, brings its run back into the local folder, and cancels it on Stop."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from huggingface_hub import get_token
from huggingface_hub.utils import disable_progress_bars

from envs.core.chat import KEY_VARIABLE
from envs.core.errors import EnvlabError
from training.hub.bundle import PARCEL, pack
from training.models.hub_client import HubError, create_repository, hub
from training.store.mirror import is_final
from training.store.monitor import Ended, Monitor, Stopped, keep_safe
from training.store.records import Ending, Progress
from training.store.run_store import COMPLETE, RunStore
from training.store.trackers import Trackers

IMAGE = "python:3.11"
LIVE_STAGES = ("SCHEDULING", "RUNNING")
PATIENCE_SECONDS = 900
# Unpacks the parcel in an image that has only Python, and hands over to `training.pipeline.job`.
BOOT = """
import os, subprocess, sys, zipfile
repository, client = sys.argv[1:3]
pip = [sys.executable, "-m", "pip", "install", "--quiet"]
subprocess.check_call([*pip, client])
from huggingface_hub import hf_hub_download
zipfile.ZipFile(hf_hub_download(repository, "parcel.zip", repo_type="dataset")).extractall("envlab")
os.chdir("envlab")
subprocess.check_call([*pip, "-r", "requirements.txt"])
settings = dict(os.environ, PYTHONPATH=os.path.abspath("code"), ENVLAB_HOME=os.path.abspath("runs"))
os.execve(sys.executable, [sys.executable, "-u", "-m", "training.pipeline.job", repository], settings)
"""


def relay(store: RunStore, monitor: Monitor) -> None:
    """A resume finds a job that is still under way, or has ended unseen, before it pays for another."""
    store.update(status="running")
    monitor.show(**dict(Progress(phase="job")))
    try:
        job = store.state().job or _submit(store, monitor)
        stage, ending = _follow(store, monitor, job)
    except Stopped:
        cancel(store)
        raise
    store.update(job=None)
    if ending and ending.status != "done":
        raise Ended(ending)
    if not ending:
        with hub("read the job's log") as api:
            print(*api.fetch_job_logs(job_id=job, tail=40), sep="\n", flush=True)
        raise EnvlabError(
            f"The job ended as {stage} before the run did, perhaps at `job.timeout_minutes`. "
            "Its log is in worker.log. Resume to go on from the last checkpoint in a new job."
        )


def cancel(store: RunStore) -> None:
    """Ends the run's job, if it has one, and keeps what the job had sent back."""
    if job := store.state().job:
        with hub(f"cancel the job {job}. It is still being paid for, so stop it again") as api:
            if _stage(job) in LIVE_STAGES:
                api.cancel_job(job_id=job)
        store.update(job=None)
        with suppress(HubError):
            _fetch(store, {}, with_log=False)


def _submit(store: RunStore, monitor: Monitor) -> str:
    spec = store.spec()
    monitor.note("Uploading envlab and the run's files.")
    with hub("upload the job's files") as api, tempfile.TemporaryDirectory() as scratch, disable_progress_bars():
        repository = f"{api.whoami()['name']}/envlab-job-{store.id}"
        create_repository(api, repository, private=True, repo_type="dataset")
        store.update(job_repository=repository, attempt=store.state().attempt + 1)
        api.upload_file(
            path_or_fileobj=pack(store, Path(scratch)), path_in_repo=PARCEL, repo_id=repository, repo_type="dataset"
        )
    monitor.poll(now=True)
    with hub("start the job") as api:
        needs_key = any("://" in (each or "") for each in (spec.env.judge, spec.advisors.model, spec.sft.teacher))
        secrets = {"HF_TOKEN": get_token(), KEY_VARIABLE: needs_key and os.environ.get(KEY_VARIABLE)}
        job = api.run_job(
            image=IMAGE,
            command=["python", "-c", BOOT, repository, f"huggingface-hub=={metadata.version('huggingface-hub')}"],
            secrets={name: value for name, value in secrets.items() if value},
            flavor=spec.job.flavor,
            timeout=60 * (spec.job.timeout_minutes or 0),
            name=f"envlab-{store.id}",
        )
    store.update(job=job.id)
    keep_safe(store)
    monitor.note(f"Started {job.url} on {spec.job.flavor}. Its files are in the private dataset {repository}.")
    return job.id


def _stage(job: str) -> str:
    with hub(f"ask after the job {job}. It may still be running; resume to find it again") as api:
        return str(getattr(stage := api.inspect_job(job_id=job).status.stage, "value", stage))


def _follow(store: RunStore, monitor: Monitor, job: str) -> tuple[str, Ending | None]:
    seen: dict[str, str] = {}
    heard, ending, spec, tracked = time.monotonic(), None, store.spec(), max(store.checkpoint_steps(), default=0)
    with Trackers(spec, store, tracked) as trackers:
        while True:
            try:
                stage = _stage(job)  # Before the files, so that the last of them cannot be missed.
                ending, heard = _fetch(store, seen) or ending, time.monotonic()
                for step in store.steps()[tracked:] if "run.db" in seen else []:
                    trackers.log_step(step)
                    tracked = step.step
                if stage not in LIVE_STAGES:
                    return stage, ending
            except HubError:
                if time.monotonic() - heard > PATIENCE_SECONDS:
                    raise
            until = time.monotonic() + spec.job.sync_seconds / 4
            while time.monotonic() < until:
                monitor.poll()
                time.sleep(0.1)


def _fetch(store: RunStore, seen: dict[str, str], with_log: bool = True) -> Ending | None:
    """Brings back what has changed, and returns the run's ending if it has one by now."""
    state, ending = store.state(), None
    repository, prefix = state.job_repository or "", f"attempt-{state.attempt}/"
    with hub("fetch the job's run") as api, tempfile.TemporaryDirectory() as scratch, disable_progress_bars():
        listed = api.list_repo_tree(repository, recursive=True, repo_type="dataset")
        files = {
            f.path.removeprefix(prefix): f.blob_id
            for f in listed
            if f.path.startswith(prefix) and hasattr(f, "blob_id")
        }
        # A checkpoint's seal comes after its files, and the database last of all.
        for name in sorted(files, key=lambda name: (name == "run.db", not is_final(name), name.endswith(COMPLETE))):
            is_here = seen.get(name) == files[name] or (is_final(name) and (store.folder / name).exists())
            if is_here or ".." in name or name == "spec.json" or (name == "worker.log" and not with_log):
                continue
            path = Path(api.hf_hub_download(repository, prefix + name, repo_type="dataset", local_dir=scratch))
            if name == "run.db":
                ending = store.absorb(path)
            elif name == "worker.log":
                theirs, ours = (each.read_text("utf-8", "replace").splitlines() for each in (path, store.log_path))
                known = set(ours)
                print("".join(f"{line}\n" for line in theirs if line not in known), end="", flush=True)
            else:
                (store.folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, store.folder / f".{path.name}")
                (store.folder / f".{path.name}").replace(store.folder / name)
            seen[name] = files[name]
    for step in store.checkpoint_steps()[-1:]:
        store.seal_checkpoint(step, store.spec().train.keep_checkpoints)
    return ending
