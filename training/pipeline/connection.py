"""A run's connection to its environment."""

import math
import time

from envs.core.errors import Outage, Unreachable
from envs.core.scoring import Floors
from envs.play.environment import Environment
from envs.play.pool import MAX_SESSIONS
from envs.sources.connect import connect
from training.store.inputs import require_unchanged
from training.store.monitor import Monitor
from training.store.run_store import RunStore

RETURN_SECONDS = 10


def connect_run(store: RunStore, monitor: Monitor) -> Environment:
    spec, state, began = store.spec(), store.state(), time.monotonic()
    sessions = min(MAX_SESSIONS, max(16, spec.train.group_size * spec.train.tasks_per_step))
    require_unchanged(spec, store.provenance().file_digests)
    monitor.note(f"Connecting to {spec.env.source}.")
    while True:
        try:
            environment = connect(spec, f"the run {store.id}", sessions, math.inf, copies=True, notify=monitor.note)
        except Unreachable as error:
            # A server that has served this run before is worth waiting for.
            if "check" not in state.finished:
                raise
            if time.monotonic() - began > min(spec.env.patience, RETURN_SECONDS):
                raise Outage(str(error)) from error
            monitor.note(str(error))
            time.sleep(1)
        else:
            health = store.health()
            if health and any(
                each.id == "runtime.episode_isolation" and each.status == "fail" for each in health.checks
            ):
                environment.pool.capacity = 1
            environment.floors = Floors().including(store.probes(), spec.reward)
            return environment
