"""An episode in token ids, the same for sampling, for SFT and for Play's view of the prompt."""

from collections.abc import Sequence
from typing import Any

from envs.core.records import Observation, Turn
from envs.play.environment import Environment
from training.prompts.formats import make_format
from training.prompts.prompt import Advise, Conversation, Prompter
from training.prompts.template import ChatTemplate
from training.spec.run_spec import PromptSpec


class Dialogue:
    def __init__(self, tokenizer: Any, environment: Environment, spec: PromptSpec, advise: Advise | None) -> None:
        self.format = make_format(environment.actions)
        self.template = ChatTemplate(tokenizer, spec.template_options, self.format.toolbox)
        self.prompter = Prompter(environment.goal, self.format.instructions, spec, advise)

    def reply(self, turn: Turn) -> list[int]:
        """The ids as sampled. Only a turn that someone else played is tokenised."""
        if turn.sample:
            return turn.sample.reply
        if turn.action is None or turn.error:
            return self.template.text(turn.completion) + self.template.end_of_turn
        return self.template.reply(self.format.spell(turn.action))

    def context(self, conversation: Conversation) -> list[int]:
        return self.template.context(conversation, list(map(self.reply, conversation.turns)))

    def context_at(self, history: Sequence[Turn], observation: Observation) -> list[int]:
        return self.context(self.prompter.conversation(history, observation))
