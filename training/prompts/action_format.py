"""What all action formats share: reading a model's reply as one action, or as a named fault."""

from abc import ABC, abstractmethod

from envs.core.records import Action, Decision, Fault
from envs.core.rendering import THINKING
from envs.schema.normalise import Schema
from envs.schema.rules import ActionRules
from training.prompts.tools import Toolbox


class UnusableReply(Exception):
    """A reply from which no action can be read. The model is shown the `reason` at its next turn."""

    def __init__(self, fault: Fault, reason: str) -> None:
        super().__init__(reason)
        self.fault = fault
        self.reason = reason


class Format(ABC):
    """One way in which a model writes an action, as set by `actions.format`."""

    toolbox: Toolbox | None = None  # the tools, if replies are tool calls
    no_action_reason: str  # what the model is told of a reply with no action in it

    def __init__(self, actions: ActionRules) -> None:
        self.actions = actions

    @property
    @abstractmethod
    def instructions(self) -> str:
        """The part of the system prompt that says how to write an action."""

    @abstractmethod
    def find_actions(self, text: str) -> list[Action]:
        """Returns every action in a reply, valid or not. May raise `UnusableReply`."""

    @abstractmethod
    def serialise(self, action: Action) -> str:
        """Returns the reply that `parse` reads as this action."""

    def schema(self, action_schema: Schema) -> Schema | None:
        """Returns the schema of the reply's grammar, given that of the turn's actions, or None for a free reply."""
        return action_schema if self.actions.spec.grammar else None

    def parse(self, text: str, cut_off: bool = False) -> Decision:
        """Reads a reply. Whatever the text, the decision has a valid action, or else an error and a fault."""
        try:
            action = self._only_action(text, cut_off)
        except UnusableReply as unusable:
            return Decision(completion=text, error=unusable.reason, fault=unusable.fault)
        action = self.actions.with_fixed(action)
        problem = self.actions.problem(action)
        return Decision(completion=text, action=action, error=problem, fault="invalid" if problem else None)

    def _only_action(self, text: str, cut_off: bool) -> Action:
        start = self.toolbox.syntax.start if self.toolbox else "{"
        is_bare = text.lstrip().startswith(start)  # Then a `</think>` can only be inside one of its strings.
        actions = self.find_actions(text if is_bare else THINKING.sub("", text))
        if len(actions) == 1:
            return actions[0]
        if actions:
            raise UnusableReply("doubled", "The reply holds more than one action. Give one.")
        if cut_off:
            raise UnusableReply("cut_off", "The reply was cut off.")
        if not text.strip():
            raise UnusableReply("empty", "The reply is empty.")
        raise UnusableReply("unparsed", self.no_action_reason)
