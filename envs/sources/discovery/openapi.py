"""Reads what a server's `/openapi.json` declares about `/reset` and `/step`."""

from dataclasses import dataclass
from typing import Any

from envs.core.observation import lookup
from envs.schema.normalise import Schema
from envs.sources.discovery.argument_names import SESSION_KEYS

# What a wrapped step's body may hold beside the action.
ENVELOPE_KEYS = {"action", "timeout_s", "request_id", "task_id", *SESSION_KEYS}
MAX_REFERENCE_HOPS = 8


@dataclass(frozen=True)
class StepBody:
    """What the API declares about a step's body. Both fields are None if it declares nothing."""

    action_schema: Schema | None = None
    wraps_action: bool | None = None


class OpenApi:
    """An OpenAPI document, which is empty for a server that has none."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document

    def info(self, key: str) -> Any:
        return lookup(self.document, f"info.{key}")

    def has_route(self, path: str) -> bool:
        return path in self.document.get("paths", {})

    def body_fields(self, path: str) -> dict[str, Schema]:
        return self._body(path).get("properties", {})

    def query_parameters(self, path: str) -> dict[str, Schema]:
        parameters = lookup(self.document, f"paths.{path}.post.parameters") or []
        return {each["name"]: each.get("schema", {}) for each in parameters if each.get("in") == "query"}

    def reset_arguments(self) -> dict[str, Schema]:
        """The arguments that reset takes in its body or its query, with references followed."""
        declared = self.body_fields("/reset") | self.query_parameters("/reset")
        return {name: self.resolve_field(field) for name, field in declared.items()}

    def step_body(self) -> StepBody:
        body = self._body("/step")
        # The action's schema stands alone from here on, so it takes along what its references point to.
        components = {"components": self.document.get("components", {})}
        fields = body.get("properties")
        if not fields:
            is_union = "oneOf" in body or "anyOf" in body
            return StepBody(body | components, wraps_action=False) if is_union else StepBody()

        if "action" in fields:
            action = self._resolve(fields["action"])
            # A bare action may have a field of its own that is called `action`, such as a verb.
            is_object = "enum" not in action and action.get("type", "object") == "object"
            if is_object and (set(fields) <= ENVELOPE_KEYS or "properties" in action):
                return StepBody(action | components, wraps_action=True)

        action_fields = {name: field for name, field in fields.items() if name not in SESSION_KEYS}
        required = [name for name in body.get("required", []) if name in action_fields]
        return StepBody({**body, "properties": action_fields, "required": required, **components}, wraps_action=False)

    def resolve_field(self, field: Any, definitions: Schema | None = None) -> Schema:
        """The field's schema with references followed, and with the field's own description."""
        resolved = self._resolve(field, definitions)
        if isinstance(field, dict) and "description" in field:
            return resolved | {"description": field["description"]}
        return resolved

    def _body(self, path: str) -> Schema:
        return self._resolve(lookup(self.document, f"paths.{path}.post.requestBody.content.application/json.schema"))

    def _resolve(self, schema: Any, definitions: Schema | None = None) -> Schema:
        """Follows references, and looks through the wrapper of an optional value.

        A reference is looked up by its last part alone, since `/schema` may point into the OpenAPI document.
        """
        definitions = definitions or lookup(self.document, "components.schemas") or {}
        for _ in range(MAX_REFERENCE_HOPS):
            if not isinstance(schema, dict):
                return {}
            members = schema.get("anyOf") or schema.get("allOf") or []
            not_null = [member for member in members if member != {"type": "null"}]
            if "$ref" in schema:
                schema = definitions.get(schema["$ref"].rpartition("/")[2])
            elif len(not_null) == 1:
                schema = not_null[0]
            else:
                break
        return schema
