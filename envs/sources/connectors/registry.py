"""Every kind of ENV."""

from envs.sources.connectors.base import Connector
from envs.sources.connectors.bundled import BundledConnector
from envs.sources.connectors.folder import FolderConnector
from envs.sources.connectors.python import ClassConnector, GymnasiumConnector
from envs.sources.connectors.space import SpaceConnector
from envs.sources.connectors.table import TableConnector
from envs.sources.connectors.url import UrlConnector

# The first to recognise the text gets it. A URL comes last, since any word with a dot or a colon may be a host.
CONNECTORS: list[type[Connector]] = [
    BundledConnector,
    FolderConnector,
    TableConnector,
    GymnasiumConnector,
    ClassConnector,
    SpaceConnector,
    UrlConnector,
]
