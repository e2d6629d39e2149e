"""An episode in token ids, the same for sampling, for SFT and for Play's view of the prompt."""

from collections.abc import Sequence
from typing import Any

from envs.core.records import Action, Observation, Turn
from envs.play.environment import Environment
from training.prompts.formats import make_format
from training.prompts.prompt import Advise, Conversation, Prompter
from training.prompts.template import ChatTemplate
from training.prompts.thinking import Thinking
from training.spec.run_spec import PromptSpec


class Dialogue:
    """Joins the three parts of a prompt: the action format, the messages, and the model's chat template."""

    def __init__(self, tokenizer: Any, environment: Environment, spec: PromptSpec, advise: Advise | None) -> None:
        self.format = make_format(environment.actions)
        thinks = environment.actions.spec.think_tokens > 0
        self.template = ChatTemplate(tokenizer, spec.template_options, self.format.toolbox, thinks)
        self.thinking = Thinking.of(self.template) if thinks else None
        instructions = self.thinking.told(self.format.instructions) if self.thinking else self.format.instructions
        self.prompter = Prompter(environment.goal, instructions, spec, advise, environment.shown_field)

    def action_reply(self, action: Action) -> list[int]:
        """Returns the ids of a reply that takes this action, as the template would render it."""
        if toolbox := self.format.toolbox:
            return self.template.call(toolbox.call(self.format.actions.as_written(action)))
        return self.template.reply(self.format.serialise(action))

    def reply(self, turn: Turn) -> list[int]:
        """Returns a turn's reply in the ids that were sampled. Only a turn that another policy played is tokenised."""
        if turn.sample:
            return turn.sample.reply
        # A call that only the server refused stays a call, since the refusal is shown as its result.
        if turn.action is None or (
            turn.error and (not self.format.toolbox or self.format.actions.problem(turn.action))
        ):
            return self.template.reply(turn.completion)
        thought = self.thinking.closed(self.template.encode(turn.thinking)) if self.thinking else []
        return thought + self.action_reply(turn.action)

    def context(self, conversation: Conversation) -> list[int]:
        """Returns the ids that the model reads before its next reply."""
        return self.template.context(conversation, [self.reply(turn) for turn in conversation.turns])

    def context_at(self, history: Sequence[Turn], observation: Observation) -> list[int]:
        """Returns the `context` in which the model answers `observation`, after the turns of `history`."""
        return self.context(self.prompter.conversation(history, observation))
