"""The result of examining a server."""

from collections.abc import Callable
from dataclasses import dataclass

from envs.core.assumptions import Assumption
from envs.core.session import Session
from envs.core.spec import Dialect
from envs.core.tasks import Tasks
from envs.schema.space import ActionSpace
from envs.sources.discovery.documents import ServerDocuments
from envs.sources.transports.http_client import HttpClient


@dataclass(frozen=True)
class ServerProtocol:
    """All that is needed to play a server."""

    dialect: Dialect
    open_session: Callable[[HttpClient], Session]  # takes the client of this server, or of a copy of it
    documents: ServerDocuments
    tasks: Tasks
    actions: ActionSpace
    schema_origin: str
    assumptions: list[Assumption]
