"""JSON, tool calls and text patterns: every reply has a defined outcome."""

import copy
import json
import random

import pytest
import torch
from fastapi import FastAPI
from hypothesis import given, settings
from hypothesis import strategies as st

from envs.bundled.office.environment import OfficeAction
from envs.core.errors import EnvlabError
from envs.core.spec import ActionSpec
from envs.schema.space import ActionSpace
from tests.models import TOOL_TEMPLATE, local_policy, random_model
from tests.policies import play_held_out
from tests.schemas import Everything, Nested
from tests.servers import standard
from tests.servers.handwritten import socket
from tests.servers.quiz import best_action
from training.prompts.formats import make_format
from training.sampling.endpoint import EndpointPolicy

PATTERNS = {
    "```python\n{code}\n```": {"action_type": "run_python"},
    "SUBMIT_ANSWER: {answer}": {"action_type": "submit_answer"},
    "SUBMIT_FILE: {path}": {"action_type": "submit_file"},
}
ANSWER = {"action_type": "submit_answer", "answer": "42"}
CALL = '<tool_call>\n{"name": "submit_answer", "arguments": {"answer": "42"}}\n</tool_call>'


def format_of(name, model=OfficeAction, **more):
    return make_format(ActionSpace(model.model_json_schema(), ActionSpec(format=name, patterns=PATTERNS, **more)))


FORMATS = {name: format_of(name) for name in ("json", "tools", "text")}


@pytest.mark.parametrize(
    ("name", "reply", "outcome"),
    [
        ("json", f"Sure {{ok}}:\n```json\n{json.dumps(ANSWER)}\n```", ANSWER),
        ("json", f'<think>{{"a": 1}}</think>{json.dumps(ANSWER)}', ANSWER),
        ("json", json.dumps(ANSWER) * 2, "doubled"),
        ("json", '{"action_type": "dance"}', "invalid"),
        ("json", '{"answer": NaN}', "unparsed"),
        ("json", " \n", "empty"),
        ("tools", CALL, ANSWER),
        ("tools", '{"name": "submit_answer", "parameters": "{\\"answer\\": \\"42\\"}"}', ANSWER),
        ("tools", "", "empty"),
        ("tools", CALL * 2, "doubled"),
        ("tools", CALL.replace("submit_answer", "dance"), "unknown_tool"),
        ("tools", CALL.replace('"answer"', '"guess"'), "invalid"),
        ("tools", "I will call a tool.", "unparsed"),
        ("text", "So that is it.\nSUBMIT_ANSWER:  42 \nThanks.", ANSWER),
        (
            "text",
            "```python\nif x:\n    y('SUBMIT_FILE: a')\n```",
            {"action_type": "run_python", "code": "if x:\n    y('SUBMIT_FILE: a')"},
        ),
        ("text", "SUBMIT_ANSWER: 1\nSUBMIT_ANSWER: 2", "doubled"),
        ("text", "The answer is 42.", "unparsed"),
    ],
)
def test_a_reply_is_an_action_or_a_named_fault(name, reply, outcome):
    decision = FORMATS[name].parse(reply)
    assert (decision.fault or decision.action) == outcome
    assert bool(decision.error) == isinstance(outcome, str)


@pytest.mark.parametrize("name", FORMATS)
def test_a_reply_that_ran_out_of_tokens_is_cut_off(name):
    text = FORMATS[name].serialise({"action_type": "run_python", "code": "print({'name': 1})"})
    assert FORMATS[name].parse(text[:-6], cut_off=True).fault == "cut_off"


@pytest.mark.parametrize("one", ["one", "each"])
@pytest.mark.parametrize("model", [OfficeAction, Everything, Nested])
def test_what_a_format_writes_it_reads_back(model, one):
    names = ["json", "tools"]
    if model is OfficeAction:  # The patterns name its fields.
        names.append("text")
    for name in names:
        each = format_of(name, model, tools=one)
        for seed in range(30):
            action = each.actions.random({}, random.Random(seed))
            assert each.parse(each.serialise(action)).action == action


PIECES = [
    "{",
    "}",
    "[",
    '"',
    "\\",
    ":",
    ",",
    "\n",
    "name",
    '"name"',
    '"arguments"',
    "```",
    "python",
    "SUBMIT_ANSWER: ",
    "\ud800",
    CALL,
    "1e999",
    "null",
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=30).map("".join))
def test_no_reply_breaks_a_parser(reply):
    for each in FORMATS.values():
        decision = each.parse(reply.encode(errors="replace").decode())
        assert decision.error or each.actions.problem(decision.action) is None
        decision.model_dump_json()


