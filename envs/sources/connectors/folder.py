"""A folder that holds an OpenEnv server, which envlab starts on loopback."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from envs.core.errors import Full
from envs.core.session import Session
from envs.core.spec import EnvSpec, PlaySpec
from envs.play.environment import Environment
from envs.play.pool import Pool
from envs.sources.connectors.base import Connector
from envs.sources.connectors.spelling import unquoted
from envs.sources.discovery.protocol import ServerProtocol
from envs.sources.folder import FolderServer, find_app
from envs.sources.options import ConnectOptions
from envs.sources.servers.connection import Server, connect_server
from envs.sources.servers.manifest import read_manifest
from envs.sources.transports.http_client import HttpClient
from envs.user_code.files import Shipment, visible_files

UNWATCHED_FOLDERS = {"tests", "site-packages"}


class FolderConnector(Connector):
    kind = "folder"
    description = "a folder"
    starts_server = True

    @classmethod
    def recognise(cls, text: str) -> Self | None:
        path = os.path.expanduser(unquoted(text))  # noqa: PTH111 - Path.expanduser raises on an unknown user
        if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long
            return cls(str(Path(path).resolve()))
        return None

    def open(self, spec: PlaySpec, options: ConnectOptions) -> Environment:
        process = FolderServer.shared(self.local_path, spec.env.python)
        copies = min(spec.env.copies, options.sessions) if options.copies else 1

        def add_copies(environment: Environment, protocol: ServerProtocol) -> None:
            if environment.pool.capacity == 1 and copies > 1:
                _play_on_copies(environment, protocol, process, copies)

        server = Server(
            process.ensure(),
            read_manifest=lambda: read_manifest(self.local_path),
            before_session=process.ensure,
            after_connect=add_copies,
        )
        return connect_server(server, spec, options)

    @property
    def local_path(self) -> Path:
        return Path(self.name)

    def check_files(self) -> None:
        find_app(self.local_path)

    def watched_files(self) -> dict[str, Path]:
        """Only its code. A server may write its data as it runs, so a change there is found by replay instead."""
        code = {
            file.relative_to(self.local_path): file for file in visible_files(self.local_path) if file.suffix == ".py"
        }
        return {name.as_posix(): code[name] for name in sorted(code) if UNWATCHED_FOLDERS.isdisjoint(name.parts)}

    def shipment(self) -> Shipment:
        return Shipment.of(self.local_path)

    def needs_trial_connection(self, spec: EnvSpec) -> bool:
        # Starting the server takes seconds. With either setting, `connect` refuses before it starts one.
        return bool(spec.data or spec.judge)

    def server_log(self, spec: EnvSpec) -> str:
        return FolderServer.shared(self.local_path, spec.python).log()

    def stop_server(self, spec: EnvSpec) -> None:
        FolderServer.shared(self.local_path, spec.python).stop()


def _play_on_copies(environment: Environment, protocol: ServerProtocol, first: FolderServer, count: int) -> None:
    """Starts more copies of a one-slot server, and gives the environment a pool with a slot on each."""
    spec = environment.spec.env
    environment.pool.close()
    added = [FolderServer(first.folder, spec.python) for _ in range(count - 1)]
    for process in added:
        environment.resources.callback(process.remove)
    copies = [_Copy(process, HttpClient(process.address, spec.timeout)) for process in [first, *added]]
    for copy in copies:
        environment.resources.callback(copy.client.close)
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(lambda copy: copy.process.ensure(), copies))

    lock = threading.Lock()

    def open_session() -> Session:
        with lock:
            copy = next((copy for copy in copies if copy.is_free), None)
            if copy is None:
                raise Full(f"Every copy of {first.folder} is in use.")
            copy.process.ensure()
            copy.session = protocol.open_session(copy.client)
            return copy.session

    environment.pool = Pool(open_session, count, threaded=True)
    environment.copies = count


@dataclass
class _Copy:
    """One process of a one-slot server, and the session that was last opened on it."""

    process: FolderServer
    client: HttpClient
    session: Session | None = None

    @property
    def is_free(self) -> bool:
        return self.session is None or self.session.closed
