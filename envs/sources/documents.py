"""What a server says about itself: its schemas, its description and its routes."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from envs.core.errors import Lost, SchemaError
from envs.core.observation import lookup
from envs.core.spec import EnvSpec
from envs.schema.guess import schema_from_example
from envs.schema.normalise import Schema, normalise, variants
from envs.sources.http import DOCUMENT_SECONDS, Manners, Server

PATHS = ("/schema", "/openapi.json", "/metadata", "/meta", "/tasks", "/list_environments")
UNKNOWN_PATH = "/envlab-no-such-route"
STANDARD_TITLE = "OpenEnv Environment HTTP API"
SESSION_KEYS = ("session_id", "episode_id", "env_id", "game_id")
ENVELOPE_KEYS = {"action", "timeout_s", "request_id", "task_id", *SESSION_KEYS}
ID_ARGUMENTS = ("task_id", "task", "task_name")
GROUP_ARGUMENTS = ("task_type", "scenario", "family", "difficulty", "level")
TASK_ARGUMENTS = (*ID_ARGUMENTS, *GROUP_ARGUMENTS, "task_mode", "scenario_id", "dataset_name")


@dataclass(frozen=True)
class OfferedSchema:
    """The first usable action schema, if there is one, and what was wrong with those before it."""

    schema: Schema | None
    origin: str
    faults: list[str]


class Documents:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.failures: dict[str, str] = {}
        with ThreadPoolExecutor(len(PATHS)) as threads:
            self.found = dict(zip(PATHS, threads.map(self._fetch, PATHS), strict=True))
        self.schemas = self._object("/schema")
        self.openapi = self._object("/openapi.json")
        self.about = self._object("/meta") | self._object("/metadata")

    @property
    def is_standard(self) -> bool:
        """Whether OpenEnv's own server code answers."""
        return lookup(self.openapi, "info.title") == STANDARD_TITLE

    @property
    def name(self) -> str:
        return str(self.about.get("name") or self._own_info("title") or self.server.url)

    @property
    def goal(self) -> str:
        description = str(self.about.get("description") or self._own_info("description") or "").strip()
        readme = re.sub(r"\A---.*?---", "", str(self.about.get("readme_content") or ""), flags=re.DOTALL)
        prose = next((part.strip() for part in readme.split("\n\n") if part.strip()[:1].isalpha()), "")
        is_default = re.fullmatch(r"(\w+ environment)?", description)
        return (prose if is_default and prose else description)[:1000]

    def action_schema(self, spec: EnvSpec) -> OfferedSchema:
        if spec.action_schema:
            return OfferedSchema(spec.action_schema, "`env.action_schema`", [])
        offered = {
            "/schema": self._named_schema("action"),
            "/openapi.json": self._step_action()[0],
            "its task list": self.about.get("action_schema") or self._object("/tasks").get("action_schema"),
            "`env.example_action`": spec.example_action and schema_from_example(spec.example_action),
        }
        faults = []
        for origin, schema in offered.items():
            if origin in self.failures:
                faults.append(f"{origin} could not be read: {self.failures[origin]}")
            try:
                if schema and _has_fields(schema):
                    return OfferedSchema(schema, origin, faults)
            except SchemaError as error:
                faults.append(f"The schema from {origin} cannot be used: {error}")
        return OfferedSchema(None, "", faults)

    def observation_schema(self) -> Schema | None:
        return self._named_schema("observation")

    def manners(self, spec: EnvSpec) -> list[Manners]:
        """The ways in which an HTTP server may want its steps, the likeliest first."""
        body = self._body("/step").get("properties", {})
        declared = {*body, *self._parameters("/step")}
        key = next((key for key in SESSION_KEYS if key in declared), SESSION_KEYS[0])
        wrapped = spec.step_body == "wrapped" if spec.step_body else self._step_action()[1]
        query = tuple(self._parameters("/reset"))
        closes = "/close" in self.openapi.get("paths", {})
        mirrored = () if self.reset_arguments() else ("seed", spec.task_argument or "task_id", *TASK_ARGUMENTS)
        return [
            Manners(wraps, key, in_body, query, closes, mirrored)
            for wraps in ((True, False) if wrapped is None else (wrapped,))
            for in_body in ((key in body,) if body else (True, False))
        ]

    def reset_arguments(self) -> dict[str, Schema]:
        """The arguments that the API declares for reset, with references followed."""
        declared = self._body("/reset").get("properties", {}) | self._parameters("/reset")
        return {name: self._resolve(field) | _description(field) for name, field in declared.items()}

    def reported_fields(self) -> dict[str, Schema]:
        """The fields that the observation's and the state's schemas declare, with references followed."""
        fields = {}
        for word in ("state", "observation"):
            schema = self._named_schema(word) or {}
            declared = schema.get("properties")
            for name, field in declared.items() if isinstance(declared, dict) else ():
                fields[name] = self._resolve(field, schema.get("$defs")) | _description(field)
        return fields

    def listing(self, path: str) -> Any:
        """A document that lists tasks. One that failed is asked for again, with the full timeout, and may raise."""
        if path not in self.failures:
            return self.found[path]
        try:
            return self.server.fetch(path)
        except Lost:
            # A hand-written server may fail on every path that it does not know.
            self._fetch(UNKNOWN_PATH)
            if UNKNOWN_PATH in self.failures:
                return None
            raise

    def _fetch(self, path: str) -> Any:
        try:
            return self.server.fetch(path, timeout=min(self.server.timeout, DOCUMENT_SECONDS))
        except Lost as error:
            self.failures[path] = str(error)
            return None

    def _object(self, path: str) -> dict[str, Any]:
        return self.found[path] if isinstance(self.found[path], dict) else {}

    def _own_info(self, key: str) -> Any:
        value = lookup(self.openapi, f"info.{key}")
        return None if self.is_standard or value == "FastAPI" else value

    def _named_schema(self, word: str) -> Schema | None:
        """`/schema` may be keyed by `action`, or by a class name such as `ChessAction`."""
        names = [name for name, value in self.schemas.items() if word in name.lower() and isinstance(value, dict)]
        names.sort(key=lambda name: (name != word, not name.lower().endswith(word), len(name)))
        shared: Schema = {key: self.schemas[key] for key in ("$defs", "definitions") if key in self.schemas}
        return {**shared, **self.schemas[names[0]]} if names else None

    def _resolve(self, schema: Any, definitions: Schema | None = None) -> Schema:
        """Follows references, and looks through the wrapper of an optional value."""
        definitions = definitions or lookup(self.openapi, "components.schemas") or {}
        for _ in range(8):
            if not isinstance(schema, dict):
                return {}
            members = [each for each in schema.get("anyOf") or schema.get("allOf") or [] if each != {"type": "null"}]
            if "$ref" in schema:
                schema = definitions.get(schema["$ref"].rpartition("/")[2])
            elif len(members) == 1:
                schema = members[0]
            else:
                break
        return schema

    def _body(self, path: str) -> Schema:
        return self._resolve(lookup(self.openapi, f"paths.{path}.post.requestBody.content.application/json.schema"))

    def _parameters(self, path: str) -> dict[str, Schema]:
        parameters = lookup(self.openapi, f"paths.{path}.post.parameters") or []
        return {each["name"]: each.get("schema", {}) for each in parameters if each.get("in") == "query"}

    def _step_action(self) -> tuple[Schema | None, bool | None]:
        """The action's schema in the step's body, and whether it is wrapped, where the API says."""
        body, components = self._body("/step"), {"components": self.openapi.get("components", {})}
        fields = body.get("properties")
        if not fields:
            return ({**body, **components}, False) if {"oneOf", "anyOf"} & set(body) else (None, None)
        inner = self._resolve(fields.get("action"))
        is_scalar = "enum" in inner or inner.get("type", "object") != "object"
        if "action" in fields and not is_scalar and (set(fields) <= ENVELOPE_KEYS or "properties" in inner):
            return {**inner, **components}, True
        own = {name: field for name, field in fields.items() if name not in SESSION_KEYS}
        required = [name for name in body.get("required", []) if name in own]
        return {**body, "properties": own, "required": required, **components}, False


def _has_fields(schema: Any) -> bool:
    """False if the action is typed as anything at all. Raises `SchemaError` if the schema is unusable."""
    if not isinstance(schema, dict) or not {"properties", "anyOf", "oneOf", "allOf", "$ref", "required"} & set(schema):
        return False
    return any(variant["properties"] for variant in variants(normalise(schema)[0]))


def _description(field: Any) -> Schema:
    return {"description": field["description"]} if isinstance(field, dict) and "description" in field else {}
