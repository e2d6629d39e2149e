"""A chat template, cut into the fixed token ids that go around each message.

A context is built by joining ids. Nothing that a model sampled is ever tokenised again, so a template
that rewrites earlier turns cannot change them, and an observation cannot smuggle in a control token.
"""

import json
import re
from typing import Any

from jinja2 import TemplateError

from envs.core.errors import EnvlabError
from training.prompts.prompt import Conversation
from training.prompts.tools import Toolbox

MARK = "ENVLAB{}MARK"
CALL_ID = "envlab000"
CALL = re.compile(r'\{\s*"name":\s*"ENVLABCALL",\s*"(\w+)":\s*\{\s*"ENVLABKEY":\s*1\s*\}')
PLAIN = (
    "{% for message in messages %}{{ message.role }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}\n\n{% endfor %}assistant:{{ '\n' }}"
)


class ChatTemplate:
    """With a `toolbox`, replies are tool calls, and what the environment answers is a tool's result."""

    def __init__(self, tokenizer: Any, options: dict[str, Any] | None = None, toolbox: Toolbox | None = None) -> None:
        self.tokenizer, self.options = tokenizer, dict(options or {})
        if toolbox:
            self.options["tools"] = toolbox.definitions()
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
        self._around_user = self._around_result = between[ends:], after
        self.call_opening: list[int] = []
        self.call_closing: list[int] = []
        if toolbox:
            self._learn_calls(toolbox)

    def text(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]

    def reply(self, spelled: str) -> list[int]:
        """The ids of an action that someone else played."""
        return [*self.call_opening, *self.text(spelled), *self.call_closing, *self.end_of_turn]

    def context(self, conversation: Conversation, replies: list[list[int]]) -> list[int]:
        """`replies` holds the ids of each earlier turn, end-of-turn token included."""
        first, *later = conversation.users
        ids = [*self._before_system, *self.text(conversation.system), *self._before_user]
        ids += [*self.text(first), *self._before_reply]
        for turn, reply, user in zip(conversation.turns, replies, later, strict=True):
            before, after = self._around_user if turn.action is None else self._around_result
            ids += [*reply, *before, *self.text(user), *after]
        return ids

    def _control(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def _render(self, messages: list[dict[str, Any]]) -> str:
        template = None if self.tokenizer.chat_template else PLAIN
        return self.tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, add_generation_prompt=True, **self.options
        )

    def _cut(self, *roles: str) -> list[str]:
        text = self._render([{"role": role, "content": MARK.format(place)} for place, role in enumerate(roles)])
        pieces = re.split(MARK.format(r"\d"), text)
        if len(pieces) != len(roles) + 1:
            raise (ValueError if "system" in roles else EnvlabError)(
                "The model's chat template drops or repeats messages. Choose another model."
            )
        return pieces

    def _learn_calls(self, toolbox: Toolbox) -> None:
        """Renders one call and its result, and keeps what stands around them."""
        call = {"id": CALL_ID, "type": "function", "function": {"name": "ENVLABCALL", "arguments": {"ENVLABKEY": 1}}}
        user = {"role": "user", "content": MARK.format(0)}
        result = {"role": "tool", "name": "tool", "tool_call_id": CALL_ID, "content": MARK.format(1)}
        try:
            whole = self._render([user, {"role": "assistant", "content": "", "tool_calls": [call]}, result])
        except (TemplateError, TypeError):
            whole = ""
        middle, marked, after = whole.partition(MARK.format(0))[2].partition(MARK.format(1))
        found, end = CALL.search(middle), self.tokenizer.decode(self.end_of_turn)
        if not (found and marked and end in middle[found.end() :]):
            lack = "writes tool calls in another form than JSON" if "ENVLABCALL" in whole else "has no tool calling"
            raise EnvlabError(
                f"The model's chat template {lack}. Set `actions.format` to json, or choose another model."
            )
        toolbox.arguments_key = found[1]
        asked = self._render([user]).partition(MARK.format(0))[2]
        closing, _, before = middle[json.JSONDecoder().raw_decode(middle, found.start())[1] :].partition(end)
        shared = next(
            (n for n, (one, other) in enumerate(zip(asked, middle, strict=False)) if one != other), len(asked)
        )
        self.call_opening = self._control(middle[shared : found.start()])
        self.call_closing, self._around_result = self._control(closing), (self._control(before), self._control(after))
