"""What a server says about itself: its name, its description, its schemas and its lists of tasks."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from envs.core.errors import Lost
from envs.schema.normalise import Schema
from envs.sources import openenv_internals
from envs.sources.discovery.openapi import OpenApi
from envs.sources.transports.http_client import HttpClient

ReadManifest = Callable[[], dict[str, Any]]

PATHS = ("/schema", "/openapi.json", "/metadata", "/meta", "/tasks", "/list_environments")
UNKNOWN_PATH = "/envlab-no-such-route"
FASTAPI_DEFAULT_TITLE = "FastAPI"
FRONT_MATTER = re.compile(r"\A---.*?---", re.DOTALL)
MAX_GOAL_CHARS = 1000


class ServerDocuments:
    """Fetches all of `PATHS` at once. Any of them may be missing."""

    def __init__(self, client: HttpClient, read_manifest: ReadManifest) -> None:
        self.client = client
        self.read_manifest = read_manifest  # may download `openenv.yaml`, so it is called only when needed
        self.failures: dict[str, str] = {}  # by path, why a document that exists could not be read
        with ThreadPoolExecutor(len(PATHS)) as threads:
            self._by_path = dict(zip(PATHS, threads.map(self._fetch, PATHS), strict=True))
        self.openapi = OpenApi(self.object_at("/openapi.json"))
        self.metadata = self.object_at("/meta") | self.object_at("/metadata")

    @property
    def is_standard(self) -> bool:
        """Whether OpenEnv's own server code answers."""
        return self.openapi.info("title") == openenv_internals.API_TITLE

    @property
    def name(self) -> str:
        return str(self.metadata.get("name") or self._authors_info("title") or self.client.url)

    @property
    def goal(self) -> str:
        """The environment's description, or its README's first paragraph if the author wrote no description."""
        description = str(self.metadata.get("description") or self._authors_info("description") or "").strip()
        if not description or openenv_internals.DEFAULT_DESCRIPTION.fullmatch(description):
            description = self._readme_paragraph() or description
        return description[:MAX_GOAL_CHARS]

    def declarations(self) -> dict[str, Any]:
        return self.metadata | self.read_manifest()

    def object_at(self, path: str) -> dict[str, Any]:
        """The document at one of `PATHS`, or an empty one if it is not a JSON object."""
        document = self._by_path[path]
        return document if isinstance(document, dict) else {}

    def named_schema(self, word: str) -> Schema | None:
        """A schema from `/schema`, which may be keyed by a word such as `action`, or by a class: `ChessAction`."""
        schemas = self.object_at("/schema")
        names = [name for name, value in schemas.items() if word in name.lower() and isinstance(value, dict)]
        if not names:
            return None
        # The word itself, else a name that ends with it, else the shortest.
        best = min(names, key=lambda name: (name != word, not name.lower().endswith(word), len(name)))
        shared_definitions: Schema = {key: schemas[key] for key in ("$defs", "definitions") if key in schemas}
        return shared_definitions | schemas[best]

    def observation_schema(self) -> Schema | None:
        return self.named_schema("observation")

    def reported_fields(self) -> dict[str, Schema]:
        """The fields that the state's and the observation's schemas declare, with references followed."""
        fields = {}
        for word in ("state", "observation"):
            schema = self.named_schema(word) or {}
            declared = schema.get("properties")
            if not isinstance(declared, dict):
                continue
            for name, field in declared.items():
                fields[name] = self.openapi.resolve_field(field, schema.get("$defs"))
        return fields

    def task_list_at(self, path: str) -> Any:
        """A document that lists tasks. One that failed is asked for again, with the full timeout, and may raise."""
        if path not in self.failures:
            return self._by_path[path]
        try:
            return self.client.fetch(path)
        except Lost:
            # A hand-written server may fail on every path that it does not know.
            self._fetch(UNKNOWN_PATH)
            if UNKNOWN_PATH in self.failures:
                return None
            raise

    def _fetch(self, path: str) -> Any:
        try:
            return self.client.fetch(path, timeout=self.client.optional_timeout)
        except Lost as error:
            self.failures[path] = str(error)
            return None

    def _authors_info(self, key: str) -> Any:
        """The API's title or description, unless it is a framework's default."""
        value = self.openapi.info(key)
        return None if self.is_standard or value == FASTAPI_DEFAULT_TITLE else value

    def _readme_paragraph(self) -> str:
        """The first paragraph that is prose, and not a heading, a badge or code."""
        readme = FRONT_MATTER.sub("", str(self.metadata.get("readme_content") or ""))
        paragraphs = [paragraph.strip() for paragraph in readme.split("\n\n")]
        return next((paragraph for paragraph in paragraphs if paragraph[:1].isalpha()), "")
