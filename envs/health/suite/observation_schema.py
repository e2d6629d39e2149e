"""Checks that the server's replies fit the observation schema that it publishes."""

import re
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from envs.core.records import Reply
from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, passed, skipped, warned
from envs.schema.nodes import Schema

MAX_EPISODES = 24
MAX_QUOTED_CHARS = 200


def observation_schema(context: CheckContext) -> Finding:
    schema = context.environment.observation_schema
    if not schema:
        return skipped("The server publishes no observation schema.")
    # The empty registry keeps a schema's references from being fetched.
    validator = Draft202012Validator(schema, registry=Registry())
    episodes = context.replies[:MAX_EPISODES]
    for replies in episodes:
        for reply in replies:
            observation = _as_declared(reply, schema)
            try:
                error = best_match(validator.iter_errors(observation))
            except (Unresolvable, re.error, TypeError, AttributeError) as problem:
                return warned(
                    "The observation schema is invalid",
                    f"The observation schema cannot be applied: {problem}",
                    "Publish valid JSON Schema.",
                )
            if error is not None:
                where = ".".join(map(str, error.absolute_path)) or "the observation"
                return warned(
                    "Replies break their schema",
                    f"A reply breaks the server's own schema at `{where}`: {error.message[:MAX_QUOTED_CHARS]}.",
                    "Return the declared observation type from reset and step.",
                    context.episode_with(replies),
                )
    return passed(f"{sum(map(len, episodes))} replies fit the published schema.")


def _as_declared(reply: Reply, schema: Schema) -> dict[str, Any]:
    """The observation as the environment made it, before the server packed it into a reply."""
    observation = reply.raw.get("observation")
    if not isinstance(observation, dict):
        declared = schema.get("properties", reply.raw)
        observation = {name: value for name, value in reply.raw.items() if name in declared}
    # Servers move these three out of the observation, or strip them.
    moved: dict[str, Any] = {"reward": reply.reward, "done": reply.done, "metadata": {}}
    restored = {name: value for name, value in moved.items() if name in schema.get("required", ())}
    return restored | observation


CHECK = CheckDefinition(id="runtime.observation_schema", title="Observation schema", run=observation_schema)
