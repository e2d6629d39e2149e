import base64
import copy
import random

import pytest

from envs.core.records import Turn
from training.prompts.prompt import Conversation, Prompter
from training.prompts.template import ChatTemplate
from training.spec.run_spec import PromptSpec

HISTORY = [Turn(observation={"n": n}, completion=f'{{"a": {n}}}') for n in (1, 2, 3)]
TALK = Conversation("Be brief.", ["n: 1", "n: 2"], HISTORY[:1])


def test_joined_ids_are_what_the_models_own_template_gives(tokenizer):
    template = ChatTemplate(tokenizer)
    ids = template.context(TALK, [template.text('{"a": 1}') + template.end_of_turn])
    said = zip(("system", "user", "assistant", "user"), ("Be brief.", "n: 1", '{"a": 1}', "n: 2"), strict=True)
    assert (
        ids
        == tokenizer.apply_chat_template(
            [{"role": role, "content": text} for role, text in said], add_generation_prompt=True
        )["input_ids"]
    )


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
def test_other_templates_work(tokenizer, jinja, expected):
    other = copy.deepcopy(tokenizer)
    other.chat_template = jinja
    template = ChatTemplate(other)
    assert other.decode(template.context(TALK, [template.text('{"a": 1}') + template.end_of_turn])) == expected


@pytest.mark.parametrize(("history", "users"), [(None, "1234"), (1, "34"), (0, "4")])
def test_the_context_holds_all_turns_the_last_few_or_none(history, users):
    conversation = Prompter("Sort {words}.", "Reply in JSON.", PromptSpec(history=history)).conversation(
        HISTORY, {"n": 4}
    )
    assert conversation.users == [f"n: {n}" for n in users]


def test_an_invalid_action_is_answered_with_its_reason():
    refused = [Turn(observation={"n": 1}, error="No fruit.")]
    assert (
        Prompter("Sort {words}.", "Reply in JSON.", PromptSpec()).conversation(refused, {"n": 1}).users[-1]
        == "Invalid action: No fruit."
    )
    assert Prompter("Sort {words}.", "Reply in JSON.", PromptSpec(history=0)).conversation(refused, {"n": 1}).users == [
        "Invalid action: No fruit.\nn: 1"
    ]


def test_binary_data_stays_out_clipping_is_visible_and_fields_can_be_picked():
    picture = base64.b64encode(random.Random(0).randbytes(900)).decode()
    seen = {"rules": "ab " * 20 + "end", "shot": picture, "pixels": [[0] * 64] * 64, "page": {"title": "Hi", "n": 0}}
    assert Prompter("Sort {words}.", "Reply in JSON.", PromptSpec(field_chars=30)).render(seen) == (
        'rules: ab ab ab ab ab  [33 characters clipped] ab ab ab ab end\npage: {"title": "Hi", "n": 0}'
    )
    named = Prompter("", "", PromptSpec(fields=["page.title", "shot"])).render(seen)
    assert named == f"page.title: Hi\nshot: {picture}"


def test_the_user_writes_the_system_prompt_and_the_observation():
    spec = PromptSpec(system='{goal} As {"a": 1}. {actions}', template="Day {day}: {page.title}{missing}")
    conversation = Prompter("Sort {words}.", "Reply.", spec).conversation([], {"day": 3, "page": {"title": "{day}"}})
    assert (conversation.system, conversation.users) == ('Sort {words}. As {"a": 1}. Reply.', ["Day 3: {day}"])


def test_a_long_field_is_shown_again_only_if_it_changed_or_is_out_of_view():
    seen, rules = [{"rules": text * 90, "n": 1} for text in "aab"], "rules: " + "a" * 90
    history = [Turn(observation=each) for each in seen[:2]]
    whole, last = (Prompter("", "", PromptSpec(history=n)).conversation(history, seen[2]).users for n in (None, 1))
    assert whole == [f"{rules}\nn: 1", "n: 1", f"rules: {'b' * 90}\nn: 1"] and last[0] == whole[0]


def test_template_options_reach_the_template_and_a_template_cannot_rewrite_earlier_turns(tokenizer):
    other = copy.deepcopy(tokenizer)
    other.chat_template = (
        "{% for m in messages %}[{{ m.role }}]{{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}"
        "[assistant]{{ '<think></think>' if enable_thinking is false }}"
    )
    template = ChatTemplate(other, {"enable_thinking": False})
    text = other.decode(template.context(TALK, [template.text("<think>hm</think>1") + template.end_of_turn]))
    assert text.endswith("<think>hm</think>1<|im_end|>[user]n: 2<|im_end|>[assistant]<think></think>")
