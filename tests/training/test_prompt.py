import base64
import copy
import random

import pytest

from envs.records import Turn
from tests.servers.handwritten import socket
from training.actions.parse import parse_reply
from training.actions.prompt import Conversation, Prompter
from training.actions.template import ChatTemplate
from training.spec import PromptSpec

HISTORY = [Turn(observation={"n": n}, completion=f'{{"a": {n}}}') for n in (1, 2, 3)]
TALK = Conversation("Be brief.", ["n: 1", "n: 2"], HISTORY[:1])


@pytest.fixture
def quiz(connected):
    return connected(socket(), sessions=1)


def test_joined_ids_are_what_the_models_own_template_gives(tokenizer):
    template = ChatTemplate(tokenizer)
    ids = template.context(TALK, [template.text('{"a": 1}') + template.end_of_turn])
    assert ids == tokenizer.apply_chat_template(TALK.messages(), add_generation_prompt=True)["input_ids"]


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
def test_the_context_holds_all_turns_the_last_few_or_none(quiz, history, users):
    conversation = Prompter(quiz, PromptSpec(history=history)).conversation(HISTORY, {"n": 4})
    assert conversation.users == [f"n: {n}" for n in users]
    assert conversation.system.endswith("kind: animal|fruit|vehicle")


def test_an_invalid_action_is_answered_with_its_reason(quiz):
    refused = [Turn(observation={"n": 1}, error="No fruit.")]
    assert Prompter(quiz, PromptSpec()).conversation(refused, {"n": 1}).users[-1] == "Invalid action: No fruit."
    assert Prompter(quiz, PromptSpec(history=0)).conversation(refused, {"n": 1}).users == [
        "Invalid action: No fruit.\nn: 1"
    ]


def test_binary_data_stays_out_clipping_is_visible_and_fields_can_be_picked(quiz):
    picture = base64.b64encode(random.Random(0).randbytes(900)).decode()
    seen = {
        "rules": "ab " * 20 + "end",
        "shot": picture,
        "pixels": [[0] * 64] * 64,
        "episode_id": "7",
        "page": {"title": "Hi", "n": 0},
    }
    assert Prompter(quiz, PromptSpec(field_chars=30)).render(seen) == (
        'rules: ab ab ab ab ab  [33 characters clipped] ab ab ab ab end\npage: {"title": "Hi", "n": 0}'
    )
    assert Prompter(quiz, PromptSpec(fields=["page.title", "shot"])).render(seen) == "page.title: Hi"


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ('Sure:\n```json\n{"kind": "fruit"}\n```', None),
        ('{"kind": "stone"}', "kind: 'stone' is not one of ['animal', 'fruit', 'vehicle']"),
        ('{"kind": NaN}', "The reply holds no JSON object."),
        ("", "The reply holds no JSON object."),
    ],
)
def test_a_reply_is_an_action_or_has_a_reason(quiz, reply, error):
    assert parse_reply(reply, quiz.actions).error == error
