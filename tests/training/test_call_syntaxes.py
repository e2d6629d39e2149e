"""Tool calls that are not JSON: their grammars, their budgets, and reading them back."""

import json
import random
import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from llguidance import LLMatcher

from envs.core.errors import SchemaError
from envs.core.spec import ActionSpec
from envs.schema.space import ActionSpace
from tests.families import FAMILIES, tokenizer_of
from tests.schemas import MODELS, action_schemas
from training.prompts.cursor import Cursor
from training.prompts.formats import make_format
from training.prompts.grammar import Grammars
from training.prompts.syntax.annotation import lark_grammar
from training.prompts.syntax.lark import STRING_FORMATS
from training.prompts.template import ChatTemplate

SPEC = ActionSpec(format="tools", string_tokens=4, max_tokens=48)
TEXT = {"type": "string"}


class Caller:
    """A family's tool calls for one action schema."""

    def __init__(self, family, schema, spec=SPEC):
        tokenizer = tokenizer_of(FAMILIES[family])
        self.format = make_format(ActionSpace(schema, spec))
        ChatTemplate(tokenizer, None, self.format.toolbox)
        self.schema = self.format.schema(self.format.actions.schema)
        self.grammar = Grammars(tokenizer, len(tokenizer), spec).compiled(self.schema)

    def write(self, choose):
        """Returns the cursor at the end of a reply, and its decision. `choose` picks one of the allowed tokens."""
        cursor = Cursor(self.grammar)
        while allowed := cursor.next_branch():
            ids = allowed.ids or np.flatnonzero(allowed.mask(self.grammar.tokenizer.vocab_size)).tolist()
            cursor.choose(choose(ids))
        assert not cursor.cut_off, cursor.text
        return cursor, self.format.parse(self.grammar.tokenizer.decode_str(cursor.ids))

    def random_action(self, seed):
        return self.write(random.Random(seed).choice)[1].action

    def preferring(self, *texts):
        """Writes the first of these texts that is an allowed token, and else the last allowed token."""
        tokens = [token for text in texts for token in self.grammar.tokenizer.tokenize_str(text)]
        return self.write(lambda ids: next((token for token in tokens if token in ids), ids[-1]))


