"""Builds a context in token ids with a model's chat template.

The template renders each stretch between two replies, as here from the end of one to the start of the next:

    \\n<|im_start|>user\\nOBSERVATION<|im_end|>\\n<|im_start|>assistant\\n

Each stretch is tokenised as a whole, and joined to the replies' own ids. Nothing that a model sampled is ever tokenised
again, so a template that rewrites earlier turns cannot change them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from envs.core.errors import EnvlabError
from training.prompts.call_markup import SAMPLE_ARGUMENTS, SAMPLE_KEY, SAMPLE_TOOL, find_call
from training.prompts.control_tokens import ChatEncoder
from training.prompts.prompt import Conversation
from training.prompts.syntax.base import Call
from training.prompts.syntax.json_syntax import JsonSyntax
from training.prompts.thought_tags import thought_tags
from training.prompts.tools import Toolbox

ChatMessage = dict[str, Any]

# These stand for messages, so that the markup around them can be found.
SYSTEM_MARKER = "ENVLAB0MARK"
USER_MARKER = "ENVLAB1MARK"
REPLY_MARKER = "ENVLAB2MARK"
ANSWER_MARKER = "ENVLAB3MARK"
CALL_ID = "envlab000"  # Mistral's templates insist on nine letters or digits.
MAX_END_OF_TURN_TOKENS = 2
MAX_CACHED_STRETCHES = 1024
# For a base model, which has no template.
PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{{ message.role }}:\n"
    "{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}\n\n"
    "{% endfor %}"
    "assistant:{{ '\n' }}"
)


class ChatTemplate:
    """Builds contexts. With a `toolbox`, replies are tool calls, and an observation is a tool's result.

    Unless the model `thinks`, a thought that the template opens for it is closed before the reply.
    """

    def __init__(
        self,
        tokenizer: Any,
        options: dict[str, Any] | None = None,
        toolbox: Toolbox | None = None,
        thinks: bool = False,
    ) -> None:
        self.tokenizer = tokenizer
        self.encoder = ChatEncoder(tokenizer)
        self.toolbox = toolbox
        self.thinks = thinks
        self.tags = thought_tags(str(tokenizer.chat_template))
        self.options = dict(options or {})
        self._opening = lru_cache(MAX_CACHED_STRETCHES)(self._encode_opening)  # Many observations recur.
        self._later = lru_cache(MAX_CACHED_STRETCHES)(self._encode_later)
        self._tools = None
        if toolbox:
            self._offer(toolbox.definitions())

        if not self._shows_each_once(_exchange(ANSWER_MARKER)):
            raise EnvlabError("The model's chat template refuses, drops or repeats messages. Choose another model.")
        self._has_system_role = self._shows_each_once(_first_messages(SYSTEM_MARKER, USER_MARKER))
        if not thinks and self.opens_thought():
            self.options.setdefault("enable_thinking", False)  # Most templates then close it in their own way.
        self._opens_thought = self.opens_thought()

        self.end_of_turn: list[int] = self._find_end_of_turn()
        # The markup around a tool call, such as `<tool_call>` and `</tool_call>`, and the token that ends its turn.
        self.call_opening: list[int] = []
        self.call_closing: list[int] = []
        self.end_of_call: list[int] = self.end_of_turn
        if toolbox:
            self._find_tool_markup(toolbox)

    def encode(self, text: str) -> list[int]:
        """Tokenises a reply's text. What looks like a control token in it stays ordinary text."""
        return self.encoder.encode(self.encoder.escape(text))

    def reply(self, text: str) -> list[int]:
        """Returns the ids of a whole reply that another policy wrote."""
        return self.encode(text) + self.end_of_turn

    def call(self, call: Call) -> list[int]:
        """Returns the ids of a whole reply that makes this tool call."""
        assert self.toolbox
        written = self.encoder.encode(self.toolbox.syntax.write(self.encoder.escape(call)))
        return [*self.call_opening, *written, *self.call_closing, *self.end_of_call]

    def context(self, conversation: Conversation, replies: list[list[int]]) -> list[int]:
        """Returns the ids that the model reads. `replies` has each earlier turn's, with the token that ended it."""
        first_user, *later_users = conversation.users
        ids = list(self._opening(conversation.system, first_user))
        for turn, reply, user in zip(conversation.turns, replies, later_users, strict=True):
            tool = self.toolbox.call(turn.action)["name"] if self.toolbox and turn.action is not None else None
            ids += reply
            # Gemma 4 has one end before a tool's result and another before a user, and a free reply may pick either.
            end = self.end_of_call if tool else self.end_of_turn
            if self.end_of_call != self.end_of_turn and reply[-1:] != end[-1:]:
                ids += end
            ids += self._later(user, tool)
        return ids

    def user_message(self, text: str) -> list[int]:
        """Returns the ids from the end of one reply to the start of the next."""
        return list(self._later(text, None))

    def first_prompt(self, **options: Any) -> str:
        """Returns the template's own text for one user's message, with further options."""
        return self._render(_first_messages("", USER_MARKER), **options)

    def generation_prompt(self) -> str:
        """Returns the template's own text between a user's message and the reply."""
        return self.first_prompt().partition(USER_MARKER)[2]

    def opens_thought(self) -> bool:
        return self.tags is not None and self.tags.is_open(self.generation_prompt())

    def _offer(self, tools: list[dict[str, Any]]) -> None:
        self.options["tools"] = tools
        self._tools = self.encoder.escape(tools)

    def _render(self, messages: list[ChatMessage], **options: Any) -> str:
        template = None if self.tokenizer.chat_template else PLAIN_TEMPLATE
        options = {"add_generation_prompt": True} | self.options | options
        if self._tools:
            options["tools"] = self._tools
        return self.tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False, **options)

    def _shows_each_once(self, messages: list[ChatMessage]) -> bool:
        try:
            text = self._render(messages)
        except (TemplateError, ValueError):
            return False
        return all(text.count(message["content"]) == 1 for message in messages)

    def _before_reply(self, prompt: str) -> str:
        """Returns the prompt with no thought open at its end, unless the model thinks and every prompt opens one."""
        if not (self.tags and self.tags.is_open(prompt)):
            return prompt
        if not self.thinks:
            return self.tags.closed(prompt)
        return prompt if self._opens_thought else prompt.rstrip().removesuffix(self.tags.opening)

    def _encode_opening(self, system: str, user: str) -> list[int]:
        """Returns the ids before the first reply. With no `system`, the template may add one of its own."""
        system = self.encoder.escape(system)

        def render(text: str) -> str:
            if system and not self._has_system_role:
                return self._render(_first_messages("", f"{system}\n\n{text}"))
            return self._render(_first_messages(system, text))

        return self._encode_stretch(render, user, continues=False)

    def _encode_later(self, text: str, tool: str | None) -> list[int]:
        """Returns the ids between two replies, where `text` is a user's message or else the result of `tool`."""
        end = self.end_of_call if tool else self.end_of_turn
        # The end is tokenised too, since it may absorb the white space after it, as Phi-3's does.
        ids = self._encode_stretch(partial(self._render_later, tool=tool), text, continues=True)
        return ids[len(end) :] if ids[: len(end)] == end else ids

    def _render_later(self, text: str, tool: str | None) -> str:
        if tool is None:
            return self._render(_exchange(text)).partition(REPLY_MARKER)[2]
        after_call = self._render(_tool_exchange(tool, text)).partition(SAMPLE_KEY)[2]
        return after_call[after_call.index(self.tokenizer.decode(self.end_of_call)) :]

    def _encode_stretch(self, render: Callable[[str], str], message: str, continues: bool) -> list[int]:
        message = self.encoder.escape(message)
        text = self._before_reply(render(message))
        if message[:1].isspace() and not self.toolbox:
            # Stored runs were trained with such white space in tokens of its own, and not joined to the markup's.
            before = render(ANSWER_MARKER).partition(ANSWER_MARKER)[0]
            if text.startswith(before + message):
                return self.encoder.encode(before, continues) + self.encoder.encode(text[len(before) :])
        return self.encoder.encode(text, continues)

    def _find_end_of_turn(self) -> list[int]:
        """Returns the ids after a reply up to a control token, if one comes early."""
        after_reply = self.encoder.encode(self._render_later(ANSWER_MARKER, None))
        for length, token in enumerate(after_reply[:MAX_END_OF_TURN_TOKENS], 1):
            if token in self.encoder.control_ids.values():
                return after_reply[:length]
        return [self.tokenizer.eos_token_id]

    def _find_tool_markup(self, toolbox: Toolbox) -> None:
        """Renders one call and its result, and keeps the call's syntax and what stands around it."""
        try:
            rendered = self._render(_tool_exchange(SAMPLE_TOOL, ANSWER_MARKER)).partition(USER_MARKER)[2]
        except (TemplateError, TypeError):
            rendered = ""
        between, has_result, _ = rendered.partition(ANSWER_MARKER)
        call = find_call(between) if has_result else None
        end = self._find_end_of_call(call.after) if call else None
        if not (call and end) or call.syntax.quote not in {"", *self.encoder.control_ids}:
            is_unknown = SAMPLE_KEY in between and has_result
            fault = "writes tool calls in a form that envlab does not know" if is_unknown else "has no tool calling"
            raise EnvlabError(
                f"The model's chat template {fault}. Set `actions.format` to json, or choose another model."
            )

        closing = call.after.partition(end)[0]
        suffix = self.encoder.control_token.split(closing)[0]
        toolbox.syntax = replace(call.syntax, suffix=suffix)
        toolbox.arguments_key = call.arguments_key
        self.call_opening = self._beyond_generation_prompt(call.before)
        self.call_closing = self.encoder.encode(closing.removeprefix(suffix))
        self.end_of_call = self.encoder.encode(end)
        if isinstance(call.syntax, JsonSyntax):  # It shows a schema whole, where an enum's type only costs tokens.
            self._offer(toolbox.definitions(typed_enums=False))

    def _find_end_of_call(self, before_result: str) -> str | None:
        """Returns the token at which a model stops after a call. `before_result` is the markup that follows one."""
        end_of_turn = self.tokenizer.decode(self.end_of_turn)
        if end_of_turn in before_result:
            return end_of_turn
        unanswered = self._render(_tool_exchange(SAMPLE_TOOL, "")[:-1], add_generation_prompt=False)
        last = self.encoder.control_token.findall(unanswered)[-1:]
        return last[0] if last and last[0] in before_result else None

    def _beyond_generation_prompt(self, before_call: str) -> list[int]:
        """Returns the ids that open a call: those of the markup before it that a context does not end in already."""
        prompt = self.generation_prompt()
        if self.tags:  # A template may write an empty thought in one of the two alone.
            prompt = self.tags.removed(prompt)
            before_call = self.tags.removed(before_call)
        if before_call.startswith(prompt):
            return self.encoder.encode(before_call.removeprefix(prompt))
        ids = self.encoder.encode(before_call)
        return ids[len(commonprefix([self.encoder.encode(prompt), ids])) :]  # noqa: RUF071 - tokens, not paths


def _first_messages(system: str, user: str) -> list[ChatMessage]:
    messages = [{"role": "system", "content": system}] if system else []
    return [*messages, {"role": "user", "content": user}]


def _exchange(answer: str) -> list[ChatMessage]:
    """A reply, and the user's answer to it."""
    return [
        *_first_messages("", USER_MARKER),
        {"role": "assistant", "content": REPLY_MARKER},
        {"role": "user", "content": answer},
    ]


def _tool_exchange(tool: str, result: str) -> list[ChatMessage]:
    call = {"id": CALL_ID, "type": "function", "function": {"name": tool, "arguments": SAMPLE_ARGUMENTS}}
    return [
        *_first_messages("", USER_MARKER),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": tool, "tool_call_id": CALL_ID, "content": result},
    ]
