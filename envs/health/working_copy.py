"""Keeps the checks from changing the environment that they examine.

They play on a working copy. What a run needs from them comes back in the report, and `adopt_findings` applies it.
"""

from dataclasses import replace
from typing import Any, cast

from envs.core.records import Action
from envs.play.environment import Environment
from envs.play.pool import Pool


class _PoolView:
    """A pool's sessions, under a capacity of its own. A server has few slots, so a second pool could not open any."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.capacity = pool.capacity

    @property
    def width(self) -> int:
        return min(self._pool.width, self.capacity)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)


def working_copy(environment: Environment) -> Environment:
    """A copy that borrows the environment's sessions. Its requests are counted and timed in the original's pool."""
    return replace(
        environment,
        pool=cast(Pool, _PoolView(environment.pool)),
        assumptions=list(environment.assumptions),
        accepted=environment.accepted.copy(),
    )


def adopt_findings(environment: Environment, capacity: int, accepted: list[Action]) -> None:
    """Prepares a connection for a run, from the `capacity` and the `accepted` actions of its health report.

    The capacity falls to 1 where sessions disturb each other. The episode loop tries accepted actions in place of a
    refused one, to tell the policy's mistake from the server's failure.
    """
    if capacity < environment.pool.capacity:
        environment.pool.drain()
        environment.pool.capacity = capacity
    environment.accepted.clear()
    environment.accepted.extend(accepted)
