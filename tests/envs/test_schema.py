"""Normalising a schema, sampling from it, narrowing it, and reading choices out of its prose."""

import random

import pytest
from fastapi import FastAPI
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from envs.core.errors import SchemaError
from envs.core.spec import ActionSpec
from envs.schema.errors import SchemaTooLarge
from envs.schema.listings import listings, stated_values
from envs.schema.nodes import variants
from envs.schema.normalise import normalise
from envs.schema.sample import listed_values
from envs.schema.space import ActionSpace
from tests.schemas import MODELS, Everything, Flat, Nested, action_schemas


def space(schema, **narrowing):
    return ActionSpace(schema if isinstance(schema, dict) else schema.model_json_schema(), ActionSpec(**narrowing))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(action_schemas, st.integers(0, 99))
def test_random_actions_satisfy_any_schema(schema, seed):
    Draft202012Validator(schema).validate(space(schema).random({}, random.Random(seed)))


@pytest.mark.parametrize("model", MODELS)
def test_random_actions_satisfy_their_model_and_never_hold_metadata(model):
    actions = space(model)
    for seed in range(100):
        action = actions.random({"text": "some words"}, random.Random(seed))
        model.model_validate(action)
        assert action and "metadata" not in action


def test_listed_values_reach_every_choice_and_both_ends_of_a_range():
    listed = listed_values(space(Flat).schema, lambda node: ["x"], 200)
    assert {action["verb"] for action in listed} == {"go", "stop"}
    assert {action.get("speed") for action in listed} == {None, 10, 55, 100}


def test_an_action_of_defaults_must_still_name_its_tag():
    assert space(Flat).schema["required"] == ["verb"]


def test_a_union_three_deep_keeps_a_required_tag_at_each_level():
    node = space(Nested).schema
    depth = 0
    while "inner" in node["properties"]:
        node = variants(node["properties"]["inner"])[-1]
        depth += 1
        assert next(iter(node["properties"])) == "type" and "type" in node["required"]
    assert depth == 3


def test_unsupported_keywords_are_reported_and_still_validated():
    actions = space(Everything)
    assert actions.dropped_keywords == ["`uniqueItems` at `tags`", "`format` at `path`"]
    action = actions.random({}, random.Random(0))
    assert "non-unique" in actions.problem(action | {"tags": [7, 7]})


def test_fields_can_be_dropped_fixed_and_narrowed():
    actions = space(Flat, drop=["note"], fix={"speed": 20}, choices={"verb": ["go"]})
    assert actions.random({}, random.Random(0)) == {"verb": "go", "speed": 20}


@pytest.mark.parametrize(
    ("narrowing", "words"),
    [
        ({"drop": ["sped"]}, "Did you mean `speed`"),
        ({"fix": {"speed": 5}}, "No action is left"),
        ({"choices": {"verb": ["fly"]}}, "No action is left"),
    ],
)
def test_a_narrowing_that_cannot_work_is_explained(narrowing, words):
    with pytest.raises(SchemaError, match=words):
        space(Flat, **narrowing)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string"},
        {"type": "object", "properties": 3},
        {"type": "object", "properties": {"a": {"type": "colour"}}},
        {"$ref": "elsewhere.json"},
        {"$ref": "#nowhere", "properties": {"a": {"type": "string"}}},
        {"type": "object", "properties": {"again": {"$ref": "#"}}, "required": ["again"]},
        {"type": "object", "properties": {"n": {"type": "integer", "minimum": 2, "maximum": 1}}, "required": ["n"]},
    ],
)
def test_a_schema_without_any_action_is_refused(schema):
    with pytest.raises(SchemaError):
        normalise(schema)


@pytest.mark.parametrize(
    ("ref", "definitions"),
    [
        ("#/$defs/Side", {"Side": {"enum": ["left"]}}),
        ("#/$defs/a~1b", {"a/b": {"enum": ["left"]}}),
        ("#/$defs/Side%5Bstr%5D", {"Side[str]": {"enum": ["left"]}}),
        ("#/$defs/Side/anyOf/1", {"Side": {"anyOf": [{"type": "null"}, {"enum": ["left"]}]}}),
        ("#side", {"Side": {"$anchor": "side", "enum": ["left"]}}),
        ("urn:example:side", {"Side": {"$id": "urn:example:side", "enum": ["left"]}}),
    ],
)
def test_a_reference_within_the_schema_is_resolved_however_it_is_written(ref, definitions):
    actions = space({"properties": {"side": {"$ref": ref}}, "required": ["side"], "$defs": definitions})
    assert actions.schema["properties"] == {"side": {"enum": ["left"]}}
    assert actions.problem({"side": "right"})


