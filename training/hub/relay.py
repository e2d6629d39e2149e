"""What the local worker does when a run trains in a Hugging Face Job: starts the job, mirrors its run, cancels it.

The two sides share a private dataset repository. This side uploads the bundle, and `training/pipeline/job.py` uploads
the run under `attempt-N/`. So the local folder looks like that of a local run, `job.sync_seconds` behind.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from huggingface_hub import HfApi, RepoFile, get_token
from huggingface_hub.utils import disable_progress_bars

from envs.core.chat import KEY_VARIABLE
from envs.core.errors import EnvlabError
from envs.core.retry import retry
from training.hub.bundle import BUNDLE, pack
from training.models.hub_client import HubError, create_repository, hub
from training.spec.run_spec import RunSpec
from training.store import storage
from training.store.mirror import is_immutable, merge_database
from training.store.monitor import EndedElsewhere, Monitor, Stopped
from training.store.records import Ending
from training.store.run_folder import COMPLETE
from training.store.run_store import RunStore
from training.store.trackers import Trackers

IMAGE = "python:3.11"
LIVE_STAGES = ("SCHEDULING", "RUNNING")
ENDED_STAGES = ("COMPLETED", "CANCELED", "ERROR", "DELETED")  # A job at any other stage may still be billed.
MAX_HUB_OUTAGE_SECONDS = 900
MAX_PAUSE_SECONDS = 15
DOWNLOADS_PER_UPLOAD = 4
MIN_DOWNLOAD_SECONDS = 1  # Each takes two of the 1,000 API calls that a free account has in five minutes.
STOP_POLL_SECONDS = 0.1
JOB_LOG_LINES = 40
# The job's command. In an image that has only Python, it unpacks the bundle and hands over to `training.pipeline.job`.
BOOTSTRAP = f"""
import os, subprocess, sys, zipfile
repository, client = sys.argv[1:3]
pip = [sys.executable, "-m", "pip", "install", "--quiet"]
subprocess.check_call([*pip, client])
from huggingface_hub import hf_hub_download
zipfile.ZipFile(hf_hub_download(repository, "{BUNDLE}", repo_type="dataset")).extractall("envlab")
os.chdir("envlab")
subprocess.check_call([*pip, "-r", "requirements.txt"])
variables = dict(os.environ, PYTHONPATH=os.path.abspath("code"), ENVLAB_HOME=os.path.abspath("runs"))
os.execve(sys.executable, [sys.executable, "-u", "-m", "training.pipeline.job", repository], variables)
"""


@dataclass(frozen=True)
class _JobStatus:
    stage: str  # the job's, as the Hub names it
    ending: Ending | None  # the run's, if the job has uploaded one


def relay(store: RunStore, monitor: Monitor) -> None:
    """Returns when the job has finished the run. A resume follows the run's job, if it has one, and starts no other."""
    store.update(status="running")
    monitor.show(phase="job")
    try:
        job = store.state().job or _submit(store, monitor)
        status = _follow(store, monitor, job)
    except Stopped:
        cancel(store)
        raise
    store.update(job=None)
    if status.ending is None:
        with hub("read the job's log") as api:
            _append_to_log(store, api.fetch_job_logs(job_id=job, tail=JOB_LOG_LINES))
        raise EnvlabError(
            f"The job ended as {status.stage} before the run did, perhaps at `job.timeout_minutes`. "
            "Its log is in worker.log. Resume to go on from the last checkpoint in a new job."
        )
    if status.ending.status != "done":
        raise EndedElsewhere(status.ending)


def cancel(store: RunStore) -> None:
    """Ends the run's job, if it has one, and downloads what the job had uploaded."""
    job = store.state().job
    if job is None:
        return
    with hub(f"cancel the job {job}. It is still being paid for, so stop it again") as api:
        if _stage(job) not in ENDED_STAGES:
            api.cancel_job(job_id=job)
    store.update(job=None)
    with suppress(HubError):
        _Downloader(store, with_log=False).download()


def _submit(store: RunStore, monitor: Monitor) -> str:
    """Uploads the bundle, starts a job on it, and returns the job's id."""
    spec = store.spec()
    monitor.note("Uploading envlab and the run's files.")
    with hub("upload the job's files") as api, tempfile.TemporaryDirectory() as scratch, disable_progress_bars():
        repository = f"{api.whoami()['name']}/envlab-job-{store.id}"
        create_repository(api, repository, private=True, repo_type="dataset")
        store.update(job_repository=repository, attempt=store.state().attempt + 1)
        bundle = pack(store, Path(scratch))
        api.upload_file(path_or_fileobj=bundle, path_in_repo=BUNDLE, repo_id=repository, repo_type="dataset")
    monitor.poll()  # The last moment at which a stop costs nothing.
    with hub("start the job") as api:
        job = api.run_job(
            image=IMAGE,
            command=["python", "-c", BOOTSTRAP, repository, f"huggingface-hub=={metadata.version('huggingface-hub')}"],
            secrets=_secrets(spec),
            flavor=spec.job.flavor,
            timeout=_timeout_seconds(spec),
            name=f"envlab-{store.id}",
        )
    store.update(job=job.id)
    storage.back_up(store)  # If this machine is lost now, the restored run must know of its job.
    monitor.note(f"Started {job.url} on {spec.job.flavor}. Its files are in the private dataset {repository}.")
    return job.id