def test_a_pattern_that_names_no_field_is_refused():
    with pytest.raises(EnvlabError, match="names code"):
        format_of("text", Nested)


@pytest.fixture
def tool_tokenizer(tokenizer):
    other = copy.deepcopy(tokenizer)
    other.chat_template = TOOL_TEMPLATE
    return other


@pytest.mark.parametrize(("source", "tools"), [("adpolicy", "each"), ("trading", "one"), ("mcp", "each")])
def test_tool_calls_go_through_the_models_own_template(connected, tool_tokenizer, source, tools):
    changes = {
        "actions.format": "tools",
        "actions.tools": tools,
        "train.credit": "episode",
        "env.max_turns": 2,
        "actions.string_tokens": 4,
    }
    environment = connected(standard.tools() if source == "mcp" else source, changes)
    policy = local_policy(random_model(), tool_tokenizer, environment, 1.0)
    [episode] = play_held_out(environment, policy, 1)
    assert not any(turn.fault for turn in episode.turns)
    conversation = policy.dialogue.prompter.conversation(episode.turns[:1], episode.final_observation)
    toolbox = policy.dialogue.format.toolbox
    messages = [
        {"role": "system", "content": conversation.system},
        {"role": "user", "content": conversation.users[0]},
        {"role": "assistant", "content": "", "tool_calls": [{"function": toolbox.call(episode.actions[0])}]},
        {"role": "tool", "content": conversation.users[1]},
    ]
    native = tool_tokenizer.apply_chat_template(
        messages, tools=toolbox.definitions(typed_enums=False), tokenize=False, add_generation_prompt=True
    )
    assert tool_tokenizer.decode(policy.dialogue.context(conversation)) == native
    assert (len(toolbox.tools) == 1) == (tools == "one")


def test_a_template_without_tool_calling_is_named(connected, tokenizer):
    environment = connected("triage", {"actions.format": "tools"})
    with pytest.raises(EnvlabError, match="has no tool calling"):
        local_policy(random_model(), tokenizer, environment, 0)


def test_without_a_grammar_every_end_token_ends_a_reply_and_the_model_is_told_why_it_failed(connected, tokenizer):
    environment = connected(socket(), {"actions.grammar": False})
    model = random_model()
    model.generation_config.eos_token_id = [2, 7]
    model.lm_head.bias = torch.nn.Parameter(torch.zeros(49152).index_fill(0, torch.tensor(7), 50))
    [episode] = play_held_out(environment, local_policy(model, tokenizer, environment, 0), 1)
    assert [(turn.sample.reply, turn.fault) for turn in episode.turns] == [([7], "empty")] * 3
    assert "Invalid action: The reply is empty." in episode.turns[1].prompt


def test_an_endpoint_gets_the_tools_and_its_calls_are_read(connected, serve):
    app = FastAPI()
    asked = []
    app.get("/models")(lambda: {"data": [{"id": "caller"}]})

    @app.post("/chat/completions")
    def complete(body: dict):
        asked.append(body)
        kind = best_action({"word": body["messages"][-1]["content"].split()[1]})["kind"]
        return {"choices": [{"message": {"tool_calls": [{"function": {"name": kind, "arguments": "{}"}}]}}]}

    environment = connected(socket(), {"actions.format": "tools"})
    [episode] = play_held_out(environment, EndpointPolicy(serve(app).url, environment, environment.spec, 0), 1)
    assert episode.score == 2 and len(asked[1]["tools"]) == 3
    assert [message["role"] for message in asked[1]["messages"]] == ["system", "user", "assistant", "tool"]


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("x = 1\n\nprint(x)\n", {"action_type": "run_python", "code": "x = 1\n\nprint(x)"}),
        ("So that is it.\nSUBMIT_ANSWER: 42", ANSWER),
        (" \n", None),
    ],
)
def test_a_lone_field_takes_the_whole_reply_unless_another_pattern_is_in_it(reply, action):
    patterns = {"{code}": {"action_type": "run_python"}, **PATTERNS}
    actions = ActionSpace(OfficeAction.model_json_schema(), ActionSpec(format="text", patterns=patterns))
    assert make_format(actions).parse(reply).action == action


@pytest.mark.parametrize("grammar", [True, False])
def test_a_turn_records_that_its_budget_ended_it(connected, tokenizer, grammar):
    schema = {"properties": {"kind": {"type": "string"}}}
    settings = {"env.action_schema": schema, "actions.max_tokens": 8, "actions.grammar": grammar, "env.max_turns": 1}
    environment = connected(socket(), settings)
    [episode] = play_held_out(environment, local_policy(random_model(), tokenizer, environment, 0), 1)
    assert episode.turns[0].closed_by_budget