def test_a_reference_to_another_document_is_never_fetched(serve):
    app = FastAPI()
    fetches = []

    @app.get("/side.json")
    def side():
        fetches.append("side.json")
        return {"enum": ["left"]}

    remote = {"$ref": f"{serve(app).url}/side.json"}
    with pytest.raises(SchemaError, match="which it does not contain"):
        space({"properties": {"side": remote}})
    # Normalising drops `not`, so only validation meets this reference.
    assert space({"properties": {"side": {"type": "string", "not": remote}}}).problem({"side": "left"}) is None
    assert fetches == []


def test_a_false_part_of_all_of_leaves_an_optional_field_out():
    actions = space({"properties": {"verb": {"type": "string"}, "never": {"allOf": [False]}}})
    assert list(actions.schema["properties"]) == ["verb"]


@pytest.mark.parametrize(
    ("description", "values", "is_stated"),
    [
        ("One of: buy, sell, hold", ["buy", "sell", "hold"], True),
        ("Must be one of 'up', 'down'. It costs a turn.", ["up", "down"], True),
        ("The information wanted, one of: price, stock", ["price", "stock"], True),
        ("approve | reject", ["approve", "reject"], True),
        ("The direction (north, south, east or west)", ["north", "south", "east", "west"], False),
        ("Postal address (street, city, zip)", ["street", "city", "zip"], False),
        ("Either yes or no", ["yes", "no"], False),
        ("'run' to execute code, 'finish' to hand in", ["run", "finish"], False),
        ("run to execute code, finish to hand in", ["run", "finish"], False),
        ("Commands:\n- look: see the room\n- leave (ends it)", ["look", "leave"], False),
        ("A city, e.g.: Paris, Rome, Oslo", [], False),
        ("One of: red, green, etc.", [], False),
        ("Your answer, briefly", [], False),
        ("Format: x, y, z", [], False),
    ],
)
def test_values_are_read_from_a_description_but_examples_are_not(description, values, is_stated):
    assert listings(description)[:1] == ([values] if values else [])
    assert stated_values(description) == (values if is_stated else [])


def test_a_docstrings_entry_may_run_over_several_lines():
    about = "Farm.\n\nverb: one of 'sow', 'reap',\n      'rest'\namount: how much"
    actions = space({"description": about, "properties": {"verb": {"type": "string"}}})
    assert actions.guessed == {"verb": ["sow", "reap", "rest"]}


@pytest.mark.parametrize(
    ("names", "source", "owner"),
    [
        (["action_input", "action_type"], "legal_actions", "action_type"),
        (["action_verb", "action_object"], "legal_actions", None),
        (["file_content", "file_path"], "available_files", "file_path"),
        (["file_content"], "available_files", None),
        (["text"], "legal_moves", "text"),
    ],
)
def test_a_legal_list_binds_only_the_field_that_it_plainly_belongs_to(names, source, owner):
    schema = {"properties": {name: {"type": "string"} for name in names}}
    assert ActionSpace(schema, ActionSpec(), {source: ["a", "b"]}).guessed == ({owner: source} if owner else {})


def test_values_are_read_from_the_docstring_of_the_actions_class():
    about = 'Move the crane.\n\nverb: "lift" (raises it), "drop" (lets go), "rest"\nx: where'
    assert space({"description": about, "properties": {"verb": {"type": "string"}}}).guessed == {
        "verb": ["lift", "drop", "rest"]
    }


def nested(levels):
    return {"type": "object", "properties": {"a": nested(levels - 1)}} if levels else {"type": "string"}


@pytest.mark.parametrize(
    ("field", "limit"),
    [
        (nested(40), "over 32 levels"),
        ({"properties": {f"f{number}": {} for number in range(20_001)}}, "over 20000 parts"),
        ({"type": "array", "minItems": 1001}, "`minItems` at `a` is 1001, and the limit is 1000"),
    ],
)
def test_a_schema_past_a_limit_is_refused_with_that_limit(field, limit):
    with pytest.raises(SchemaTooLarge, match=limit):
        normalise({"type": "object", "properties": {"a": field}})
