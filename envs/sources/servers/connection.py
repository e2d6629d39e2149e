"""From a server's address to an `Environment`: take the lease, detect the protocol, measure the capacity."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from envs.core.errors import Asleep, Full
from envs.core.retry import retry
from envs.core.session import Session
from envs.core.spec import PlaySpec
from envs.play.environment import Environment
from envs.play.pool import Pool
from envs.sources.discovery.capacity import measure_capacity
from envs.sources.discovery.dialects import detect_protocol
from envs.sources.discovery.protocol import ServerProtocol
from envs.sources.options import ConnectOptions, Notify
from envs.sources.servers.lease import Lease
from envs.sources.transports.address import Address
from envs.sources.transports.http_client import HttpClient
from envs.sources.transports.retries import LATE_SLOT_SECONDS, retry_dropped

MAX_START_SECONDS = 10.0  # the wait for a server that says it is starting, unless it may sleep
MAX_DETECTION_ATTEMPTS = 6
MAX_PAUSE_SECONDS = 0.5
MIN_SESSIONS_TRIED = 2  # fewer could not show whether the server may be shared


@dataclass(frozen=True)
class Server:
    """What a connector knows about a server before connecting to it."""

    address: Address
    may_sleep: bool = False  # if so, it gets all of `env.patience` to wake up
    read_manifest: Callable[[], dict[str, Any]] = dict  # gives `openenv.yaml`; called only when it is needed
    before_session: Callable[[], object] = lambda: None  # may restart a server that has crashed
    after_connect: Callable[[Environment, ServerProtocol], None] = lambda environment, protocol: None


def connect_server(server: Server, spec: PlaySpec, options: ConnectOptions) -> Environment:
    """Connects to a server. If it plays one episode at a time, the environment holds its lease until closed."""
    with ExitStack() as resources:
        lease = Lease(server.address.url)
        resources.callback(lease.release)
        lease.acquire(options.wait, options.notify)
        client = HttpClient(server.address, spec.env.timeout)
        resources.callback(client.close)

        protocol = _detect_when_ready(server, client, spec, options.notify)
        max_sessions = spec.env.capacity or max(options.sessions, MIN_SESSIONS_TRIED)
        capacity = measure_capacity(client, protocol, max_sessions)
        if capacity.slots > 1:
            lease.release()
        else:
            lease.keep_as(options.holder)

        def open_session() -> Session:
            server.before_session()
            return protocol.open_session(client)

        pool = Pool(open_session, capacity.slots, threaded=True)
        for session in capacity.open_sessions:
            pool.adopt(session)
        environment = Environment(
            spec=spec,
            name=protocol.documents.name,
            goal=protocol.documents.goal,
            dialect=protocol.dialect,
            actions=protocol.actions,
            schema_origin=protocol.schema_origin,
            observation_schema=None if protocol.dialect == "mcp" else protocol.documents.observation_schema(),
            tasks=protocol.tasks,
            read_declarations=protocol.documents.declarations,
            pool=pool,
            assumptions=list(protocol.assumptions),
            resources=resources.pop_all(),
        )
        # From here the environment owns the lease and the client, so a failure must close it instead.
        resources.callback(environment.close)
        server.after_connect(environment, protocol)
        resources.pop_all()
    return environment


def _detect_when_ready(server: Server, client: HttpClient, spec: PlaySpec, notify: Notify) -> ServerProtocol:
    """Waits, within bounds, for a server that is waking, freeing a slot or dropping connections."""
    began = time.monotonic()
    wake_seconds = spec.env.patience if server.may_sleep else min(spec.env.patience, MAX_START_SECONDS)

    def detect() -> ServerProtocol:
        return retry_dropped(lambda: detect_protocol(client, spec, server.read_manifest), MAX_DETECTION_ATTEMPTS)

    def notify_or_give_up(error: BaseException) -> None:
        is_asleep = isinstance(error, Asleep)
        limit = wake_seconds if is_asleep else LATE_SLOT_SECONDS
        if time.monotonic() - began > limit:
            raise error
        notify(f"Waiting for {client.url} to {'wake up' if is_asleep else 'free a session'}.")

    longest_wait = max(wake_seconds, LATE_SLOT_SECONDS)
    return retry(detect, (Asleep, Full), longest_wait, max_pause=MAX_PAUSE_SECONDS, on_failure=notify_or_give_up)
