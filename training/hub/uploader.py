"""A job's side of its run's repository: it commits the run as it goes, within the Hub's limit on commits.

The Hub does not document that limit. Its refusals name 128 commits an hour or more, and its client retries none.
"""

import logging
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete
from huggingface_hub.utils import disable_progress_bars

from envs.core.retry import retry
from training.models.hub_client import HubError, RateLimited, hub
from training.store.mirror import closed_files, is_immutable
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)

# Together these allow 120 commits in the first hour, and 60 in each later one.
QUICK_COMMITS = 60
SLOW_COMMIT_SECONDS = 60
RATE_LIMITED_PAUSE_SECONDS = 300
MAX_OUTAGE_SECONDS = 120
MAX_RATE_LIMITED_SECONDS = 3900  # The limit is lifted within an hour.
MAX_PAUSE_SECONDS = 30


class Uploader:
    """Keeps a copy of the run in the job's repository, under `attempt-N/`."""

    def __init__(self, store: RunStore, repository: str) -> None:
        self.store = store
        self.repository = repository
        self.prefix = f"attempt-{store.state().attempt}/"
        self.uploaded: set[str] = set()
        self.commits: set[str] = set()  # The client makes no new one if nothing has changed.

    def follow(self, worker: subprocess.Popen[bytes]) -> None:
        """Uploads now and then, until the worker has ended."""
        sync_seconds = self.store.spec().job.sync_seconds
        min_pause = 0
        while not _ends_within(worker, max(sync_seconds, min_pause)):
            min_pause = SLOW_COMMIT_SECONDS if len(self.commits) >= QUICK_COMMITS - 1 else 0
            try:
                self._upload()
            except HubError as error:  # Also when a checkpoint was deleted during its upload. The next makes up for it.
                logger.warning(error)
                if isinstance(error, RateLimited):
                    min_pause = RATE_LIMITED_PAUSE_SECONDS

    def finish(self) -> None:
        """Uploads the ended run. It waits out a rate limit, since the adapter would be lost with the job."""

        def upload() -> None:
            retry(self._upload, HubError, MAX_OUTAGE_SECONDS, MAX_PAUSE_SECONDS, on_failure=logger.warning)

        retry(upload, RateLimited, MAX_RATE_LIMITED_SECONDS, MAX_PAUSE_SECONDS, on_failure=logger.warning)

    def _upload(self) -> None:
        """Makes one commit with all that has changed."""
        with hub("send the run back") as api, tempfile.TemporaryDirectory() as scratch, disable_progress_bars():
            files = closed_files(self.store, Path(scratch))
            files["worker.log"] = Path(shutil.copy(self.store.log_path, scratch))  # The open file would grow meanwhile.
            operations: list[Any] = [CommitOperationDelete(self.prefix + name) for name in self.uploaded - set(files)]
            for name, path in files.items():
                if name not in self.uploaded or not is_immutable(name):
                    operations.append(CommitOperationAdd(self.prefix + name, path))
            commit = api.create_commit(
                self.repository, operations, commit_message="Update the run", repo_type="dataset"
            )
        self.uploaded = set(files)
        self.commits.add(commit.oid)


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.poll() is not None
