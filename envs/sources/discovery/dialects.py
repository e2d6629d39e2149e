"""Decides a server's dialect by a real reset and a real step: first over its socket, and then over HTTP."""

from envs.core.errors import Asleep, Full, Lost, NoSocket, Rejected, TimedOut, Unreachable
from envs.core.spec import PlaySpec
from envs.sources.discovery.documents import ReadManifest, ServerDocuments
from envs.sources.discovery.http_trial import try_http
from envs.sources.discovery.protocol import ServerProtocol
from envs.sources.discovery.socket_trial import FOREIGN_SOCKET_SECONDS, try_socket
from envs.sources.transports.http_client import HttpClient


def detect_protocol(client: HttpClient, spec: PlaySpec, read_manifest: ReadManifest) -> ServerProtocol:
    """Finds how to play the server, or raises the error that best explains why it cannot be played.

    The socket comes first, because OpenEnv's own server builds a new environment for each HTTP request.
    """
    documents = ServerDocuments(client, read_manifest)
    timeout = spec.env.timeout
    if spec.env.dialect in ("http_session", "http_global"):
        return try_http(documents, spec)
    if spec.env.dialect:
        return try_socket(documents, spec, timeout)

    # A hand-written server's /ws may speak another protocol and never answer, so it gets a short wait at first.
    first_timeout = timeout if documents.is_standard else min(timeout, FOREIGN_SOCKET_SECONDS)
    try:
        return try_socket(documents, spec, first_timeout)
    except (Lost, Rejected, Unreachable) as error:
        has_socket = not isinstance(error, NoSocket)
        if isinstance(error, Full) or (documents.is_standard and has_socket):
            raise
        socket_error = error

    try:
        return try_http(documents, spec)
    except Unreachable as error:
        if not has_socket or isinstance(error, Asleep | Full):
            raise
        if isinstance(socket_error, TimedOut) and first_timeout < timeout:
            # There is nothing but the socket, which may just be slow.
            return try_socket(documents, spec, timeout)
        raise socket_error from None
