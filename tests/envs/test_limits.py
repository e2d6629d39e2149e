"""A schema or a reply that is past a limit is refused with a clear message, and none raises any other error."""

import contextlib
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import training
from envs.core.errors import SchemaError
from envs.core.records import Episode, Turn
from envs.core.spec import ActionSpec
from envs.schema.space import ActionSpace
from envs.sources.replies import read_reply
from tests.servers.handwritten import http, socket
from training.prompts.describe import describe_actions

SEEDED = settings(max_examples=400, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-9, 9)
    | st.floats(-9, 9)
    | st.sampled_from(["a", "#", "#/properties/a", "[", "date"])
)
TYPES = st.sampled_from(["object", "array", "string", "integer", "number", "boolean", "null", "other"])
KEYWORDS = st.sampled_from(
    "type properties required items prefixItems enum const anyOf oneOf allOf $ref default description minimum "  # noqa: SIM905
    "maximum exclusiveMinimum multipleOf minItems maxItems minLength maxLength pattern format "
    "additionalProperties a".split()
)
REPLY_KEYS = st.sampled_from(["observation", "reward", "done", "info", "metadata", "value", "reward_parts", "x_reward"])


def nested(keys, leaves):
    """A strategy for JSON values with these keys and leaves."""
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4), max_leaves=12
    )


FIELDS = st.builds(
    lambda kind, more: {"type": kind, **more},
    TYPES,
    st.dictionaries(KEYWORDS, nested(KEYWORDS, SCALARS | TYPES), max_size=3),
)


@SEEDED
@given(FIELDS | nested(KEYWORDS, SCALARS | TYPES))
def test_any_schema_is_refused_or_usable(field):
    with contextlib.suppress(SchemaError):
        space = ActionSpace({"type": "object", "properties": {"a": field}, "required": ["a"]}, ActionSpec())
        assert "a" in space.random({}, random.Random(0)) and describe_actions(space.schema)


@SEEDED
@given(nested(REPLY_KEYS, SCALARS | st.floats() | st.integers(10**400, 10**401)))
def test_any_reply_can_be_read_and_stored(payload):
    reply = read_reply(payload)
    turn = Turn(observation=reply.observation, reward=reply.reward, parts=reply.parts)
    stored = Episode(task="", end_reason="done", turns=[turn]).model_dump_json()
    assert Episode.model_validate_json(stored).turns[0].reward == reply.reward


def deep(levels, wrap):
    """A string's schema, wrapped `levels` times."""
    value = {"type": "string"}
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "field",
    [
        deep(40, lambda inner: {"type": "object", "properties": {"b": inner}, "required": ["b"]}),
        deep(2000, lambda inner: {"anyOf": [inner]}),
        {"type": "array", "items": {"type": "integer"}, "minItems": 10**9},
        {"type": "string", "minLength": 10**9},
        {"$ref": "#"},
    ],
    ids=["depth", "unions", "items", "length", "recursion"],
)
def test_a_schema_past_the_limits_is_refused(field):
    with pytest.raises(SchemaError):
        ActionSpace({"type": "object", "properties": {"a": field}, "required": ["a"]}, ActionSpec())


@pytest.mark.parametrize("server", [socket, http])
@pytest.mark.parametrize(
    ("page", "words"),
    [(lambda: "x" * 17 * 2**20, "over 16 MB"), (lambda: deep(120, lambda inner: [inner]), "over 100 levels")],
    ids=["size", "depth"],
)
def test_an_observation_past_the_limits_is_named(serve, server, page, words):
    health = training.check(training.make_spec({"env.source": serve(server(show=lambda quiz: {"page": page()})).url}))
    assert words in health.summary and not health.trainable


def test_a_pattern_without_anchors_is_sampled():
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "ticket"}}, "required": ["a"]}
    assert "ticket" in ActionSpace(schema, ActionSpec()).random({}, random.Random(0))["a"]
