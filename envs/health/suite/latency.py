"""Checks that the planned run would not spend long waiting for the environment."""

import math
import statistics

from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, passed, skipped, warned

MAX_RUN_SECONDS = 1800
MAX_TURN_SECONDS = 1
TAIL_QUANTILE = 0.95
MANY_SESSIONS = 8
MIN_SECONDS_AS_MINUTES = 90


def latency(context: CheckContext) -> Finding:
    pool = context.environment.pool
    seconds = sorted(pool.step_seconds)
    if not seconds:
        return skipped("No action was accepted.")
    median = statistics.median(seconds)
    tail = seconds[int(TAIL_QUANTILE * (len(seconds) - 1))]
    # Episodes move in lockstep, so a turn takes as long as the slowest of them.
    turn_seconds = tail if pool.capacity >= MANY_SESSIONS else median
    waiting = _requests_in_sequence(context) * turn_seconds
    detail = (
        f"A turn takes {median * 1000:.2f} ms at the median and {tail * 1000:.2f} ms at the 95th percentile. "
        f"A run of {context.workload.steps} steps would wait about {_duration(waiting)} for the environment."
    )
    if waiting > MAX_RUN_SECONDS or median > MAX_TURN_SECONDS:
        return warned("Turns are slow", detail, "Run the server on this machine, or let it hold more sessions.")
    return passed(detail)


def _requests_in_sequence(context: CheckContext) -> float:
    """How many times the run would wait for a reply. Requests that are made side by side count as one."""
    workload = context.workload
    batches = math.ceil(workload.group_size * workload.tasks_per_step / context.environment.parallelism)
    turns = context.mean_turns
    if workload.single_turns:
        turns = turns / 2 + 1  # On average, half an episode is replayed before the one turn.
    return workload.steps * batches * (turns + 1)  # One more for the reset.


def _duration(seconds: float) -> str:
    if seconds >= MIN_SECONDS_AS_MINUTES:
        return f"{seconds / 60:.0f} minutes"
    return f"{max(seconds, 1):.0f} s"


CHECK = CheckDefinition(id="envlab.latency", title="Latency", run=latency)
