"""Typed actions beside tools, and schemas that cannot be used."""

import pytest
from fastapi import FastAPI, WebSocket

from envs.core.errors import SchemaError
from envs.schema.nodes import variants
from envs.schema.space import variant_name
from tests.policies import Rule, play_held_out, scores
from tests.servers import standard
from tests.servers.handwritten import http, socket
from tests.servers.quiz import ACTION_SCHEMA, best_action

REFERRING = {
    "type": "object",
    "properties": {"kind": {"$ref": "#/$defs/Kind"}},
    "required": ["kind"],
    "$defs": {"Kind": {"enum": ["animal", "fruit"]}},
}
DANGLING = {"type": "object", "properties": {"kind": {"$ref": "#/$defs/Gone"}}}


def offering(**schemas):
    """A socket that lists these tools, and answers everything else alike."""
    app = FastAPI(openapi_url=None)
    tools = [{"name": name, "input_schema": schema} for name, schema in schemas.items()]

    @app.websocket("/ws")
    async def serve(connection: WebSocket):
        await connection.accept()
        async for message in connection.iter_json():
            is_listing = message.get("data") == {"type": "list_tools"}
            observation = {"tools": tools} if is_listing else {"text": "Ready."}
            if message["type"] != "close":
                await connection.send_json({"type": "observation", "data": {"observation": observation}})

    return app


def test_a_typed_action_and_tools_are_both_offered(connected):
    def look_then_answer(seen):
        if "result" in seen:
            return best_action({"word": seen["result"]})
        return {"tool_name": "look", "arguments": {"place": {"shelf": seen["shelf"]}}}

    environment = connected(standard.typed_tools())
    assert environment.schema_origin == "/schema and its MCP tools"
    assert [list(each["properties"]) for each in variants(environment.actions.schema)] == [
        ["kind"],
        ["tool_name", "arguments"],
    ]
    episodes = play_held_out(environment, Rule(look_then_answer))
    assert [(episode.score, len(episode.turns)) for episode in episodes] == [(1.0, 2)] * 6


def test_naming_the_dialect_leaves_the_tools_out(connected):
    environment = connected(standard.typed_tools(), {"env.dialect": "websocket"})
    assert list(environment.actions.schema["properties"]) == ["kind"]


def test_each_tools_references_are_resolved_in_its_own_schema(connected):
    other = REFERRING | {"$defs": {"Kind": {"enum": ["vehicle"]}}}
    actions = connected(offering(first=REFERRING, second=other)).actions
    kinds = [each["properties"]["arguments"]["properties"]["kind"]["enum"] for each in variants(actions.schema)]
    assert kinds == [["animal", "fruit"], ["vehicle"]]
    assert actions.problem({"tool_name": "second", "arguments": {"kind": "vehicle"}}) is None
    assert actions.problem({"tool_name": "second", "arguments": {"kind": "fruit"}})


@pytest.mark.parametrize(("schema", "words"), [(DANGLING, "Gone"), ("text", "not an object")])
def test_a_bad_tool_is_named_and_the_rest_are_offered(connected, schema, words):
    environment = connected(offering(broken=schema, answer=ACTION_SCHEMA))
    assert list(map(variant_name, variants(environment.actions.schema))) == ["answer"]
    [fault] = [each for each in environment.assumptions if each.kind == "limit"]
    assert "`broken`" in fault.detail and words in fault.detail
    with pytest.raises(SchemaError, match=f"`broken`.*{words}"):
        connected(offering(broken=schema))


def nested_objects(levels):
    schema = {"type": "string"}
    for _ in range(levels):
        schema = {"type": "object", "properties": {"a": schema}, "required": ["a"]}
    return schema


@pytest.mark.parametrize("server", [socket, http])
@pytest.mark.parametrize(("levels", "words"), [(40, "32 levels"), (60, "100 levels")])
def test_a_schema_past_a_limit_names_the_limit(connected, server, levels, words):
    with pytest.raises(SchemaError, match=f"/schema.*{words}"):
        connected(server(documents={"/schema": {"action": nested_objects(levels)}}))


def test_a_schema_that_is_passed_over_is_reported(connected):
    environment = connected(socket(documents={"/schema": {"action": DANGLING}}), {"env.example_action": {"kind": "a"}})
    assert scores(environment, count=1) == [2.0]
    assert "The schema from /schema cannot be used" in environment.assumptions[-1].detail


@pytest.mark.parametrize("server", [socket, http])
def test_a_missing_schema_is_reported_after_one_reset(connected, server):
    resets = []
    with pytest.raises(SchemaError, match="example_action"):
        connected(server(documents={"/tasks": ["a", "b", "c"]}, start=resets.append))
    assert len(resets) == 1
