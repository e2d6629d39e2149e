"""From the user's address to a connected environment."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from envs import bundled
from envs.core.errors import Asleep, Dropped, EnvlabError, Full, Lost, Rejected, Unreachable
from envs.core.session import Session
from envs.core.spec import PlaySpec
from envs.play.environment import Environment
from envs.play.pool import Pool
from envs.sources.address import Address, read_source, space_address
from envs.sources.choices import confirm_choices
from envs.sources.dialects import Protocol, Trial
from envs.sources.folder import FolderServer
from envs.sources.http import Server
from envs.sources.lease import lease
from envs.sources.manifest import read_manifest
from envs.sources.probe import LATE_SLOT_SECONDS
from envs.tables.task_rows import read_task_rows

Notify = Callable[[str], None]
WAKE_SECONDS = 10.0


def connect(
    spec: PlaySpec,
    holder: str,
    sessions: int = 32,
    wait: float = 5.0,
    copies: bool = False,
    notify: Notify = lambda message: None,
) -> Environment:
    """Opens up to `sessions` sessions.

    `holder` is the name that others are given while this connection has a server to itself, and `wait` is
    how long to queue for one. With `copies`, a folder whose server has one slot is started several times.
    """
    source = read_source(spec.env.source)
    with_rows, of_tables = read_task_rows(spec.env)
    spec = spec.model_copy(update={"env": with_rows})
    if source.kind == "bundled":
        from envs.sources.in_process import connect_in_process

        environment = connect_in_process(bundled.load(spec.env), spec)
        environment.assumptions += of_tables
        return environment
    if spec.env.data or spec.env.judge:
        raise EnvlabError(
            f"`env.{'data' if spec.env.data else 'judge'}` is for a bundled environment, named directly. "
            "Give it to `envlab serve`, or give reset arguments in `env.tasks`."
        )
    folder = FolderServer.shared(Path(source.name), spec.env.python) if source.kind == "folder" else None
    address = (
        folder.ensure() if folder else space_address(source.name) if source.kind == "space" else Address(source.name)
    )
    with ExitStack() as resources:
        held = resources.enter_context(ExitStack())
        keep = held.enter_context(lease(address.url, wait, notify))
        server = Server(address, spec.env.timeout)
        resources.callback(server.close)
        patient = source.kind == "space" or address.is_space
        trial, protocol = _discover(
            server, spec, spec.env.patience if patient else min(spec.env.patience, WAKE_SECONDS), notify
        )
        opened, capacity = _measure_capacity(server, protocol, spec.env.capacity or max(sessions, 2))
        if capacity > 1:
            held.close()
        else:
            keep(holder)
        pool = Pool(_opener(protocol, server, folder), capacity, threaded=True)
        count = min(spec.env.copies, sessions) if folder and copies and capacity == 1 else 1
        if folder and count > 1:
            for session in opened:
                session.close()
            pool = Pool(_Copies(protocol, folder, count, spec, resources).open, count, threaded=True)
        else:
            for session in opened:
                pool.adopt(session)
        environment = Environment(
            spec=spec,
            name=trial.documents.name,
            goal=trial.documents.goal,
            dialect=protocol.dialect,
            actions=protocol.actions,
            schema_origin=protocol.schema_origin,
            observation_schema=None if protocol.dialect == "mcp" else trial.documents.observation_schema(),
            tasks=protocol.tasks,
            pool=pool,
            copies=count,
            assumptions=[*protocol.assumptions, *of_tables],
            resources=resources.pop_all(),
        )
        resources.callback(environment.close)  # Only if the next line is interrupted.
        confirm_choices(environment)
        resources.pop_all()
        return environment


def _discover(server: Server, spec: PlaySpec, wake_seconds: float, notify: Notify) -> tuple[Trial, Protocol]:
    """Waits, within bounds, for a server that is waking, freeing a slot or dropping connections."""
    began, drops = time.monotonic(), 0
    while True:
        try:
            trial = Trial(server, spec, lambda: read_manifest(read_source(spec.env.source)))
            return trial, trial.run()
        except (Asleep, Full) as error:
            if time.monotonic() - began > (wake_seconds if isinstance(error, Asleep) else LATE_SLOT_SECONDS):
                raise
            notify(f"Waiting for {server.url} to {'wake up' if isinstance(error, Asleep) else 'free a session'}.")
            time.sleep(0.5)
        except Dropped:
            if (drops := drops + 1) > 5:
                raise


def _measure_capacity(server: Server, protocol: Protocol, most: int) -> tuple[list[Session], int]:
    """Opens sessions until the server refuses one, and returns them with the number that it can hold."""
    if protocol.dialect == "http_global":
        return [], 1
    reset = protocol.tasks.training("probe", 0).reset
    stated: list[int] = []

    def attempt(_: int) -> Session | None:
        for _ in range(3):
            session = protocol.open(server)
            try:
                session.reset(reset)
            except Rejected:
                pass
            except (Lost, Unreachable) as error:
                session.close()
                stated.extend([error.sessions] if isinstance(error, Full) and error.sessions else [])
                if isinstance(error, Dropped):
                    continue
                return None
            return session
        return None

    opened: list[Session] = []
    with ThreadPoolExecutor(most) as threads:
        refusals = 0
        # In waves that double, so that a small server is not flooded. Discovery's slot may be freed late.
        while len(opened) < min([most, *stated]) and refusals < (1 if stated else 2):
            wave = list(threads.map(attempt, range(min(max(len(opened), 2), most - len(opened)))))
            opened += filter(None, wave)
            if None in wave and not stated:
                time.sleep(0.3)
            refusals += None in wave
        if protocol.dialect == "http_session":
            # Such a server may make room by forgetting its oldest session.
            alive = sum(threads.map(lambda session: _answers(session, protocol), opened))
            return opened, max(1, alive)
    return opened, max(1, min(most, stated[0]) if stated else len(opened))


def _answers(session: Session, protocol: Protocol) -> bool:
    try:
        session.step(protocol.actions.random({}, random.Random(0)))
    except (Lost, Rejected) as error:
        return not isinstance(error, Dropped)
    return True


def _opener(protocol: Protocol, server: Server, folder: FolderServer | None) -> Callable[[], Session]:
    def open_session() -> Session:
        if folder:
            folder.ensure()
        return protocol.open(server)

    return open_session


class _Copies:
    """Several one-slot servers as one server with several slots."""

    def __init__(
        self, protocol: Protocol, first: FolderServer, count: int, spec: PlaySpec, resources: ExitStack
    ) -> None:
        self.protocol, self.lock = protocol, threading.Lock()
        self.folders = [first, *(FolderServer(first.folder, spec.env.python) for _ in range(count - 1))]
        self.servers = [Server(folder.address, spec.env.timeout) for folder in self.folders]
        self.sessions: list[Session | None] = [None] * count
        for close in (*(folder.remove for folder in self.folders[1:]), *(server.close for server in self.servers)):
            resources.callback(close)
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(FolderServer.ensure, self.folders))

    def open(self) -> Session:
        with self.lock:
            free = next((n for n, session in enumerate(self.sessions) if session is None or session.closed), None)
            if free is None:
                raise Full(f"Every copy of {self.folders[0].folder} is in use.")
            self.folders[free].ensure()
            session = self.sessions[free] = self.protocol.open(self.servers[free])
        return session
