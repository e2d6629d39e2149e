"""The budget of requests that all the checks share. A request is a reset, a step or a call of `state`."""

import statistics

from envs.play.environment import Environment

MAX_REQUESTS = 4000
# The checks aim to take `TARGET_SECONDS`, so a slow server is asked less, but never less than `MIN_REQUESTS`.
TARGET_SECONDS = 8.0
MIN_REQUESTS = 400
MIN_SECONDS = 1e-6


class OverBudget(Exception):
    """One more turn could exceed `MAX_REQUESTS`. The check that was playing is skipped."""


def require_budget(environment: Environment) -> None:
    """Raises `OverBudget` unless every session can still be reset and stepped once."""
    pool = environment.pool
    if pool.requests + 2 * pool.width > MAX_REQUESTS:
        raise OverBudget


def planned_requests(environment: Environment) -> float:
    """How many requests the checks should make in all, at the speed that the server has shown."""
    seconds_each = median_turn_seconds(environment) / environment.parallelism
    return max(MIN_REQUESTS, min(MAX_REQUESTS, requests_within(TARGET_SECONDS, seconds_each)))


def median_turn_seconds(environment: Environment) -> float:
    return statistics.median(environment.pool.step_seconds or [0])


def requests_within(seconds: float, seconds_each: float) -> float:
    return seconds / max(seconds_each, MIN_SECONDS)
