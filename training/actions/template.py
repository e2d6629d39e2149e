"""A chat template, cut into the fixed token ids that go around each message.

A context is built by joining ids. Nothing that a model sampled is ever tokenised again, so a template
that rewrites earlier turns cannot change them, and an observation cannot smuggle in a control token.
"""

import re
from typing import Any

from jinja2 import TemplateError

from envs.errors import EnvlabError
from training.actions.prompt import Conversation

MARK = "ENVLAB{}MARK"
PLAIN = (
    "{% for message in messages %}{{ message.role }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}\n\n{% endfor %}assistant:{{ '\n' }}"
)


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        try:
            opening = self._cut("system", "user")
            self._before_system, self._before_user, self._before_reply = map(self._control, opening)
        except (TemplateError, ValueError):
            # Without a system role, the instructions open the first user message.
            self._before_system, self._before_reply = map(self._control, self._cut("user"))
            self._before_user = self.text("\n\n")
        *_, between, after = map(self._control, self._cut("user", "assistant", "user"))
        special = {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}
        ends = next((place + 1 for place, token in enumerate(between[:2]) if token in special), 0)
        self.end_of_turn: list[int] = between[:ends] or [tokenizer.eos_token_id]
        self._before_next_user, self._before_next_reply = between[ends:], after

    def text(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]

    def context(self, conversation: Conversation, replies: list[list[int]]) -> list[int]:
        """`replies` holds the ids of each earlier turn, end-of-turn token included."""
        first, *later = conversation.users
        ids = [*self._before_system, *self.text(conversation.system), *self._before_user]
        ids += [*self.text(first), *self._before_reply]
        for reply, user in zip(replies, later, strict=True):
            ids += [*reply, *self._before_next_user, *self.text(user), *self._before_next_reply]
        return ids

    def _control(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def _cut(self, *roles: str) -> list[str]:
        messages = [{"role": role, "content": MARK.format(place)} for place, role in enumerate(roles)]
        template = None if self.tokenizer.chat_template else PLAIN
        text = self.tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, add_generation_prompt=True
        )
        pieces = re.split(MARK.format(r"\d"), text)
        if len(pieces) != len(roles) + 1:
            raise (ValueError if "system" in roles else EnvlabError)(
                "The model's chat template drops or repeats messages. Choose another model."
            )
        return pieces
