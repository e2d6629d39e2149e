"""The program of a job: runs the worker on the unpacked parcel, and sends the run back as it goes."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete
from huggingface_hub.utils import disable_progress_bars

from envs.core.secrets import without_secrets
from training.models.hub_client import HubError, hub
from training.pipeline.launch import spawn
from training.spec.settings import changed
from training.store.home import stores
from training.store.mirror import closed_files, is_final
from training.store.run_store import RunStore

LAST_TRIES = 7


def main(repository: str) -> None:
    [store] = stores()
    changes = {key: _absolute(value) for key, value in json.loads(Path("changes.json").read_text()).items()}
    if folder := changes.get("env.source"):
        changes["env.python"] = _interpreter_for(Path(folder))
    if store.spec().env.source == "office" and not shutil.which("bwrap"):
        subprocess.call("apt-get update -qq && apt-get install -qq -y bubblewrap", shell=True)
    spec = changed(store.spec(), changes | {"job.flavor": None, "trackers.log_to": []})
    store.save_spec(spec, store.provenance())
    store.log_path.write_text("")
    sent, worker = set[str](), spawn(store)
    has_ended = False
    while not has_ended:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.wait(spec.job.sync_seconds)
        has_ended = worker.poll() is not None  # Before the sending, so that the last one holds everything.
        for attempt in range(LAST_TRIES if has_ended else 1):
            try:
                sent = _send(store, repository, sent)
                break
            except HubError as error:  # Also when a checkpoint was replaced while it was being sent.
                print(error)
                time.sleep(2**attempt)
    print(store.log_tail())


def _absolute(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_absolute, value))
    return str(Path(value).resolve()) if value.startswith("files/") else value


def _interpreter_for(folder: Path) -> str | None:
    """A folder with requirements of its own gets them apart, where they cannot change envlab's."""
    listed = next(
        (path for path in (folder / "requirements.txt", folder / "server/requirements.txt") if path.exists()), None
    )
    wanted = [str(folder)] if (folder / "pyproject.toml").exists() else ["-r", str(listed)] if listed else []
    if not wanted:
        return None
    subprocess.check_call([sys.executable, "-m", "venv", "--system-site-packages", "server-venv"])
    python = str(Path("server-venv/bin/python").absolute())
    subprocess.check_call([python, "-m", "pip", "install", "--quiet", *wanted], env=without_secrets())
    return python


def _send(store: RunStore, repository: str, sent: set[str]) -> set[str]:
    prefix = f"attempt-{store.state().attempt}/"
    with hub("send the run back") as api, tempfile.TemporaryDirectory() as scratch, disable_progress_bars():
        files = closed_files(store, Path(scratch))
        files["worker.log"] = Path(shutil.copy(store.log_path, scratch))  # The open one would grow under the upload.
        operations: list[Any] = [CommitOperationDelete(prefix + name) for name in sent - set(files)]
        operations += [
            CommitOperationAdd(prefix + n, path) for n, path in files.items() if not (is_final(n) and n in sent)
        ]
        api.create_commit(repository, operations, commit_message="Update the run", repo_type="dataset")
    return set(files)


if __name__ == "__main__":
    main(sys.argv[1])
