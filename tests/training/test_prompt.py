"""What a model reads: the messages of a conversation, and their ids under a chat template."""

import base64
import copy
import random

import pytest

from envs.core.records import Turn
from training.prompts.prompt import Conversation, Prompter
from training.prompts.template import ChatTemplate
from training.spec.run_spec import PromptSpec

HISTORY = [Turn(observation={"n": n}, completion=f'{{"a": {n}}}') for n in (1, 2, 3)]
CONVERSATION = Conversation("Be brief.", ["n: 1", "n: 2"], HISTORY[:1])


def prompter(**settings):
    return Prompter("Sort {words}.", "Reply in JSON.", PromptSpec(**settings))


def test_joined_ids_are_what_the_models_own_template_gives(tokenizer):
    template = ChatTemplate(tokenizer)
    ids = template.context(CONVERSATION, [template.encode('{"a": 1}') + template.end_of_turn])
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "n: 1"},
        {"role": "assistant", "content": '{"a": 1}'},
        {"role": "user", "content": "n: 2"},
    ]
    assert ids == tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.mark.parametrize(
    ("jinja", "expected"),
    [
        (None, 'system:\nBe brief.\n\nuser:\nn: 1\n\nassistant:\n{"a": 1}<|im_end|>\n\nuser:\nn: 2\n\nassistant:\n'),
        (
            "{% for m in messages %}{{ raise_exception('no') if m.role == 'system' }}"
            "[{{ m.role }}]{{ m.content }}<|endoftext|>{% endfor %}[assistant]",
            '[user]Be brief.\n\nn: 1<|endoftext|>[assistant]{"a": 1}<|endoftext|>[user]n: 2<|endoftext|>[assistant]',
        ),
    ],
    ids=["no template", "no system role, and a second end token"],
)
def test_a_model_without_a_template_or_a_system_role_gets_a_whole_context(tokenizer, jinja, expected):
    other = copy.deepcopy(tokenizer)
    other.chat_template = jinja
    template = ChatTemplate(other)
    assert (
        other.decode(template.context(CONVERSATION, [template.encode('{"a": 1}') + template.end_of_turn])) == expected
    )


@pytest.mark.parametrize(("history", "users"), [(None, "1234"), (1, "34"), (0, "4")])
def test_the_context_holds_all_turns_the_last_few_or_none(history, users):
    conversation = prompter(history=history).conversation(HISTORY, {"n": 4})
    assert conversation.users == [f"n: {n}" for n in users]


def test_an_invalid_action_is_answered_with_its_reason():
    refused = [Turn(observation={"n": 1}, error="No fruit.")]
    assert prompter().conversation(refused, {"n": 1}).users[-1] == "Invalid action: No fruit."
    assert prompter(history=0).conversation(refused, {"n": 1}).users == ["Invalid action: No fruit.\nn: 1"]


def test_binary_data_stays_out_clipping_is_visible_and_fields_can_be_picked():
    picture = base64.b64encode(random.Random(0).randbytes(900)).decode()
    seen = {"rules": "ab " * 20 + "end", "shot": picture, "pixels": [[0] * 64] * 64, "page": {"title": "Hi", "n": 0}}
    assert prompter(field_chars=30).render(seen) == (
        'rules: ab ab ab ab ab  [33 characters clipped] ab ab ab ab end\npage: {"title": "Hi", "n": 0}'
    )
    named = prompter(fields=["page.title", "shot"]).render(seen)
    assert named == f"page.title: Hi\nshot: {picture}"


def test_the_user_writes_the_system_prompt_and_the_observation():
    spec = PromptSpec(system='{goal} As {"a": 1}. {actions}', template="Day {day}: {page.title}{missing}")
    conversation = Prompter("Sort {words}.", "Reply.", spec).conversation([], {"day": 3, "page": {"title": "{day}"}})
    assert (conversation.system, conversation.users) == ('Sort {words}. As {"a": 1}. Reply.', ["Day 3: {day}"])


def test_a_long_field_is_shown_again_only_if_it_changed_or_is_out_of_view():
    seen = [{"rules": letter * 90, "n": 1} for letter in "aab"]
    history = [Turn(observation=observation) for observation in seen[:2]]
    whole = prompter().conversation(history, seen[2]).users
    assert whole == [f"rules: {'a' * 90}\nn: 1", "n: 1", f"rules: {'b' * 90}\nn: 1"]
    assert prompter(history=1).conversation(history, seen[2]).users[0] == whole[0]


def test_template_options_reach_the_template_and_a_template_cannot_rewrite_earlier_turns(tokenizer):
    other = copy.deepcopy(tokenizer)
    other.chat_template = (
        "{% for m in messages %}[{{ m.role }}]{{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}"
        "[assistant]{{ '<think></think>' if enable_thinking is false }}"
    )
    template = ChatTemplate(other, {"enable_thinking": False})
    text = other.decode(template.context(CONVERSATION, [template.encode("<think>hm</think>1") + template.end_of_turn]))
    assert text.endswith("<think>hm</think>1<|im_end|>[user]n: 2<|im_end|>[assistant]<think></think>")
