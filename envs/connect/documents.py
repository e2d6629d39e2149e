"""What a server says about itself: its schemas, its description and its tasks."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from envs.connect.http import Manners, Server
from envs.errors import SchemaError
from envs.observation import lookup
from envs.schema.guess import schema_from_example
from envs.schema.normalise import Schema, normalise, variants
from envs.spec import EnvSpec
from envs.tasks import TEST_SPLITS

PATHS = ("/schema", "/openapi.json", "/metadata", "/meta", "/tasks", "/list_environments")
STANDARD_TITLE = "OpenEnv Environment HTTP API"
SESSION_KEYS = ("session_id", "episode_id", "env_id", "game_id")
ENVELOPE_KEYS = {"action", "timeout_s", "request_id", "task_id", *SESSION_KEYS}
TASK_ARGUMENTS = ("task_id", "task", "task_name", "task_type", "scenario", "family", "difficulty", "level")
MOST_TASKS = 2000


@dataclass(frozen=True)
class FoundTask:
    row: dict[str, Any]
    split: str | None = None
    index: int | None = None  # set by OpenEnv's task API

    @property
    def id(self) -> Any:
        keys = (*TASK_ARGUMENTS[:3], "id", "name", *TASK_ARGUMENTS[3:])
        return next((self.row[key] for key in keys if isinstance(self.row.get(key), str | int)), None)


class Documents:
    def __init__(self, server: Server) -> None:
        self.server = server
        with ThreadPoolExecutor(len(PATHS)) as threads:
            self.found = dict(zip(PATHS, threads.map(server.document, PATHS), strict=True))
        self.schemas, self.openapi = self._object("/schema"), self._object("/openapi.json")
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

    def action_schema(self, spec: EnvSpec) -> tuple[Schema, str] | None:
        """The first usable schema, and where it came from."""
        if spec.action_schema:
            return spec.action_schema, "`env.action_schema`"
        offered = [
            (self._named_schema("action"), "/schema"),
            (self._step_action()[0], "/openapi.json"),
            (self.about.get("action_schema") or self._object("/tasks").get("action_schema"), "its task list"),
            (spec.example_action and schema_from_example(spec.example_action), "`env.example_action`"),
        ]
        return next(((schema, origin) for schema, origin in offered if schema and _is_usable(schema)), None)

    def observation_schema(self) -> Schema | None:
        return self._named_schema("observation")

    def manners(self, spec: EnvSpec) -> list[Manners]:
        """The ways in which an HTTP server may want its steps, the likeliest first."""
        body = self._body("/step").get("properties", {})
        declared = {*body, *self._parameters("/step")}
        key = next((key for key in SESSION_KEYS if key in declared), SESSION_KEYS[0])
        wrapped = spec.step_body == "wrapped" if spec.step_body else self._step_action()[1]
        return [
            Manners(wraps, key, in_body, tuple(self._parameters("/reset")), "/close" in self.openapi.get("paths", {}))
            for wraps in ((True, False) if wrapped is None else (wrapped,))
            for in_body in ((key in body,) if body else (True, False))
        ]

    def reset_arguments(self) -> dict[str, Schema]:
        return self._body("/reset").get("properties", {}) | self._parameters("/reset")

    def tasks(self) -> list[FoundTask]:
        listed = _read_tasks(self.found["/tasks"])
        for key in ("tasks", "task_ids", "available_tasks"):
            listed = listed or _read_tasks(self.about.get(key))
        return (listed or self._task_api() or self._declared_tasks())[: 2 * MOST_TASKS]

    def _task_api(self) -> list[FoundTask]:
        names = self.found["/list_environments"]
        if not isinstance(names, list) or not names:
            return []
        found = []
        for split in lookup(self.server.document(f"/{names[0]}/splits"), "name") or []:
            rows = lookup(self.server.document(f"/{names[0]}/tasks", {"split": split}), "tasks") or []
            found += [FoundTask(_row(row), split, index) for index, row in enumerate(rows[:MOST_TASKS])]
        return found

    def _declared_tasks(self) -> list[FoundTask]:
        for name, field in self.reset_arguments().items():
            values = [value for v in variants(field) for value in self._resolve(v).get("enum", [])]
            if name in TASK_ARGUMENTS and values:
                return [FoundTask({name: value}) for value in values]
        return []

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

    def _resolve(self, schema: Any) -> Schema:
        """Follows references, and looks through the wrapper of an optional value."""
        for _ in range(8):
            if not isinstance(schema, dict):
                return {}
            members = [each for each in schema.get("anyOf") or schema.get("allOf") or [] if each != {"type": "null"}]
            if "$ref" in schema:
                schema = (lookup(self.openapi, "components.schemas") or {}).get(schema["$ref"].rpartition("/")[2])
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


def _is_usable(schema: Any) -> bool:
    """Not so if the action is typed as anything at all."""
    try:
        return any(variant["properties"] for variant in variants(normalise(schema)[0]))
    except SchemaError:
        return False


def _row(entry: Any) -> dict[str, Any]:
    return entry if isinstance(entry, dict) else {"id": entry}


def _read_tasks(listing: Any, split: str | None = None) -> list[FoundTask]:
    """A list of ids or of objects, an object keyed by id, or either of them by split."""
    if isinstance(listing, list):
        return [FoundTask(row, row.get("split", split)) for row in map(_row, listing[:MOST_TASKS])]
    if not isinstance(listing, dict):
        return []
    if inner := next((key for key in ("tasks", "task_ids", "available_tasks") if key in listing), None):
        return _read_tasks(listing[inner], split)
    if splits := [key for key in listing if key.removesuffix("_tasks") in ("train", *TEST_SPLITS)]:
        return [task for key in splits for task in _read_tasks(listing[key], key.removesuffix("_tasks"))]
    return [FoundTask({"id": key}, split) for key in listing if key != "action_schema"]
