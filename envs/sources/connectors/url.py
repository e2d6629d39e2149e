"""A server that is already running, given by its URL."""

import re
from typing import Self
from urllib.parse import urlsplit

from envs.core.errors import EnvlabError
from envs.core.ports import LOOPBACK
from envs.core.spec import PlaySpec
from envs.play.environment import Environment
from envs.sources.connectors.base import Connector
from envs.sources.connectors.spelling import SERVER_PAGE, is_explicit_path, named_file, unquoted
from envs.sources.options import ConnectOptions
from envs.sources.servers.connection import Server, connect_server
from envs.sources.transports.address import Address

HTTPS_PORT = 443
HTTP_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
# A server prints the address that it listens on, which is not one to connect to.
LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class UrlConnector(Connector):
    kind = "url"
    description = "a URL"

    @classmethod
    def recognise(cls, text: str) -> Self | None:
        text = unquoted(text)
        if named_file(text) or is_explicit_path(text):
            return None
        host = text.partition("/")[0]
        if "://" in text or "." in host or ":" in host or host == "localhost":
            return cls(_root_url(text))
        return None

    def open(self, spec: PlaySpec, options: ConnectOptions) -> Environment:
        address = Address(self.name)
        return connect_server(Server(address, may_sleep=address.is_space), spec, options)

    @property
    def direct_url(self) -> str:
        return self.name


def _root_url(text: str) -> str:
    """The server's root as an http or https URL, with no page, query or final slash."""
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host = parts.hostname
        port = parts.port
        if parts.username or parts.password:
            raise EnvlabError("The address holds a password, which would be stored with the run. Leave it out.")
        if not host or re.search(r"\s", text) or not host.encode("idna"):
            raise ValueError("it names no host")
    except ValueError as error:
        raise EnvlabError(f"`{text}` is not a valid address: {error}.") from None

    scheme = HTTP_SCHEMES.get(parts.scheme or _likely_scheme(host, port))
    if scheme is None:
        raise EnvlabError(f"`{text}` is not a web address. It should start with http, https, ws or wss.")
    host = LOOPBACK_FOR_WILDCARD.get(host, host)
    authority = f"[{host}]" if ":" in host else host
    if port:
        authority += f":{port}"
    path = SERVER_PAGE.sub("", parts.path.rstrip("/"))
    return f"{scheme}://{authority}{path}"


def _likely_scheme(host: str, port: int | None) -> str:
    is_ip_address = host.replace(".", "").isdigit()
    if host in LOOPBACK or is_ip_address or port not in (None, HTTPS_PORT):
        return "http"
    return "https"
