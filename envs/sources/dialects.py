"""Decides a server's dialect by a real reset and a real step."""

import contextlib
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from envs.core.assumptions import Assumption
from envs.core.errors import Asleep, Full, Garbled, Lost, NoSocket, Rejected, SchemaError, TimedOut, Unreachable
from envs.core.records import Action, Observation, canonical
from envs.core.session import Session
from envs.core.spec import ActionSpec, Dialect, PlaySpec
from envs.core.tasks import Tasks
from envs.schema.space import ActionSpace
from envs.sources.catalogue import FoundTasks, TaskSearch
from envs.sources.documents import Documents, OfferedSchema
from envs.sources.http import HttpSession, Server
from envs.sources.mcp import McpSession
from envs.sources.probe import Probe
from envs.sources.step_body import choose_manners
from envs.sources.tools import MCP_STEP_TYPES, Tool, has_own_action, tools_schema, usable_tools
from envs.sources.websocket import WebSocketSession

FOREIGN_SOCKET_SECONDS = 2.0
GIVE_SCHEMA = "Give `env.action_schema`, or one action as `env.example_action`."


@dataclass(frozen=True)
class Protocol:
    """What a trial found. `open` makes a session on this server, or on a copy of it."""

    dialect: Dialect
    open: Callable[[Server], Session]
    tasks: Tasks
    actions: ActionSpace
    schema_origin: str
    assumptions: list[Assumption]


