"""What an error means for a run: stopped, so that it can be resumed, or failed."""

import logging
import shutil

from envs.core.errors import EnvlabError, Outage
from envs.core.secrets import redact
from training.models.memory import SMALLER, WAYS_OUT, is_out_of_memory
from training.store.monitor import Ended, Stopped
from training.store.records import Ending
from training.store.run_store import RESERVE_BYTES, RunStore

logger = logging.getLogger(__name__)

DISK_FULL = ("No space left", "disk is full", "quota exceeded")


def failure(error: Exception, store: RunStore) -> Ending:
    """Logs the error, and returns what it means for the run."""
    is_full = shutil.disk_usage(store.folder).free < RESERVE_BYTES or any(words in str(error) for words in DISK_FULL)
    store.free_room()
    if isinstance(error, Ended):
        return error.ending
    if isinstance(error, Stopped):
        logger.info(f"Stopped. To go on: envlab resume {store.id}")
        return Ending(status="stopped")
    if is_full:
        return Ending(status="failed", error="The disk is full. The checkpoints are kept: free some space, and resume.")
    if isinstance(error, EnvlabError):
        logger.info(str(error))
        # A server that was never sound is not merely away.
        health = store.health()
        resumable = isinstance(error, Outage) and "check" in store.state().finished and health and health.trainable
        return Ending(status="stopped" if resumable else "failed", error=redact(str(error)))
    logger.error("The worker failed.", exc_info=error)
    if is_out_of_memory(error):
        return Ending(
            status="failed",
            error=f"Out of memory; the checkpoints are kept. {WAYS_OUT}, and resume. Or {SMALLER}, in a new run.",
        )
    return Ending(status="failed", error=redact(f"The worker failed with {error!r}. See worker.log."))
