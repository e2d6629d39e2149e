"""The one way in which envlab tries something again."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

Result = TypeVar("Result")
FIRST_PAUSE_SECONDS = 0.02


def retry(
    call: Callable[[], Result],
    on: type[Exception] | tuple[type[Exception], ...],
    seconds: float,
    max_pause: float = 1.0,
    on_failure: Callable[[BaseException], None] = lambda error: None,
) -> Result:
    """Calls `call` until it raises none of the errors in `on`, and raises the last of them after `seconds`.

    The pause doubles, up to `max_pause`. `on_failure` is called before each pause, and may raise to give up.
    """

    def before_pause(attempt: tenacity.RetryCallState) -> None:
        if attempt.outcome and (error := attempt.outcome.exception()):
            on_failure(error)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(on),
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_exponential(multiplier=FIRST_PAUSE_SECONDS, max=max_pause),
        before_sleep=before_pause,
        reraise=True,
    )
    return retrying(call)