class Trial:
    """`manifest` reads the environment's `openenv.yaml`, and is called only if the server lists no tasks."""

    def __init__(self, server: Server, spec: PlaySpec, manifest: Callable[[], dict[str, Any]] = dict) -> None:
        self.server = server
        self.spec = spec
        self.manifest = manifest
        self.documents = Documents(server)
        self.offered = self.documents.action_schema(spec.env)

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
        """`timeout` is for the first reset, which shows whether the socket speaks OpenEnv's protocol."""
        session = McpSession(self.server.address, timeout, typed=True)

        def reopen(closed: McpSession) -> McpSession:
            return McpSession(self.server.address, self.spec.env.timeout, closed.by_steps, typed=True)

        with contextlib.closing(Probe(session, reopen, reads_state=self.documents.is_standard)) as probe:
            search = TaskSearch(probe, self.documents, self.manifest, self.spec.env)
            probe.session.timeout = self.spec.env.timeout
            if search.opening is not None:
                # The search takes many resets, so a server that cannot be played is reported before it.
                tools = probe.session.list_tools() if self._expects_tools() else []
                search.tool_names = [tool["name"] for tool in tools]
                probe.trial_action = self._trial_action("mcp" if tools else "websocket", self._with_tools(tools))
            return self._socket_protocol(probe, search.run())

    def _socket_protocol(self, probe: Probe[McpSession], found: FoundTasks) -> Protocol:
        """Tools are listed on a real task, since they may depend on it."""
        tools = probe.session.list_tools() if self._expects_tools() else self._tools_beside_action(probe.session)
        if probe.session.closed:
            probe.reset(found.tasks.training("probe", 0).reset)
        session = probe.session
        offered = self._with_tools(tools)
        dialect: Dialect = "mcp" if tools else "websocket"
        actions = self._actions(dialect, offered, self.spec.actions, found.first.observation)
        if tools:
            opener = _opener(partial(McpSession, by_steps=session.by_steps, typed=self._offers_own_action()))
        else:
            opener = _opener(WebSocketSession)
            self._step_once(session, actions.random(found.first.observation, random.Random(0)))
        return Protocol(dialect, opener, found.tasks, actions, offered.origin, found.assumptions + _faults(offered))

    def _expects_tools(self) -> bool:
        if self.spec.env.dialect:
            return self.spec.env.dialect == "mcp"
        return self.offered.schema is None or any(word in canonical(self.offered.schema) for word in MCP_STEP_TYPES)

    def _offers_own_action(self) -> bool:
        """Whether the server's typed action is offered beside its tools. The user's dialect or schema decides alone."""
        if self.spec.env.dialect or self.spec.env.action_schema or self.offered.schema is None:
            return False
        return has_own_action(self.offered.schema)

    def _tools_beside_action(self, session: McpSession) -> list[Tool]:
        """A hand-written socket may not answer an `mcp` message, or may close over it."""
        if not self._offers_own_action():
            return []
        if self.documents.is_standard:
            return session.list_tools(try_step=False)
        session.timeout = min(self.spec.env.timeout, FOREIGN_SOCKET_SECONDS)
        try:
            return session.list_tools(try_step=False)
        except Lost:
            return []
        finally:
            session.timeout = self.spec.env.timeout

    def _with_tools(self, tools: list[Tool]) -> OfferedSchema:
        """The schema of all that the server can be sent."""
        if not tools or self.spec.env.action_schema:
            return self.offered
        usable, unusable = usable_tools(tools)
        faults = [*self.offered.faults, *(f"The tool `{name}` cannot be used: {why}" for name, why in unusable.items())]
        if self._offers_own_action():
            schema = tools_schema(usable, self.offered.schema)
            return OfferedSchema(schema, f"{self.offered.origin} and its MCP tools", faults)
        return OfferedSchema(tools_schema(usable) if usable else None, "its MCP tools", faults)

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
        with contextlib.closing(Probe(session, lambda closed: closed, reads_state=True)) as probe:
            search = TaskSearch(probe, self.documents, self.manifest, self.spec.env)
            if search.opening is not None:
                probe.trial_action = self._trial_action(self._http_dialect(session), self.offered)
            found = search.run()
            dialect = self._http_dialect(session)
            if session.id is None:
                candidates = list({manners.wrapped: manners for manners in candidates}.values())
        actions = self._actions(dialect, self.offered, self.spec.actions, found.first.observation)
        manners, guesses = choose_manners(self.server, candidates, found.tasks, actions)
        assumptions = [*found.assumptions, *_faults(self.offered), *guesses]
        opener = partial(HttpSession, manners=manners)
        return Protocol(dialect, opener, found.tasks, actions, self.offered.origin, assumptions)

    def _http_dialect(self, session: HttpSession) -> Dialect:
        return self.spec.env.dialect or ("http_global" if session.id is None else "http_session")

    def _trial_action(self, dialect: Dialect, offered: OfferedSchema) -> Action:
        """One action that needs no observation. Raises `SchemaError` if there is none."""
        unlisted = {path: values for path, values in self.spec.actions.choices.items() if isinstance(values, list)}
        settings = self.spec.actions.model_copy(update={"choices": unlisted})
        return self._actions(dialect, offered, settings, {}).random({}, random.Random(0))

    def _actions(
        self, dialect: Dialect, offered: OfferedSchema, settings: ActionSpec, observation: Observation
    ) -> ActionSpace:
        if offered.schema is None and offered.faults:
            faults = " ".join(offered.faults)
            raise SchemaError(f"{self.server.url} resets, but has no usable action. {faults} {GIVE_SCHEMA}", dialect)
        if offered.schema is None:
            absent = "neither /schema nor /openapi.json says what an action is"
            raise SchemaError(f"{self.server.url} resets, but {absent}. {GIVE_SCHEMA}", dialect)
        try:
            return ActionSpace(offered.schema, settings, observation)
        except SchemaError as error:
            raise SchemaError(str(error), dialect) from error


def _faults(offered: OfferedSchema) -> list[Assumption]:
    """A record for each tool or schema that the server offers and envlab does without."""
    undo = "Mend it on the server, or give the whole action schema in `env.action_schema`."
    return [Assumption(kind="limit", subject="env.action_schema", detail=fault, undo=undo) for fault in offered.faults]


def _opener(kind: Callable[..., Session]) -> Callable[[Server], Session]:
    return lambda server: kind(server.address, server.timeout)
