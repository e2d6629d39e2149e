"""Tries to play a server over `/reset` and `/step`."""

import contextlib
from functools import partial

from envs.core.spec import Dialect, PlaySpec
from envs.sources.discovery.action_schema import find_action_schema
from envs.sources.discovery.documents import ServerDocuments
from envs.sources.discovery.http_conventions import choose_conventions, possible_conventions
from envs.sources.discovery.protocol import ServerProtocol
from envs.sources.discovery.reset_probe import ResetProbe
from envs.sources.discovery.tasks.search import TaskSearch
from envs.sources.transports.http import HttpSession


def try_http(documents: ServerDocuments, spec: PlaySpec) -> ServerProtocol:
    offered = find_action_schema(documents, spec.env)
    candidates = possible_conventions(documents.openapi, spec.env)
    # The candidates differ only in their steps, so any of them serves to find the tasks.
    session = HttpSession(documents.client, candidates[0])
    with contextlib.closing(ResetProbe(session, reopen=lambda closed: closed, reads_state=True)) as probe:
        search = TaskSearch(probe, documents, spec.env)
        if search.reset_first():
            probe.fixed_action = offered.fixed_action(_dialect(session, spec), spec.actions)
        found = search.run()
        dialect = _dialect(session, spec)
        if session.id is None:
            # With no id to send, candidates that differ only in where it goes are the same.
            candidates = list({candidate.wraps_action: candidate for candidate in candidates}.values())

    actions = offered.action_space(dialect, spec.actions, found.first_reply.observation)
    conventions, guesses = choose_conventions(documents.client, candidates, found.tasks, actions)
    return ServerProtocol(
        dialect=dialect,
        open_session=partial(HttpSession, conventions=conventions),
        documents=documents,
        tasks=found.tasks,
        actions=actions,
        schema_origin=offered.origin,
        assumptions=[*found.assumptions, *offered.assumptions(), *guesses],
    )


def _dialect(session: HttpSession, spec: PlaySpec) -> Dialect:
    """The user's choice, or else what the session's last reset showed."""
    if spec.env.dialect:
        return spec.env.dialect
    return "http_global" if session.id is None else "http_session"
