"""A model's chat template, cut into the fixed token ids that go around each message.

The template is rendered a few times with markers as the messages, and the text between the markers is kept:

    <|im_start|>user\\nENVLAB0MARK<|im_end|>\\n<|im_start|>assistant\\n

A context is then built by joining ids. Nothing that a model sampled is ever tokenised again, so a template that
rewrites earlier turns cannot change them, and an observation cannot smuggle in a control token.
"""

import json
import os
import re
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import TemplateError

from envs.core.errors import EnvlabError
from training.prompts.prompt import Conversation
from training.prompts.tools import Toolbox

MARKER = "ENVLAB{}MARK"
CALL_ID = "envlab000"  # Mistral's templates insist on nine letters or digits.
MARKER_TOOL = "ENVLABCALL"
MARKER_CALL = {"id": CALL_ID, "type": "function", "function": {"name": MARKER_TOOL, "arguments": {"ENVLABKEY": 1}}}
# `MARKER_CALL` as JSON. The group is the template's key for the arguments.
RENDERED_CALL = re.compile(r'\{\s*"name":\s*"ENVLABCALL",\s*"(\w+)":\s*\{\s*"ENVLABKEY":\s*1\s*\}')
MAX_END_OF_TURN_TOKENS = 2
MAX_CACHED_TEXTS = 1024
# For a base model, which has no template.
PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{{ message.role }}:\n"
    "{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}\n\n"
    "{% endfor %}"
    "assistant:{{ '\n' }}"
)


class _Frame(NamedTuple):
    """The ids around a message that stands between two replies."""

    before: list[int]
    after: list[int]


class ChatTemplate:
    """Builds contexts. With a `toolbox`, replies are tool calls, and an observation is a tool's result."""

    def __init__(self, tokenizer: Any, options: dict[str, Any] | None = None, toolbox: Toolbox | None = None) -> None:
        self.tokenizer = tokenizer
        self._encode = lru_cache(MAX_CACHED_TEXTS)(self._tokenise)  # The system prompt and many observations recur.
        self.options = dict(options or {})
        if toolbox:
            self.options["tools"] = toolbox.definitions()

        self._before_lone_user, _ = self._markup_around("user")
        try:
            self._before_system, self._before_user, self._before_reply = self._markup_around("system", "user")
        except (EnvlabError, TemplateError, ValueError):
            # Without a system role, the instructions open the first user message.
            self._before_system, self._before_reply = self._markup_around("user")
            self._before_user = self.encode("\n\n")

        *_, after_reply, after_user = self._markup_around("user", "assistant", "user")
        end_length = self._end_of_turn_length(after_reply)
        self.end_of_turn: list[int] = after_reply[:end_length] or [tokenizer.eos_token_id]
        self._user_frame = _Frame(after_reply[end_length:], after_user)
        self._result_frame = self._user_frame
        # The markup around a tool call's JSON, such as `<tool_call>` and `</tool_call>`.
        self.call_opening: list[int] = []
        self.call_closing: list[int] = []
        if toolbox:
            self._find_tool_markup(toolbox)

    def encode(self, text: str) -> list[int]:
        """Tokenises a message's text. What looks like a special token in it stays ordinary text."""
        return list(self._encode(text))

    def _tokenise(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]

    def reply(self, action_text: str) -> list[int]:
        """Returns the ids of a whole reply, for an action that another policy played."""
        return [*self.call_opening, *self.encode(action_text), *self.call_closing, *self.end_of_turn]

    def context(self, conversation: Conversation, replies: list[list[int]]) -> list[int]:
        """Returns the ids that the model reads. `replies` has each earlier turn's, with its end-of-turn token."""
        first_user, *later_users = conversation.users
        if conversation.system:
            ids = [*self._before_system, *self.encode(conversation.system), *self._before_user]
        else:
            ids = list(self._before_lone_user)  # The template adds its own system prompt, if it has one.
        ids += [*self.encode(first_user), *self._before_reply]
        for turn, reply, user in zip(conversation.turns, replies, later_users, strict=True):
            frame = self._user_frame if turn.action is None else self._result_frame
            ids += [*reply, *frame.before, *self.encode(user), *frame.after]
        return ids

    def user_message(self, text: str) -> list[int]:
        """Returns the ids from the end of one reply to the start of the next."""
        return [*self._user_frame.before, *self.encode(text), *self._user_frame.after]

    def generation_prompt(self) -> str:
        """Returns the text between a user's message and the reply."""
        return self._render([{"role": "user", "content": MARKER.format(0)}]).partition(MARKER.format(0))[2]

    def encode_markup(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def _render(self, messages: list[dict[str, Any]]) -> str:
        template = None if self.tokenizer.chat_template else PLAIN_TEMPLATE
        return self.tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, add_generation_prompt=True, **self.options
        )

    def _markup_around(self, *roles: str) -> list[list[int]]:
        """Renders one message of each role, and returns the ids before, between and after them."""
        text = self._render([{"role": role, "content": MARKER.format(index)} for index, role in enumerate(roles)])
        pieces = re.split(MARKER.format(r"\d"), text)
        if len(pieces) != len(roles) + 1:
            raise EnvlabError("The model's chat template drops or repeats messages. Choose another model.")
        return [self.encode_markup(piece) for piece in pieces]

    def _end_of_turn_length(self, after_reply: list[int]) -> int:
        """Returns how many of the ids after a reply end its turn: those up to a special token, if one comes early."""
        special = {*self.tokenizer.all_special_ids, *self.tokenizer.added_tokens_decoder}
        for length, token in enumerate(after_reply[:MAX_END_OF_TURN_TOKENS], 1):
            if token in special:
                return length
        return 0

    def _find_tool_markup(self, toolbox: Toolbox) -> None:
        """Renders one call and its result, and keeps what stands around them."""
        user = {"role": "user", "content": MARKER.format(0)}
        assistant = {"role": "assistant", "content": "", "tool_calls": [MARKER_CALL]}
        result = {"role": "tool", "name": "tool", "tool_call_id": CALL_ID, "content": MARKER.format(1)}
        try:
            rendered = self._render([user, assistant, result])
        except (TemplateError, TypeError):
            rendered = ""
        after_user = rendered.partition(MARKER.format(0))[2]
        between, result_marker, after_result = after_user.partition(MARKER.format(1))
        call = RENDERED_CALL.search(between)
        end_of_turn = self.tokenizer.decode(self.end_of_turn)
        if not (call and result_marker and end_of_turn in between[call.end() :]):
            fault = "writes tool calls in another form than JSON" if MARKER_TOOL in rendered else "has no tool calling"
            raise EnvlabError(
                f"The model's chat template {fault}. Set `actions.format` to json, or choose another model."
            )
        toolbox.arguments_key = call[1]

        # A context ends in the generation prompt already, so the opening is what comes after that.
        opening_start = len(os.path.commonprefix([self.generation_prompt(), between]))  # noqa: RUF071 - not paths
        _, call_end = json.JSONDecoder().raw_decode(between, call.start())
        closing, _, before_result = between[call_end:].partition(end_of_turn)
        self.call_opening = self.encode_markup(between[opening_start : call.start()])
        self.call_closing = self.encode_markup(closing)
        self._result_frame = _Frame(self.encode_markup(before_result), self.encode_markup(after_result))
