"""An OpenEnv `Environment` as an environment, without a server.

It is examined as its server would be: the same search for tasks and tools runs over a stand-in for the socket, and
OpenEnv's own app gives the documents.
"""

import json
from collections.abc import Callable
from contextlib import closing
from typing import Any

import httpx

from envs.core.errors import Lost, Rejected
from envs.core.spec import PlaySpec
from envs.play.environment import Environment
from envs.sources.classes.instance import Instance, batching_pool
from envs.sources.discovery.documents import ServerDocuments
from envs.sources.discovery.socket_trial import try_socket
from envs.sources.transports.address import Address
from envs.sources.transports.http_client import HttpClient
from envs.sources.transports.mcp import McpSession
from envs.user_code.process import Raised, UserProcess


class OpenEnvSession(McpSession):
    def __init__(self, process: UserProcess, address: Address) -> None:
        super().__init__(address, process.timeout)
        self.instance = Instance(process)

    def request(self, request_type: str, data: dict[str, Any] | None = None, reply_type: str = "observation") -> Any:
        if request_type == "reset":
            return self.instance.reset(data or {})
        if request_type == "step":
            return self.instance.step(data or {})
        if request_type == "state":
            return self.instance.state()
        raise Rejected("A class takes its tool calls as steps.")

    def close(self) -> None:
        self.closed = True
        self.instance.close()


class _DocumentClient(HttpClient):
    """Asks the app in the user's process."""

    def __init__(self, process: UserProcess, name: str) -> None:
        super().__init__(Address(name), process.timeout)
        self.process = process

    def send(self, method: str, path: str, backoff: float = 0, **request: Any) -> httpx.Response:
        try:
            status, answer = self.process.call("document", method=method, path=path, body=request.get("json"))
        except Raised as error:
            raise Lost(str(error)) from error
        return httpx.Response(status, text=json.dumps(answer))


def open_openenv(
    name: str, spec: PlaySpec, process: UserProcess, read_manifest: Callable[[], dict[str, Any]]
) -> Environment:
    with closing(_DocumentClient(process, name)) as client:
        documents = ServerDocuments(client, read_manifest)
        protocol = try_socket(documents, spec, process.timeout, lambda client: OpenEnvSession(process, client.address))
    return Environment(
        spec=spec,
        name=documents.name,
        goal=documents.goal,
        dialect="python",
        actions=protocol.actions,
        schema_origin=protocol.schema_origin.replace("/schema", "its action type"),
        observation_schema=None if protocol.dialect == "mcp" else documents.observation_schema(),
        tasks=protocol.tasks,
        read_declarations=documents.declarations,
        pool=batching_pool(lambda: protocol.open_session(client), process, spec.env),
        assumptions=list(protocol.assumptions),
    )
