"""Tries to play a server over /ws, with its own action, its MCP tools, or both."""

import contextlib
import random
from collections.abc import Callable
from dataclasses import replace

from envs.core.errors import Garbled, Lost, Rejected
from envs.core.records import Action, canonical
from envs.core.session import Session
from envs.core.spec import Dialect, PlaySpec
from envs.sources.discovery.action_schema import OfferedSchema, find_action_schema
from envs.sources.discovery.documents import ServerDocuments
from envs.sources.discovery.protocol import ServerProtocol
from envs.sources.discovery.reset_probe import ResetProbe
from envs.sources.discovery.tasks.search import FoundTasks, TaskSearch
from envs.sources.openenv_internals import MCP_STEP_TYPES
from envs.sources.tools import Tool, has_own_action, tool_fault, tools_schema
from envs.sources.transports.http_client import HttpClient
from envs.sources.transports.mcp import McpSession

# The wait for a hand-written socket to answer a message that it may not know.
FOREIGN_SOCKET_SECONDS = 2.0


NewSession = Callable[[HttpClient], McpSession]


def _socket_session(client: HttpClient) -> McpSession:
    return McpSession(client.address, client.timeout)


def try_socket(
    documents: ServerDocuments, spec: PlaySpec, first_timeout: float, new_session: NewSession = _socket_session
) -> ServerProtocol:
    """`first_timeout` is for the first reset, which shows whether the socket speaks OpenEnv's protocol."""

    def reopen(closed: McpSession) -> McpSession:
        reopened = new_session(documents.client)
        reopened.calls_by_step = closed.calls_by_step
        return reopened

    session = new_session(documents.client)
    session.timeout = first_timeout
    with contextlib.closing(ResetProbe(session, reopen, reads_state=documents.is_standard)) as probe:
        return _SocketTrial(probe, documents, spec, new_session).run()


class _SocketTrial:
    def __init__(
        self, probe: ResetProbe[McpSession], documents: ServerDocuments, spec: PlaySpec, new_session: NewSession
    ) -> None:
        self.new_session = new_session
        self.probe = probe
        self.documents = documents
        self.spec = spec
        self.offered = find_action_schema(documents, spec.env)

    def run(self) -> ServerProtocol:
        found = self._find_tasks()
        # Tools are listed again on a real task, since they may depend on it.
        tools = self.probe.session.list_tools() if self._expects_tools() else self._tools_beside_own_action()
        if self.probe.session.closed:
            self.probe.reset(found.tasks.training("probe", 0).reset)
        dialect = _dialect(tools)
        offered = self._schema_with(tools)
        observation = found.first_reply.observation
        actions = offered.action_space(dialect, self.spec.actions, observation)
        if not tools:
            self._require_readable_step(actions.random(observation, random.Random(0)))
        calls_by_step = self.probe.session.calls_by_step
        offers_own_action = self._offers_own_action()

        def open_session(client: HttpClient) -> Session:
            session = self.new_session(client)
            session.has_tools = bool(tools)
            session.has_own_action = offers_own_action
            session.calls_by_step = calls_by_step
            return session

        return ServerProtocol(
            dialect=dialect,
            open_session=open_session,
            documents=self.documents,
            tasks=found.tasks,
            actions=actions,
            schema_origin=offered.origin,
            assumptions=found.assumptions + offered.assumptions(),
        )

    def _find_tasks(self) -> FoundTasks:
        search = TaskSearch(self.probe, self.documents, self.spec.env)
        accepted_reset = search.reset_first()
        self.probe.session.timeout = self.spec.env.timeout
        tools: list[Tool] = []
        if accepted_reset:
            if self._expects_tools():
                tools = self.probe.session.list_tools()
            # The search takes many resets, so a server with no usable action is reported before it.
            self.probe.fixed_action = self._schema_with(tools).fixed_action(_dialect(tools), self.spec.actions)
        return search.run(tool_names=[tool["name"] for tool in tools])

    def _expects_tools(self) -> bool:
        if self.spec.env.dialect:
            return self.spec.env.dialect == "mcp"
        if self.offered.schema is None:
            return True
        return any(step_type in canonical(self.offered.schema) for step_type in MCP_STEP_TYPES)

    def _offers_own_action(self) -> bool:
        """Whether to offer the server's typed action beside its tools. The user's dialect or schema rules that out."""
        if self.spec.env.dialect or self.spec.env.action_schema or self.offered.schema is None:
            return False
        return has_own_action(self.offered.schema)

    def _tools_beside_own_action(self) -> list[Tool]:
        """The tools of a server whose action schema does not mention any."""
        if not self._offers_own_action():
            return []
        session = self.probe.session
        if self.documents.is_standard:
            return session.list_tools_by_message()
        # A hand-written socket may not answer an `mcp` message, or may close over it.
        session.timeout = min(self.spec.env.timeout, FOREIGN_SOCKET_SECONDS)
        try:
            return session.list_tools_by_message()
        except Lost:
            return []
        finally:
            session.timeout = self.spec.env.timeout

    def _schema_with(self, tools: list[Tool]) -> OfferedSchema:
        """The schema of all that the server can be sent."""
        if not tools or self.spec.env.action_schema:
            return self.offered
        usable = []
        faults = list(self.offered.faults)
        for tool in tools:
            if fault := tool_fault(tool):
                faults.append(fault)
            else:
                usable.append(tool)
        if self._offers_own_action():
            schema = tools_schema(usable, self.offered.schema)
            return replace(
                self.offered, schema=schema, origin=f"{self.offered.origin} and its MCP tools", faults=faults
            )
        tools_only = tools_schema(usable) if usable else None
        return replace(self.offered, schema=tools_only, origin="its MCP tools", faults=faults)

    def _require_readable_step(self, action: Action) -> None:
        """Raises if a step is answered outside the protocol. A refusal is within it, and a lost step shows nothing."""
        try:
            self.probe.session.request("step", action)
        except Garbled:
            raise
        except (Lost, Rejected):
            return


def _dialect(tools: list[Tool]) -> Dialect:
    return "mcp" if tools else "websocket"
