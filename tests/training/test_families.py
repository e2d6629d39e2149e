"""Each family of models reads and writes as its own chat template has it, in JSON and in tool calls."""

import copy
import json
import re
from dataclasses import replace
from functools import cache
from itertools import cycle

import pytest
from trl.chat_template_utils import add_response_schema, parse_response

from envs.core.errors import EnvlabError
from envs.core.spec import ActionSpec
from envs.schema.space import ActionSpace
from envs.sources.connect import connect
from tests.families import FAMILIES, QWEN3, Family, model_of, tokenizer_of
from tests.models import local_policy
from tests.policies import Rule, play_held_out
from tests.servers.handwritten import socket
from tests.servers.quiz import KINDS
from tests.servers.running import Running
from training import make_spec
from training.learning.sft import examples_of
from training.prompts import grammar
from training.prompts.formats import make_format
from training.prompts.grammar import Allowed
from training.prompts.template import ChatTemplate


def action_schema(**fields):
    fields = {"kind": {"enum": list(KINDS)}, **fields}
    return {"type": "object", "properties": fields, "required": list(fields)}


# With closed choices alone, even a random model can only write the tokenizer's own spelling.
CHOICES = action_schema(sure={"type": "boolean"}, size={"enum": ["small", "large"]})
MIXED = action_schema(
    why={"type": "string"},
    count={"type": "integer", "minimum": 1, "maximum": 99},
    lane={"enum": [1, 2]},
    sure={"type": "boolean"},
    colours={"type": "array", "items": {"enum": ["red", "blue"]}, "maxItems": 2},
)
TAUGHT = {
    "kind": "fruit",
    "why": 'It is "sweet",\né.',
    "count": 42,
    "lane": 2,
    "sure": True,
    "colours": ["red", "blue"],
}
WITH_TOOLS = [name for name, family in FAMILIES.items() if family.has_tools]
MATRIX = [(name, "json") for name in FAMILIES] + [(name, "tools") for name in WITH_TOOLS]
# These differ from another only in the prompt's start or end, which the first test covers.
VARIANTS = {"qwen3", "qwen3.5 small", "gemma4 small", "llama3.1"}
EMPTY_THOUGHT = re.compile(r"<think>\n\n</think>\n\n|<\|channel>thought\n<channel\|>")


@pytest.fixture(scope="module")
def policy_in():
    """Returns a family's policy and its environment: a quiz of three turns, each of which shows the `note`."""

    def make(family, form, schema, settings=None, note='Is it "so"?\nSay. '):
        family = FAMILIES.get(family, family)
        usual = {
            "actions.format": form,
            "actions.string_tokens": 4,
            "prompt.template": "{word}: " + note,
            "prompt.template_options": family.options,
        }
        spec = make_spec({"env.source": server.url}, usual | (settings or {}))
        environment = replace(quiz, spec=spec, actions=ActionSpace(schema, spec.actions))
        return local_policy(model_of(family), tokenizer_of(family), environment, 1.0), environment

    server = Running(socket(turns=3))
    with connect(make_spec({"env.source": server.url}), "a test") as quiz, pytest.MonkeyPatch.context() as patch:
        patch.setattr(grammar, "_llguidance_tokenizer", cache(grammar._llguidance_tokenizer))  # It keeps only two.
        yield make
    server.stop()


def rendered(policy, turns, observation, **options):
    """Returns the text that the template itself gives for the turns and then the observation."""
    conversation = policy.dialogue.prompter.conversation(turns, observation)
    toolbox = policy.dialogue.format.toolbox
    messages = [{"role": "system", "content": conversation.system}, {"role": "user", "content": conversation.users[0]}]
    for turn, user in zip(turns, conversation.users[1:], strict=True):
        reply = {"role": "assistant", "content": "", "reasoning_content": turn.thinking}
        if toolbox:
            arguments = dict(turn.action)
            call = {"name": arguments.pop("kind"), "arguments": arguments}
            reply["tool_calls"] = [{"id": "1", "type": "function", "function": call}]
            messages += [reply, {"role": "tool", "tool_call_id": "1", "content": user}]
        else:
            reply["content"] = json.dumps(turn.action, ensure_ascii=False)
            messages += [reply, {"role": "user", "content": user}]
    options = policy.template.options | options
    return policy.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **options)


def encode(policy, text):
    return policy.tokenizer.encode(text, add_special_tokens=False)


def assert_is_rendering(ids, policy, turns, observation):
    """The ids are the template's, except that an earlier reply keeps the empty thought after which it was written."""
    text = rendered(policy, turns, observation)
    first_prompt = rendered(policy, [], (turns[0].observation if turns else observation))
    thought = EMPTY_THOUGHT.search(first_prompt)
    if thought and not text.startswith(first_prompt):
        header = first_prompt[: thought.start()].splitlines(keepends=True)[-1]
        text = re.sub(f"{re.escape(header)}(?!{EMPTY_THOUGHT.pattern})", lambda _: header + thought[0], text)
    assert ids == encode(policy, text)


