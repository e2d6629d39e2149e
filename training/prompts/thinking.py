"""The tokens around what a model writes freely before its action, when `actions.think_tokens` allows that.

A model whose template has thinking tags thinks between them, and acts in the same message:

    <think>\\nTHOUGHT\\n</think>\\n\\nACTION

Any other model thinks in a message of its own, and is then asked for the action, since it knows no other way to mark
the end of a thought.
"""

from dataclasses import dataclass
from typing import Self

from envs.core.errors import EnvlabError
from training.prompts.template import ChatTemplate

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
        """`template` must have been made with `thinks`."""
        tags = template.tags
        encode = template.encoder.encode
        if tags is None or len(encode(tags.closing)) != 1:
            return cls([], template.end_of_turn, template.user_message(NOW_REPLY), THINK_FIRST)
        has_switch_off = template.first_prompt() != template.first_prompt(enable_thinking=True)
        if has_switch_off or tags.closing in template.generation_prompt():
            raise EnvlabError(
                "`actions.think_tokens` is set, but the chat template turns thinking off. "
                'Set `prompt.template_options` to {"enable_thinking": true}.'
            )
        opening = [] if template.opens_thought() else encode(f"{tags.opening}\n")
        return cls(opening, encode(f"\n{tags.closing}"), encode(tags.after), "")

    def told(self, action_instructions: str) -> str:
        """All the instructions of the system prompt."""
        return f"{action_instructions}\n{self.instructions}".strip()

    def closed(self, thought: list[int]) -> list[int]:
        """All that stands before the action, given the sampled ids, which may or may not include their end."""
        has_ended = thought[-1:] == self.end[-1:]
        return [*self.opening, *thought, *([] if has_ended else self.end), *self.bridge]
