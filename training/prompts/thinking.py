"""The tokens around what a model writes freely before its action, when `actions.think_tokens` allows that.

A model whose template has thinking tags thinks between them, and acts in the same message:

    <think>\\nTHOUGHT</think>\\n\\nACTION

Any other model thinks in a message of its own, and is then asked for the action, since it knows no other way to mark
the end of a thought.
"""

from dataclasses import dataclass
from typing import Self

from envs.core.errors import EnvlabError
from training.prompts.template import ChatTemplate

OPENING_TAG = "<think>"
CLOSING_TAG = "</think>"
THINK_FIRST = "First think it over in your own words. You will then be asked for your reply."
NOW_REPLY = "Now reply."


@dataclass(frozen=True)
class Thinking:
    opening: list[int]
    end: list[int]  # A thought ends with the last of these. They are forced if the budget ends it first.
    bridge: list[int]  # from there to the action
    instructions: str  # for the system prompt

    @classmethod
    def of(cls, template: ChatTemplate) -> Self:
        tokenizer = template.tokenizer
        closing = template.encode_markup(CLOSING_TAG)
        if len(closing) != 1 or CLOSING_TAG not in str(tokenizer.chat_template):
            return cls([], template.end_of_turn, template.user_message(NOW_REPLY), THINK_FIRST)
        generation_prompt = template.generation_prompt()
        if CLOSING_TAG in generation_prompt:
            raise EnvlabError(
                "`actions.think_tokens` is set, but the chat template turns thinking off. "
                'Set `prompt.template_options` to {"enable_thinking": true}.'
            )
        opening = [] if OPENING_TAG in generation_prompt else template.encode_markup(f"{OPENING_TAG}\n")
        return cls(opening, closing, template.encode("\n\n"), "")

    def told(self, action_instructions: str) -> str:
        """All the instructions of the system prompt."""
        return f"{action_instructions}\n{self.instructions}".strip()

    def closed(self, thought: list[int]) -> list[int]:
        """All that stands before the action, given the sampled ids, which may or may not include their end."""
        has_ended = thought[-1:] == self.end[-1:]
        return [*self.opening, *thought, *([] if has_ended else self.end), *self.bridge]