@pytest.mark.parametrize(("family", "form"), MATRIX)
def test_sampled_ids_are_the_templates_own(policy_in, family, form):
    policy, environment = policy_in(family, form, CHOICES)
    [episode] = play_held_out(environment, policy, 1)
    assert [turn.fault for turn in episode.turns] == [None] * 3
    sequence = []
    for number, turn in enumerate(episode.turns):
        assert_is_rendering(turn.sample.context, policy, episode.turns[:number], turn.observation)
        assert turn.sample.context[: len(sequence)] == sequence
        sequence = turn.sample.context + turn.sample.reply
        assert turn.sample.reply[-1] in policy.end_tokens
        assert policy.spell(episode.turns[: number + 1], turn.action).reply == turn.sample.reply


@pytest.mark.parametrize(("family", "form"), [(name, form) for name, form in MATRIX if name not in VARIANTS])
def test_a_demonstration_is_the_templates_own_and_the_grammar_allows_its_tokens(policy_in, family, form):
    policy, environment = policy_in(family, form, MIXED)
    [episode] = play_held_out(environment, Rule(lambda _: TAUGHT), 1)
    [example] = examples_of(episode, policy.dialogue)
    *earlier, last = episode.turns
    reply = policy.dialogue.reply(last)
    assert_is_rendering(example["input_ids"][: -len(reply)], policy, earlier, last.observation)

    matcher = policy.model.grammars.compiled(policy.dialogue.format.schema(policy.actions.schema)).matcher.deep_copy()
    markup = policy.template
    for token in reply[len(markup.call_opening) : -len(markup.call_closing + markup.end_of_call)]:
        assert matcher.compute_logit_bias()[token]
        matcher.consume_token(token)
    assert matcher.is_accepting()


@pytest.mark.parametrize("family", [name for name in WITH_TOOLS if name not in VARIANTS])
def test_transformers_reads_a_sampled_call_as_the_same_action(policy_in, family):
    policy, environment = policy_in(family, "tools", MIXED)
    parser = copy.copy(policy.tokenizer)
    if family == "granite":  # TRL does not know it. Its calls are Qwen's, in other markup.
        qwen = add_response_schema(copy.copy(tokenizer_of(FAMILIES["qwen3"]))).response_template
        parser.response_template = qwen | {"start_anchor": "assistant<|end_of_role|>"}
    else:
        add_response_schema(parser)
    control_ids = [number for number, token in parser.added_tokens_decoder.items() if token.content.startswith("<")]
    [episode] = play_held_out(environment, policy, 1)
    for turn in episode.turns:
        sample = turn.sample
        [call] = parse_response(parser, sample.reply, sample.context, policy.template.options["tools"])["tool_calls"]
        action = {"kind": call["function"]["name"], **call["function"]["arguments"]}
        assert action.pop("why").strip() == turn.action["why"].strip()  # Its parser of Qwen3.5's calls strips strings.
        assert action == {name: value for name, value in turn.action.items() if name != "why"}

        in_strings = [choice.allowed.mask(len(parser)) for choice in sample.choices if choice.allowed.bits]
        allowed = {parser.decode(token) for mask in in_strings for token in control_ids if mask[token]}
        assert in_strings and allowed <= {'<|"|>'}  # which ends one of Gemma 4's


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in VARIANTS])
def test_control_tokens_in_a_goal_a_tool_an_observation_or_a_choice_stay_text(policy_in, family):
    tokenizer = tokenizer_of(FAMILIES[family])
    control = {number: token.content for number, token in tokenizer.added_tokens_decoder.items()}
    control = {number: token for number, token in control.items() if not re.search(r"\s|<table>|unused", token)}

    def played(text):
        choice = text.replace('<|"|>', "")  # Gemma 4 has no way to write that inside a string.
        schema = action_schema(label={"enum": [choice], "description": text})
        form = "tools" if FAMILIES[family].has_tools else "json"
        policy, environment = policy_in(family, form, schema, {"prompt.goal": text, "env.max_turns": 2}, note=text)
        [episode] = play_held_out(environment, policy, 1)
        assert [turn.action["label"] for turn in episode.turns] == [choice] * 2
        last = episode.turns[1]
        return last.sample.context + last.sample.reply + policy.dialogue.action_reply(last.action)

    spelt = "".join(control.values())
    ids = played(spelt)
    assert [token for token in ids if token in control] == [token for token in played("(plain)") if token in control]
    assert tokenizer.decode(ids).replace('\\"', '"').count(spelt) >= 3


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in WITH_TOOLS])
def test_a_family_without_tool_calling_is_told_to_use_json(policy_in, family):
    with pytest.raises(EnvlabError, match=r"has no tool calling\. Set `actions.format` to json"):
        policy_in(family, "tools", CHOICES)


def template_with_tools(tokenizer, options=None):
    toolbox = make_format(ActionSpace(CHOICES, ActionSpec(format="tools"))).toolbox
    return ChatTemplate(tokenizer, options, toolbox)


