"""A run's connection to its environment."""

import math

from envs.core.errors import Outage, Unreachable
from envs.core.retry import retry
from envs.core.scoring import Floors
from envs.play.environment import Environment
from envs.play.pool import MAX_SESSIONS
from envs.sources.connect import connect
from training.store.inputs import require_unchanged
from training.store.monitor import Monitor
from training.store.run_store import RunStore

MIN_SESSIONS = 16
MAX_RECONNECT_SECONDS = 10


def connect_run(store: RunStore, monitor: Monitor) -> Environment:
    """Connects to the run's environment, and applies what the run's check has found out about it, if it has run."""
    spec = store.spec()
    require_unchanged(spec, store.provenance().file_digests)
    monitor.note(f"Connecting to {spec.env.source}.")
    environment = _connect(store, monitor)
    if _sessions_share_state(store):
        environment.pool.capacity = 1
    environment.floors = Floors().including(store.probes(), spec.reward)
    return environment


def _connect(store: RunStore, monitor: Monitor) -> Environment:
    spec = store.spec()
    episodes_per_step = spec.train.group_size * spec.train.tasks_per_step
    sessions = min(MAX_SESSIONS, max(MIN_SESSIONS, episodes_per_step))
    if spec.train.search or (spec.train.credit == "auto" and "train.search" not in spec.train.pinned):
        sessions = MAX_SESSIONS  # for scouts, which must be as many after a resume as before

    def attempt() -> Environment:
        return connect(spec, f"the run {store.id}", sessions, math.inf, copies=True, notify=monitor.note)

    # Only a server that has served this run before is worth waiting for. Else the address is probably wrong.
    if "check" not in store.state().finished:
        return attempt()
    seconds = min(spec.env.patience, MAX_RECONNECT_SECONDS)
    try:
        return retry(attempt, on=Unreachable, seconds=seconds, on_failure=lambda error: monitor.note(str(error)))
    except Unreachable as error:
        raise Outage(str(error)) from error


def _sessions_share_state(store: RunStore) -> bool:
    health = store.health()
    if health is None:
        return False
    return any(check.id == "runtime.episode_isolation" and check.status == "fail" for check in health.checks)
