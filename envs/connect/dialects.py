"""Decides a server's dialect by a real reset and a real step."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from envs.connect.catalogue import find_tasks
from envs.connect.documents import Documents
from envs.connect.http import HttpSession, Manners, Server
from envs.connect.mcp import McpSession, tools_schema
from envs.connect.session import Session
from envs.connect.websocket import WebSocketSession
from envs.errors import Asleep, Full, Garbled, Lost, NoSocket, Rejected, SchemaError, TimedOut, Unreachable
from envs.observation import fingerprint
from envs.records import Action, Reply, canonical
from envs.schema.normalise import Schema
from envs.schema.space import ActionSpace
from envs.spec import Dialect, PlaySpec
from envs.tasks import Tasks

FOREIGN_SOCKET_SECONDS = 2.0
TRIAL_ACTIONS = 6


@dataclass(frozen=True)
class Protocol:
    """What a trial found. `open` makes a session on this server, or on a copy of it."""

    dialect: Dialect
    open: Callable[[Server], Session]
    tasks: Tasks
    actions: ActionSpace
    schema_origin: str


class Trial:
    def __init__(self, server: Server, spec: PlaySpec) -> None:
        self.server, self.spec = server, spec
        self.documents = Documents(server)
        self.found_tasks = self.documents.tasks()
        self.schema = self.documents.action_schema(spec.env)

    def run(self) -> Protocol:
        """The socket comes first: on OpenEnv's own servers, HTTP builds a new environment per request."""
        dialect, timeout = self.spec.env.dialect, self.spec.env.timeout
        if dialect:
            return self.http() if dialect.startswith("http") else self.socket(timeout)
        hurried = not self.documents.is_standard and timeout > FOREIGN_SOCKET_SECONDS
        try:
            return self.socket(FOREIGN_SOCKET_SECONDS if hurried else timeout)
        except (Lost, Rejected, Unreachable) as error:
            absent = isinstance(error, NoSocket)
            if isinstance(error, Full) or (self.documents.is_standard and not absent):
                raise
            socket_error = error
        try:
            return self.http()
        except Unreachable as error:
            if absent or isinstance(error, Asleep | Full):
                raise
            if hurried and isinstance(socket_error, TimedOut):
                return self.socket(timeout)
            raise socket_error from None

    def socket(self, timeout: float) -> Protocol:
        session = McpSession(self.server.address, timeout)
        try:
            tasks, first = find_tasks(session, self.documents, self.found_tasks, self.spec.env)
            session.timeout = self.spec.env.timeout
            if tools := session.list_tools() if self._may_have_tools() else []:
                given = self.spec.env.action_schema
                schema = (given, "`env.action_schema`") if given else (tools_schema(tools), "its MCP tools")
                return self._protocol("mcp", _opener(McpSession, by_steps=session.by_steps), tasks, first, schema)
            protocol = self._protocol("websocket", _opener(WebSocketSession), tasks, first, self.schema)
            self._step_once(session, protocol.actions.random(first.observation, random.Random(0)))
            return protocol
        finally:
            session.close()

    def _may_have_tools(self) -> bool:
        if self.spec.env.dialect:
            return self.spec.env.dialect == "mcp"
        return self.schema is None or any(word in canonical(self.schema[0]) for word in ("call_tool", "list_tools"))

    def _step_once(self, session: WebSocketSession, action: Action) -> None:
        """A refusal shows the protocol as well as an observation does, and a lost step shows nothing."""
        try:
            session.ask("step", action)
        except (Lost, Rejected) as error:
            if isinstance(error, Garbled):
                raise

    def http(self) -> Protocol:
        candidates = self.documents.manners(self.spec.env)
        session = HttpSession(self.server, candidates[0])
        try:
            tasks, first = find_tasks(session, self.documents, self.found_tasks, self.spec.env)
            dialect = self.spec.env.dialect or ("http_global" if session.id is None else "http_session")
            if session.id is None:
                candidates = list({manners.wrapped: manners for manners in candidates}.values())
        finally:
            session.close()
        protocol = self._protocol(dialect, lambda server: HttpSession(server, manners), tasks, first, self.schema)
        manners = max(candidates, key=lambda each: self._response(each, protocol, len(candidates) > 1))
        return protocol

    def _response(self, manners: Manners, protocol: Protocol, thorough: bool) -> tuple[bool, int, int]:
        """How well steps of this form are understood.

        A lenient server answers 200 to a body that it cannot read, but then always with the same reply.
        """
        session, outcomes, complaints = HttpSession(self.server, manners), [], 0
        for number in range(2 * TRIAL_ACTIONS if thorough else 1):
            try:
                start = session.reset(protocol.tasks.training("probe", number // TRIAL_ACTIONS).reset)
                reply = session.step(protocol.actions.random(start.observation, random.Random(number)))
            except (Lost, Rejected):
                continue
            outcomes.append((fingerprint(reply.observation), reply.reward))
            complaints += any(
                word in canonical(reply.observation).lower() for word in ("invalid", "unknown", "missing")
            )
        session.close()
        rewards = len({reward for _, reward in outcomes})
        return bool(outcomes), rewards * TRIAL_ACTIONS + len(set(outcomes)), -complaints

    def _protocol(
        self,
        dialect: Dialect,
        opener: Callable[[Server], Session],
        tasks: Tasks,
        first: Reply,
        schema: tuple[Schema, str] | None,
    ) -> Protocol:
        if schema is None:
            raise SchemaError(
                f"{self.server.url} resets, but neither /schema nor /openapi.json says what an action is. "
                "Give `env.action_schema`, or one action as `env.example_action`.",
                dialect,
            )
        try:
            return Protocol(
                dialect, opener, tasks, ActionSpace(schema[0], self.spec.actions, first.observation), schema[1]
            )
        except SchemaError as error:
            raise SchemaError(str(error), dialect) from error


def _opener(kind: Callable[..., Session], **options: bool) -> Callable[[Server], Session]:
    return lambda server: kind(server.address, server.timeout, **options)