def test_calls_in_an_unknown_syntax_are_refused():
    with pytest.raises(EnvlabError, match="in a form that envlab does not know"):
        template_with_tools(tokenizer_of(Family("qwen3", "glm4moe", QWEN3)))


def test_a_call_opens_whole_also_where_the_tags_are_not_single_tokens():
    tokenizer = tokenizer_of(Family("qwen3", "qwen3", replace(QWEN3, added=())))
    assert tokenizer.decode(template_with_tools(tokenizer, {"enable_thinking": False}).call_opening) == "<tool_call>\n"


def test_gemma_4_is_shown_the_choices():
    assert (
        'enum:[<|"|>small<|"|>,<|"|>large<|"|>]' in template_with_tools(tokenizer_of(FAMILIES["gemma4"])).first_prompt()
    )


@pytest.mark.parametrize("form", ["json", "tools"])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        (FAMILIES["qwen3.5"], {}),
        (FAMILIES["qwen3.5"], {"enable_thinking": True}),
        (Family("qwen3", "qwen3_thinking_2507", QWEN3), {}),
    ],
    ids=["by default", "switched on", "with no switch"],
)
def test_an_open_thought_is_closed_before_the_action(policy_in, family, options, form):
    policy, environment = policy_in(family, form, CHOICES, {"prompt.template_options": options, "env.max_turns": 2})
    [episode] = play_held_out(environment, policy, 1)
    ending = encode(policy, "<|im_start|>assistant\n<think>\n\n</think>\n\n")
    for turn in episode.turns:
        assert turn.sample.context[-len(ending) :] == ending
        assert turn.completion.startswith("<tool_call>\n" if form == "tools" else "{")


def write_freely(policy, *texts):
    """Makes the model write these texts in turn wherever it is free to, by allowing it no other tokens."""
    start = policy.sampler._start
    scripts = cycle(encode(policy, text) for text in texts)

    def scripted(request):
        draft = start(request)
        if request.schema is None:
            script = next(scripts)
            next_branch = draft.cursor.next_branch
            written = draft.cursor.ids
            draft.cursor.max_tokens = len(script)
            draft.cursor.next_branch = lambda: next_branch() and Allowed(ids=(script[len(written)],))
        return draft

    policy.sampler._start = scripted


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma4"])
def test_thoughts_stand_where_the_template_puts_them(policy_in, family):
    settings = {"actions.think_tokens": 1, "prompt.template_options": {"enable_thinking": True}}
    policy, environment = policy_in(family, "tools", CHOICES, settings)
    write_freely(policy, "dog")
    [episode] = play_held_out(environment, policy, 1)
    last = episode.turns[-1]
    assert [turn.thinking for turn in episode.turns] == ["dog"] * 3
    expected = rendered(policy, episode.turns, episode.final_observation)
    assert expected.startswith(policy.tokenizer.decode(last.sample.context + last.sample.reply))


def test_gemma_4_thinks_only_when_its_template_lets_it(policy_in):
    with pytest.raises(EnvlabError, match="turns thinking off"):
        policy_in("gemma4 small", "json", CHOICES, {"actions.think_tokens": 4})


GEMMA_CALL = '<|tool_call>call:fruit{size:<|"|>small<|"|>,sure:true}<tool_call|>'
LLAMA_CALL = '{"name": "fruit", "parameters": {"sure": true, "size": "small"}}'
QWEN_CALL = (
    "<tool_call>\n<function=fruit>\n<parameter=sure>\nTrue\n</parameter>\n<parameter=size>\nsmall\n</parameter>\n"
    "</function>\n</tool_call>"
)


@pytest.mark.parametrize(
    ("family", "reply", "following"),
    [
        ("qwen3.5", f"I see.\n\n{QWEN_CALL}<|im_end|>", "\n<|im_start|>user\n<tool_response>\n"),
        ("gemma4", f"{GEMMA_CALL}<|tool_response>", "response:fruit{"),
        ("gemma4", f"{GEMMA_CALL}<turn|>", "<|tool_response>response:fruit{"),
        ("gemma4", "No.<|tool_response>", "<turn|>\n<|turn>user\nInvalid action"),
        ("llama3.1", f"<|python_tag|>{LLAMA_CALL}<|eom_id|>", "<|start_header_id|>ipython"),
    ],
)
def test_without_a_grammar_a_reply_ends_at_any_of_the_familys_stops(policy_in, family, reply, following):
    policy, environment = policy_in(family, "tools", CHOICES, {"actions.grammar": False, "env.max_turns": 2})
    write_freely(policy, f"{reply} and more")
    first, second, *_ = play_held_out(environment, policy, 1)[0].turns
    assert first.action == (None if reply.startswith("No") else {"kind": "fruit", "sure": True, "size": "small"})
    assert policy.tokenizer.decode(first.sample.reply) == reply
    assert second.continues and second.prompt.startswith(following)
