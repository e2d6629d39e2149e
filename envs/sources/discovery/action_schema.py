"""Finds the schema of a server's action, and makes the action space from it."""

import random
from dataclasses import dataclass
from typing import Any

from envs.core.assumptions import Assumption
from envs.core.errors import SchemaError
from envs.core.records import Action, Observation
from envs.core.spec import ActionSpec, Dialect, EnvSpec
from envs.schema.guess import schema_from_example
from envs.schema.normalise import Schema, normalise, variants
from envs.schema.space import ActionSpace
from envs.sources.discovery.documents import ServerDocuments

STRUCTURE_KEYWORDS = {"properties", "anyOf", "oneOf", "allOf", "$ref", "required"}
GIVE_SCHEMA = "Give `env.action_schema`, or one action as `env.example_action`."


@dataclass(frozen=True)
class OfferedSchema:
    """The first usable action schema of the server at `url`, if it has one."""

    url: str
    schema: Schema | None
    origin: str
    faults: list[str]  # what was wrong with each schema or tool that was passed over

    def action_space(self, dialect: Dialect, settings: ActionSpec, observation: Observation) -> ActionSpace:
        """Raises `SchemaError` if there is no usable action. The error names the dialect, for Check to show."""
        if self.schema is None and self.faults:
            faults = " ".join(self.faults)
            raise SchemaError(f"{self.url} resets, but has no usable action. {faults} {GIVE_SCHEMA}", dialect)
        if self.schema is None:
            absent = "neither /schema nor /openapi.json says what an action is"
            raise SchemaError(f"{self.url} resets, but {absent}. {GIVE_SCHEMA}", dialect)
        try:
            return ActionSpace(self.schema, settings, observation)
        except SchemaError as error:
            raise SchemaError(str(error), dialect) from error

    def fixed_action(self, dialect: Dialect, settings: ActionSpec) -> Action:
        """One action that needs no observation, so that it can be sent on any task."""
        fixed_choices = {path: values for path, values in settings.choices.items() if isinstance(values, list)}
        settings = settings.model_copy(update={"choices": fixed_choices})
        return self.action_space(dialect, settings, {}).random({}, random.Random(0))

    def assumptions(self) -> list[Assumption]:
        undo = "Mend it on the server, or give the whole action schema in `env.action_schema`."
        return [Assumption(kind="limit", subject="env.action_schema", detail=fault, undo=undo) for fault in self.faults]


def find_action_schema(documents: ServerDocuments, spec: EnvSpec) -> OfferedSchema:
    """The user's schema, else the first usable one that the server offers, else one from the user's example."""
    url = documents.client.url
    if spec.action_schema:
        return OfferedSchema(url, spec.action_schema, "`env.action_schema`", [])
    schemas_by_origin = {
        "/schema": documents.named_schema("action"),
        "/openapi.json": documents.openapi.step_body().action_schema,
        "its task list": documents.metadata.get("action_schema") or documents.object_at("/tasks").get("action_schema"),
        "`env.example_action`": schema_from_example(spec.example_action) if spec.example_action else None,
    }
    faults = []
    for origin, schema in schemas_by_origin.items():
        if origin in documents.failures:
            faults.append(f"{origin} could not be read: {documents.failures[origin]}")
        try:
            if _has_fields(schema):
                return OfferedSchema(url, schema, origin, faults)
        except SchemaError as error:
            faults.append(f"The schema from {origin} cannot be used: {error}")
    return OfferedSchema(url, None, "", faults)


def _has_fields(schema: Any) -> bool:
    """False if the action is typed as anything at all. Raises `SchemaError` if the schema is unusable."""
    if not isinstance(schema, dict) or STRUCTURE_KEYWORDS.isdisjoint(schema):
        return False
    return any(variant["properties"] for variant in variants(normalise(schema)[0]))