def with_fields(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


each_syntax = pytest.mark.parametrize("family", ["qwen3.5", "gemma4"])


@each_syntax
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(action_schemas, st.integers(0, 99))
def test_a_sampled_call_is_an_action_of_any_schema(family, schema, seed):
    cursor, decision = Caller(family, schema).write(random.Random(seed).choice)
    assume(not re.search(rb"\d[eE]\+?\d{3}", cursor.text))  # No float holds it, so it is refused, as in JSON.
    Draft202012Validator(schema).validate(decision.action)


@each_syntax
@pytest.mark.parametrize("model", MODELS)
def test_calls_of_real_action_types_are_valid_and_are_read_as_written(family, model):
    original = model.model_json_schema()
    caller = Caller(family, original)
    assert not LLMatcher.validate_grammar(lark_grammar(caller.schema))  # vLLM checks it with no tokenizer.
    for seed in range(2):
        cursor, decision = caller.write(random.Random(seed).choice)
        errors = Draft202012Validator(original).iter_errors(decision.action)
        assert {error.validator for error in errors} <= {"uniqueItems"}
        assert caller.grammar.value(cursor.ids) == caller.format.toolbox.call(decision.action)

        action = caller.format.actions.random({}, random.Random(seed))
        text = caller.format.serialise(action)
        assert caller.format.parse(text).action == action
        assert caller.grammar.byte_matcher.deep_copy().consume_tokens(list(caller.grammar.text_bytes(text)))


@each_syntax
@pytest.mark.parametrize(
    "field",
    [{"format": name} for name in STRING_FORMATS]
    + [{"pattern": r"^a/\d$|^b\w$"}, {"pattern": "[a-z]"}, {"minLength": 9}],
    ids=str,
)
def test_a_string_fits_what_llguidance_would_allow_in_json(family, field):
    caller = Caller(family, with_fields(x=TEXT | field), ActionSpec(format="tools", string_tokens=16))
    source = LLMatcher.grammar_from_json_schema(TEXT | field)
    value = caller.random_action(0)["x"]
    matcher = LLMatcher(caller.grammar.tokenizer, source)
    assert matcher.consume_tokens(caller.grammar.tokenizer.greedy_tokenize(json.dumps(value, ensure_ascii=False)))
    assert matcher.is_accepting()


@each_syntax
@pytest.mark.parametrize(
    "field",
    [
        {},
        {"maxLength": 512},
        {"minLength": 20, "maxLength": 2048},
        {"pattern": "if"},
        {"pattern": "if", "maxLength": 512},
    ],
    ids=str,
)
def test_the_grammar_follows_a_long_string_and_does_not_end_one_too_early(family, field):
    caller = Caller(family, with_fields(x=TEXT | field))

    def is_allowed(text):
        matcher = caller.grammar.matcher.deep_copy()
        for token in caller.grammar.tokenizer.tokenize_str(caller.format.serialise({"x": text})):
            if not (matcher.compute_logit_bias()[token] and matcher.consume_token(token)):
                return False
        return matcher.is_accepting()

    assert is_allowed("Wörld, <b>x</b> 中文 😀 if a < b:\n    return\n</p>\n" * 4)
    assert is_allowed("ab") == ("minLength" not in field and "pattern" not in field)


@each_syntax
def test_each_string_is_closed_at_its_own_budget(family):
    schema = with_fields(user_id=TEXT, text=TEXT, names={"type": "array", "items": TEXT, "minItems": 1, "maxItems": 1})
    cursor, decision = Caller(family, schema, ActionSpec(format="tools", max_tokens=500)).preferring(" dog", '"')
    words = {name: str(value).count("dog") for name, value in decision.action.items()}
    assert words == {"user_id": 32, "text": 128, "names": 32}
    assert cursor.closed_by_budget


@each_syntax
def test_a_float_is_short_and_its_end_is_no_budget(family):
    cursor, decision = Caller(family, with_fields(x={"type": "number", "minimum": 3, "maximum": 4})).preferring(
        "3", "."
    )
    assert decision.action == {"x": 3.33333}
    assert not cursor.closed_by_budget


@each_syntax
def test_each_choice_is_written_in_one_way_and_keeps_its_type(family):
    values = ["re", "red", "reddish", "5", 10, 1, True, None, ""]
    caller = Caller(family, with_fields(x={"enum": values}))

    def every_value(path):
        cursor = Cursor(caller.grammar)
        for token in path:
            cursor.next_branch()
            cursor.choose(token)
        if allowed := cursor.next_branch():
            return [value for token in allowed.ids for value in every_value([*path, token])]
        return [caller.grammar.value(cursor.ids)["arguments"]["x"]]

    assert sorted(map(repr, every_value([]))) == sorted(map(repr, values))


@each_syntax
@pytest.mark.parametrize(
    "text", ["", " 42\n", "true", '"a"', "</think>x", "call:act{x:1}", "<function=act>", "a,b:None"]
)
def test_a_string_is_read_as_it_was_written(family, text):
    tools = Caller(family, with_fields(x=TEXT)).format
    assert tools.parse(tools.serialise({"x": text})).action == {"x": text}


@each_syntax
def test_a_broken_call_is_a_named_fault(family):
    tools = Caller(family, with_fields(x={"type": "integer"})).format
    call = tools.serialise({"x": 5})
    replies = [call * 2, call.replace("act", "dance"), call.replace("x", "y"), "No.", json.dumps({"name": "act"})]
    assert [tools.parse(reply).fault for reply in replies] == ["doubled", "unknown_tool", "invalid", *["unparsed"] * 2]
    assert {tools.parse(call.strip()[:end], cut_off=True).fault for end in range(len(call.strip()))} == {"cut_off"}


@pytest.mark.parametrize(
    ("family", "schema"),
    [("qwen3.5", with_fields(x={"enum": [1, "</parameter>"]})), ("gemma4", with_fields(**{"cell[0]": TEXT}))],
)
def test_what_a_syntax_cannot_write_is_refused(family, schema):
    with pytest.raises(SchemaError, match=r"cannot hold .* Set `actions.format` to json"):
        Caller(family, schema)