def _secrets(spec: RunSpec) -> dict[str, str]:
    """The Hub token, and the endpoint's key only if the run calls an endpoint."""
    secrets = {"HF_TOKEN": get_token()}
    if any("://" in value for value in (spec.env.judge, spec.advisors.model, spec.sft.teacher) if value):
        secrets[KEY_VARIABLE] = os.environ.get(KEY_VARIABLE)
    return {name: value for name, value in secrets.items() if value}


def _stage(job: str) -> str:
    with hub(f"ask after the job {job}. It may still be running; resume to find it again") as api:
        stage = api.inspect_job(job_id=job).status.stage
    return str(getattr(stage, "value", stage))  # The client declares an enum, but may give a plain string.


def _follow(store: RunStore, monitor: Monitor, job: str) -> _JobStatus:
    """Mirrors the job's run and feeds the trackers until the job has ended.

    A stage that is not known may be a new way of running or of ending. So the job is followed until its run has ended,
    or until that stage has outlasted the job's timeout, and is then cancelled in case it still runs.
    """
    spec = store.spec()
    downloader = _Downloader(store)
    last_tracked = max(store.checkpoint_steps(), default=0)
    last_known = time.monotonic()

    def synchronise() -> _JobStatus:
        stage = _stage(job)  # Read before the files, so that the last upload of an ended job cannot be missed.
        downloader.download()
        return _JobStatus(stage, downloader.ending)

    with Trackers(spec, store, last_tracked) as trackers:
        while True:
            status = retry(synchronise, HubError, MAX_HUB_OUTAGE_SECONDS, MAX_PAUSE_SECONDS, lambda _: monitor.poll())
            if downloader.has_database:  # Until then, steps after the checkpoint are those of an earlier job.
                for step in store.steps()[last_tracked:]:
                    trackers.log_step(step)
                    last_tracked = step.step
            if status.stage in ENDED_STAGES:
                return status
            if status.stage in LIVE_STAGES:
                last_known = time.monotonic()
            elif status.ending or time.monotonic() - last_known > _timeout_seconds(spec):
                with suppress(HubError), hub(f"cancel the job {job}") as api:  # It may refuse for one that has ended.
                    api.cancel_job(job_id=job)
                return status
            _sleep_unless_stopped(monitor, max(spec.job.sync_seconds / DOWNLOADS_PER_UPLOAD, MIN_DOWNLOAD_SECONDS))


def _timeout_seconds(spec: RunSpec) -> int:
    return 60 * (spec.job.timeout_minutes or 0)


def _sleep_unless_stopped(monitor: Monitor, seconds: float) -> None:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        monitor.poll()
        time.sleep(STOP_POLL_SECONDS)


class _Downloader:
    """Brings the files that the run's latest job has uploaded into the local folder."""

    def __init__(self, store: RunStore, with_log: bool = True) -> None:
        state = store.state()
        self.store = store
        self.repository = state.job_repository or ""
        self.prefix = f"attempt-{state.attempt}/"
        self.skipped = {"spec.json"} if with_log else {"spec.json", "worker.log"}  # The job's spec has its own paths.
        self.blob_ids: dict[str, str] = {}  # of the files as they were last downloaded
        self.ending: Ending | None = None

    @property
    def has_database(self) -> bool:
        return "run.db" in self.blob_ids

    def download(self) -> None:
        """Downloads what has changed, and deletes the checkpoints that are too old now."""
        with hub("fetch the job's run") as api, tempfile.TemporaryDirectory() as scratch, disable_progress_bars():
            remote = self._remote_blob_ids(api)
            for name in sorted(remote, key=_download_order):
                if self._is_needed(name, remote[name]):
                    path = api.hf_hub_download(
                        self.repository, self.prefix + name, repo_type="dataset", local_dir=scratch
                    )
                    self._apply(name, Path(path))
                    self.blob_ids[name] = remote[name]
        if steps := self.store.checkpoint_steps():
            self.store.complete_checkpoint(steps[-1], self.store.spec().train.keep_checkpoints)

    def _remote_blob_ids(self, api: HfApi) -> dict[str, str]:
        entries = api.list_repo_tree(self.repository, recursive=True, repo_type="dataset")
        files = [entry for entry in entries if isinstance(entry, RepoFile) and entry.path.startswith(self.prefix)]
        return {file.path.removeprefix(self.prefix): file.blob_id for file in files}

    def _is_needed(self, name: str, blob_id: str) -> bool:
        if name in self.skipped or ".." in name or self.blob_ids.get(name) == blob_id:
            return False
        return not (is_immutable(name) and (self.store.folder / name).exists())

    def _apply(self, name: str, downloaded: Path) -> None:
        if name == "run.db":
            self.ending = merge_database(self.store, downloaded)
        elif name == "worker.log":
            known = set(_read_lines(self.store.log_path))
            _append_to_log(self.store, [line for line in _read_lines(downloaded) if line not in known])
        else:
            target = self.store.folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = self.store.folder / f".{downloaded.name}"  # A move between disks is not atomic, but a rename is.
            shutil.move(downloaded, draft)
            draft.replace(target)


def _download_order(name: str) -> int:
    """A checkpoint's marker follows its files, and the database, which may say that the run is done, comes last."""
    if is_immutable(name):
        return 1 if name.endswith(COMPLETE) else 0
    return 3 if name == "run.db" else 2


def _read_lines(path: Path) -> list[str]:
    return path.read_text("utf-8", errors="replace").splitlines()


def _append_to_log(store: RunStore, lines: Iterable[str]) -> None:
    """Adds the job's lines to worker.log as they are: they have their times already."""
    with store.log_path.open("a", encoding="utf-8") as log:
        log.writelines(f"{line}\n" for line in lines)
