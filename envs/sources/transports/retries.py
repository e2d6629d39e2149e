"""The two failures of a server that are worth another try at once: a dropped connection, and a slot freed late."""

import itertools
import math
from collections.abc import Callable
from typing import TypeVar

from envs.core.errors import Dropped, Full
from envs.core.retry import retry

Result = TypeVar("Result")
LATE_SLOT_SECONDS = 4.0  # how long a server may take to free the slot of a session that has closed
MAX_SLOT_PAUSE_SECONDS = 0.1


def retry_dropped(call: Callable[[], Result], attempts: int) -> Result:
    """Calls `call` up to `attempts` times, for as long as the connection drops. Never use it for a step."""
    failures = itertools.count(1)

    def give_up_at_limit(error: BaseException) -> None:
        if next(failures) >= attempts:
            raise error

    return retry(call, Dropped, seconds=math.inf, max_pause=0, on_failure=give_up_at_limit)


def retry_full(call: Callable[[], Result]) -> Result:
    """Calls `call` until the server has a free slot, for up to `LATE_SLOT_SECONDS`."""
    return retry(call, Full, seconds=LATE_SLOT_SECONDS, max_pause=MAX_SLOT_PAUSE_SECONDS)
