"""How a run ends after an error: as stopped or as failed, and with what message."""

import errno
import logging
import shutil
import sqlite3

from envs.core.errors import EnvlabError, Outage
from envs.core.secrets import redact
from training.models.memory import SMALLER, WAYS_OUT, is_out_of_memory
from training.store.monitor import EndedElsewhere, Stopped
from training.store.records import Ending
from training.store.run_folder import RESERVE_BYTES
from training.store.run_store import RunStore
from training.store.sqlite_files import primary_code

logger = logging.getLogger(__name__)


def ending_for(error: Exception, store: RunStore) -> Ending:
    """Logs the error, frees enough disk space to record it, and returns how the run ends."""
    # torch and safetensors report a failed write without its errno, so the free space is looked at too.
    is_disk_full = _is_disk_full_error(error) or shutil.disk_usage(store.folder).free < RESERVE_BYTES
    store.free_space()

    if isinstance(error, EndedElsewhere):
        return error.ending
    if isinstance(error, Stopped):
        logger.info(f"Stopped. To go on: envlab resume {store.id}")
        return Ending(status="stopped")
    if is_disk_full:
        return Ending(status="failed", error="The disk is full. The checkpoints are kept: free some space, and resume.")
    if isinstance(error, EnvlabError):
        logger.info(str(error))
        is_temporary = isinstance(error, Outage) and _has_passed_its_check(store)
        return Ending(status="stopped" if is_temporary else "failed", error=redact(str(error)))

    logger.error("The worker failed.", exc_info=error)
    if is_out_of_memory(error):
        return Ending(
            status="failed",
            error=f"Out of memory; the checkpoints are kept. {WAYS_OUT}, and resume. Or {SMALLER}, in a new run.",
        )
    return Ending(status="failed", error=redact(f"The worker failed with {error!r}. See worker.log."))


def _is_disk_full_error(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, says that the disk or the user's quota is full."""
    if error is None:
        return False
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    if isinstance(error, sqlite3.Error) and primary_code(error) == sqlite3.SQLITE_FULL:
        return True
    return _is_disk_full_error(error.__cause__ or error.__context__)


def _has_passed_its_check(store: RunStore) -> bool:
    """Whether the environment has worked for this run. If not, an outage is no reason to expect it back."""
    health = store.health()
    return "check" in store.state().finished and health is not None and health.trainable
