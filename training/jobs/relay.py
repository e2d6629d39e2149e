"""The local worker of a job: starts it, brings its run back into the local folder, and cancels it on Stop."""

import os
import shutil
import tempfile
import time
from importlib import metadata
from pathlib import Path

from huggingface_hub import get_token
from huggingface_hub.utils import disable_progress_bars

from envs.chat import KEY_VARIABLE
from envs.errors import EnvlabError
from training.hub_client import HubError, hub
from training.jobs.parcel import PARCEL, pack
from training.runs.mirror import is_final
from training.runs.monitor import Ended, Monitor, Stopped, keep_safe, say
from training.runs.records import Ending, Progress
from training.runs.store import COMPLETE, RunStore

IMAGE = "python:3.11"
LIVE_STAGES = ("SCHEDULING", "RUNNING")
PATIENCE_SECONDS = 900
# Unpacks the parcel in an image that has only Python, and hands over to `training.jobs.remote`.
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
os.execve(sys.executable, [sys.executable, "-u", "-m", "training.jobs.remote", repository], settings)
"""


def relay(store: RunStore, monitor: Monitor) -> None:
    """A resume finds a job that is still under way, or has ended unseen, before it pays for another."""
    store.update(status="running")
    monitor.show(**dict(Progress(phase="job")))
    job = store.state().job or _submit(store, monitor)
    try:
        stage, ending = _follow(store, monitor, job)
    except Stopped:
        with hub(f"cancel the job {job}. It is still paid for, so resume and stop again") as api:
            if _stage(job) in LIVE_STAGES:
                api.cancel_job(job_id=job)
        say(f"The job {job} is cancelled.")
        store.update(job=None)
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


def _submit(store: RunStore, monitor: Monitor) -> str:
    spec = store.spec()
    monitor.note("Uploading envlab and the run's files.")
    with hub("start the job") as api, tempfile.TemporaryDirectory() as scratch, disable_progress_bars():
        repository = f"{api.whoami()['name']}/envlab-job-{store.id}"
        api.create_repo(repository, repo_type="dataset", private=True, exist_ok=True)
        store.update(job_repository=repository, attempt=store.state().attempt + 1)
        api.upload_file(
            path_or_fileobj=pack(store, Path(scratch)), path_in_repo=PARCEL, repo_id=repository, repo_type="dataset"
        )
        monitor.poll(now=True)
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
    heard, ending = time.monotonic(), None
    while True:
        try:
            stage = _stage(job)  # Before the files, so that the last of them cannot be missed.
            ending, heard = _fetch(store, seen) or ending, time.monotonic()
            if stage not in LIVE_STAGES:
                return stage, ending
        except HubError:
            if time.monotonic() - heard > PATIENCE_SECONDS:
                raise
        until = time.monotonic() + store.spec().job.sync_seconds / 4
        while time.monotonic() < until:
            monitor.poll()
            time.sleep(0.1)


def _fetch(store: RunStore, seen: dict[str, str]) -> Ending | None:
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
            if seen.get(name) == files[name] or ".." in name or name == "spec.json":
                continue
            path = Path(api.hf_hub_download(repository, prefix + name, repo_type="dataset", local_dir=scratch))
            if name == "run.db":
                ending = store.absorb(path)
            elif name == "worker.log":
                lines = path.read_text("utf-8", "replace").splitlines()
                print("".join(f"{line}\n" for line in lines[int(seen.get("lines", 0)) :]), end="", flush=True)
                seen["lines"] = str(len(lines))
            else:
                (store.folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, store.folder / f".{path.name}")
                (store.folder / f".{path.name}").replace(store.folder / name)
            seen[name] = files[name]
    for step in store.checkpoint_steps()[-1:]:
        store.seal_checkpoint(step, store.spec().train.keep_checkpoints)
    return ending
