"""The program of a Hugging Face Job: runs a worker on the unpacked bundle, and uploads the run as it goes.

`training/hub/relay.py` starts it, and downloads what it uploads.
"""

import contextlib
import json
import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete
from huggingface_hub.utils import disable_progress_bars

from envs.core.retry import retry
from envs.core.secrets import without_secrets
from envs.user_code.reference import ROOT_MARKER
from training.hub.shipping import unpacked
from training.models.hub_client import HubError, hub
from training.pipeline.launch import spawn
from training.pipeline.worker_log import logging_to_stdout
from training.spec.run_spec import RunSpec
from training.spec.settings import changed
from training.store.home import stores
from training.store.mirror import closed_files, is_immutable
from training.store.run_store import RunStore

logger = logging.getLogger("training.pipeline.job")  # `__name__` is `__main__` here.

MAX_LAST_UPLOAD_SECONDS = 120
MAX_PAUSE_SECONDS = 30


@logging_to_stdout()
def main(repository: str) -> None:
    [store] = stores()
    spec = _spec_for_this_machine(store.spec())
    store.save_spec(spec, store.provenance())
    if spec.env.source == "office" and not shutil.which("bwrap"):
        subprocess.call("apt-get update -qq && apt-get install -qq -y bubblewrap", shell=True)
    store.log_path.write_text("")

    uploader = _Uploader(store, repository)
    worker = spawn(store)
    while not _ends_within(worker, spec.job.sync_seconds):
        try:
            uploader.upload()
        except HubError as error:  # Also when a checkpoint was deleted during its upload. The next one makes up for it.
            logger.warning(error)
    try:
        retry(uploader.upload, HubError, MAX_LAST_UPLOAD_SECONDS, MAX_PAUSE_SECONDS, on_failure=logger.warning)
    finally:
        logger.info(f"The end of worker.log:\n{store.log_tail()}")


class _Uploader:
    """Keeps a copy of the run in the job's repository, under `attempt-N/`."""

    def __init__(self, store: RunStore, repository: str) -> None:
        self.store = store
        self.repository = repository
        self.prefix = f"attempt-{store.state().attempt}/"
        self.uploaded: set[str] = set()

    def upload(self) -> None:
        """Makes one commit with all that has changed."""
        with hub("send the run back") as api, tempfile.TemporaryDirectory() as scratch, disable_progress_bars():
            files = closed_files(self.store, Path(scratch))
            files["worker.log"] = Path(shutil.copy(self.store.log_path, scratch))  # The open file would grow meanwhile.
            operations: list[Any] = [CommitOperationDelete(self.prefix + name) for name in self.uploaded - set(files)]
            for name, path in files.items():
                if name not in self.uploaded or not is_immutable(name):
                    operations.append(CommitOperationAdd(self.prefix + name, path))
            api.create_commit(self.repository, operations, commit_message="Update the run", repo_type="dataset")
        self.uploaded = set(files)


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.poll() is not None


def _spec_for_this_machine(spec: RunSpec) -> RunSpec:
    """The spec with the bundle's copies in place of the user's files. The local worker tracks and publishes."""
    changes = unpacked(json.loads(Path("changes.json").read_text()), "files", Path.cwd())
    source = Path(changes.get("env.source", ""))
    if "env.source" in changes and source.is_dir():
        python = _install(_pip_arguments(source))
    else:
        # A project of code has its requirements at its top.
        listed = sorted(marker.with_name("requirements.txt") for marker in Path("files").glob(f"*/{ROOT_MARKER}"))
        python = _install([word for path in listed if path.exists() for word in ("-r", str(path))])
    return changed(
        spec, changes | {"env.python": python, "job.flavor": None, "trackers.log_to": [], "publish.repo": None}
    )


def _install(requirements: list[str]) -> str | None:
    """Installs the user's requirements, if any, apart from envlab's. Returns the interpreter that has them."""
    if not requirements:
        return None
    subprocess.check_call([sys.executable, "-m", "venv", "--system-site-packages", "server-venv"])
    python = str(Path("server-venv/bin/python").absolute())
    subprocess.check_call([python, "-m", "pip", "install", "--quiet", *requirements], env=without_secrets())
    return python


def _pip_arguments(folder: Path) -> list[str]:
    if (folder / "pyproject.toml").exists():
        return [str(folder)]
    for path in (folder / "requirements.txt", folder / "server" / "requirements.txt"):
        if path.exists():
            return ["-r", str(path)]
    return []


if __name__ == "__main__":
    main(sys.argv[1])
