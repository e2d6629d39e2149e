"""Token budgets and list sizes: fitted to the schema, unless the user sets them."""

import pytest

from envs.core.spec import ActionSpec
from envs.schema.space import ActionSpace

TEXT = {"type": "string"}
NUMBERS = {"type": "array", "items": {"type": "integer"}}


def space(fields, **settings):
    return ActionSpace({"properties": fields, "required": list(fields)}, ActionSpec(**settings))


@pytest.mark.parametrize(
    ("name", "field", "tokens"),
    [
        ("code", TEXT, 512),
        ("content", TEXT | {"description": "A Python program"}, 512),
        ("fixedQuery", TEXT, 256),
        ("response", TEXT, 256),
        ("answer", TEXT, 128),
        ("query_id", TEXT, 32),
        ("title", TEXT | {"maxLength": 300}, 300),
        ("title", TEXT | {"maxLength": 10**6}, 512),
    ],
)
def test_a_string_gets_a_budget_that_fits_it_and_so_does_the_turn(name, field, tokens):
    budgets = space({name: field}).budgets
    assert budgets.string(name) == tokens < budgets.turn


def test_what_the_user_or_a_stored_run_sets_wins():
    actions = space({"code": TEXT, "rows": NUMBERS | {"maxItems": 12}}, string_tokens=32, max_tokens=128, max_items=8)
    assert (actions.budgets.string("code"), actions.budgets.turn) == (32, 128)
    assert actions.schema["properties"]["rows"]["maxItems"] == 8


def test_the_turn_grows_with_a_string_budget_that_the_user_raises():
    assert space({"code": TEXT}, string_tokens=3000).budgets.turn > 3000


@pytest.mark.parametrize(
    ("name", "string_tokens", "max_tokens"),
    [
        ("adpolicy", set(), 128),
        ("office", {96}, 128),
        ("review", {32}, 192),
        ("review_one_turn", {32}, 128),
        ("trading", set(), 128),
        ("triage", set(), 128),
    ],
)
def test_bundled_recipes_keep_their_budgets(connected, name, string_tokens, max_tokens):
    budgets = connected(name).actions.budgets
    assert (set(budgets.strings.values()), budgets.turn) == (string_tokens, max_tokens)


@pytest.mark.parametrize(
    ("stated", "setting", "size", "is_listed"),
    [
        ({}, None, 8, True),
        ({}, 12, 12, True),
        ({"maxItems": 12}, None, 12, False),
        ({"maxItems": 12}, 20, 12, False),
        ({"maxItems": 12}, 2, 2, True),
        ({"minItems": 12, "maxItems": 12}, 2, 12, False),
    ],
)
def test_a_lists_size_is_the_servers_or_the_users_and_a_cap_is_listed(stated, setting, size, is_listed):
    actions = space({"rows": NUMBERS | stated, "verb": TEXT}, max_items=setting, choices={"verb": "verbs"})
    assert actions.schema_at({"verbs": ["a"]})["properties"]["rows"]["maxItems"] == size
    details = [assumption.detail for assumption in actions.assumptions()]
    assert details == ([f"A list in `rows` holds at most {size} items."] if is_listed else [])


def test_only_limits_that_can_be_reached_are_listed_each_with_its_setting():
    fields = {
        "verb": TEXT | {"description": "One of: go, stop"},
        "code": TEXT,
        "initials": TEXT | {"maxLength": 3},
        "options": {"type": "object", "additionalProperties": {"type": "integer"}},
        "city": {"enum": [f"c{number}" for number in range(201)]},
    }
    undone_by = {each.subject: each.undo.split("`")[1] for each in space(fields).assumptions()}
    assert undone_by == {
        "verb": "actions.choices",
        "code": "actions.string_tokens",
        "options": "actions.max_items",
        "city": "prompt.system",
    }
    assert space(fields, max_items=12).schema["properties"]["options"]["maxProperties"] == 12
