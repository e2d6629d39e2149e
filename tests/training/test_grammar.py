"""Replies under the grammar are valid, spell each option in one way, and end at their budgets."""

import json
import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from envs.core.spec import ActionSpec
from envs.schema.normalise import normalise
from tests.schemas import MODELS, action_schemas
from training.prompts.cursor import Cursor
from training.prompts.grammar import Grammars

VOCABULARY = 49152


@pytest.fixture(scope="module")
def grammars(tokenizer):
    return Grammars(tokenizer, VOCABULARY, ActionSpec(string_tokens=4, max_tokens=48))


@pytest.fixture(scope="module")
def wide_grammars(tokenizer):
    """With the default budgets."""
    return Grammars(tokenizer, VOCABULARY, ActionSpec())


def one_field(field):
    return normalise({"type": "object", "properties": {"x": field}, "required": ["x"]})[0]


def write(grammars, schema, seed):
    """Returns an action and its number of choices. Choosing evenly is harder on a grammar than any model is."""
    cursor = Cursor(grammars.compiled(schema))
    rng = random.Random(seed)
    chosen = 0
    while allowed := cursor.next_branch():
        cursor.choose(int(rng.choice(allowed.ids or np.flatnonzero(allowed.mask(VOCABULARY)))))
        chosen += 1
    assert not cursor.cut_off
    return json.loads(cursor.text), chosen


def every_reply(grammars, schema, path=()):
    """Returns the value of `x` for every sequence of closed choices that begins with `path`."""
    cursor = Cursor(grammars.compiled(schema))
    for token in path:
        cursor.next_branch()
        cursor.choose(token)
    allowed = cursor.next_branch()
    if allowed is None:
        return [json.loads(cursor.text)["x"]]
    return [reply for token in allowed.ids for reply in every_reply(grammars, schema, (*path, token))]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(action_schemas, st.integers(0, 99))
def test_sampled_actions_satisfy_any_schema(grammars, schema, seed):
    Draft202012Validator(schema).validate(write(grammars, normalise(schema)[0], seed)[0])


@pytest.mark.parametrize("model", MODELS)
def test_sampled_actions_satisfy_their_model(grammars, model):
    original = model.model_json_schema()
    for seed in range(25):
        action = write(grammars, normalise(original)[0], seed)[0]
        assert {error.validator for error in Draft202012Validator(original).iter_errors(action)} <= {"uniqueItems"}
        assert action and "metadata" not in action


@pytest.mark.parametrize(
    "values",
    [
        ["approve", "reject"],
        ["label", "link_duplicate", "close_spam", "comment"],
        ["request_info", "request_landing_page", "reject"],
        [True, False, None],
        [1, 10, 100, 2],
    ],
)
def test_each_choice_can_be_written_in_exactly_one_way(grammars, values):
    assert sorted(map(str, every_reply(grammars, one_field({"enum": values})))) == sorted(map(str, values))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sets(st.text("abe _é", min_size=1, max_size=5), min_size=1, max_size=6))
def test_merging_spellings_never_loses_a_choice(wide_grammars, values):
    assert set(every_reply(wide_grammars, one_field({"enum": sorted(values)}))) == values


def test_a_choice_costs_one_decision_and_a_constant_none(grammars):
    assert write(grammars, one_field({"enum": ["approve", "reject"]}), 0)[1] == 1
    assert write(grammars, one_field({"const": "only"}), 0) == ({"x": "only"}, 0)


def test_a_free_string_is_closed_at_its_budget(grammars):
    assert max(write(grammars, one_field({"type": "string"}), seed)[1] for seed in range(20)) == 5


def write_endlessly(grammars, schema, word=" word"):
    """Writes the word for as long as it may, and never closes a string or a number by choice."""
    cursor = Cursor(grammars.compiled(schema))
    [token] = grammars.tokenizer.tokenize_str(word)
    while allowed := cursor.next_branch():
        is_open = token in allowed.ids or (allowed.bits and allowed.mask(VOCABULARY)[token])
        cursor.choose(token if is_open else opening_token(grammars, allowed))
    return cursor


def opening_token(grammars, allowed):
    ids = allowed.ids or np.flatnonzero(allowed.mask(VOCABULARY)).tolist()
    return next(token for token in ids if re.fullmatch(r' ?"?|\.', grammars.tokenizer.decode_str([token])))


def test_each_string_is_closed_at_its_own_budget_and_that_is_recorded(wide_grammars):
    fields = {"user_id": {"type": "string"}, "code": {"type": "string"}}
    cursor = write_endlessly(wide_grammars, normalise({"properties": fields, "required": list(fields)})[0])
    lengths = {name: len(text.split()) for name, text in json.loads(cursor.text).items()}
    assert lengths == {"user_id": 32, "code": 512}
    assert cursor.closed_by_budget


def test_a_float_is_short_and_its_end_is_no_budget(wide_grammars):
    cursor = write_endlessly(wide_grammars, one_field({"type": "number", "minimum": 3, "maximum": 4}), "3")
    assert json.loads(cursor.text) == {"x": 3.33333}
    assert not cursor.closed_by_budget


def test_a_stated_list_of_81_numbers_is_written_whole(wide_grammars):
    cell = {"type": "integer", "minimum": 1, "maximum": 9}
    action, _ = write(wide_grammars, one_field({"type": "array", "items": cell, "minItems": 81, "maxItems": 81}), 0)
    assert len(action["x"]) == 81
