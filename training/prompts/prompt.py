"""Builds the messages of a conversation from the environment's description, action schema and observations."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from envs.core.records import Observation, Turn
from envs.core.rendering import clip, render, value_at
from envs.play.episode import LiveEpisode
from training.spec.run_spec import PLACEHOLDER, PromptSpec

DEFAULT_SYSTEM = "{goal}\n{actions}"
SYSTEM_WITHOUT_ACTIONS = "{goal}"

# Returns the observations with the advisors' votes added.
Advise = Callable[[Sequence[Observation]], list[Observation]]


@dataclass(frozen=True)
class Conversation:
    """The messages so far. Each of `turns` answers one of `users`, and the last of `users` awaits its answer."""

    system: str
    users: list[str]
    turns: list[Turn]


class Prompter:
    """Writes the system prompt and the user messages. `instructions` tell the model how to write an action.

    An observation's `shown_field` is a whole prompt, as text or as messages, unless the user has chosen the fields.
    """

    def __init__(
        self,
        goal: str,
        instructions: str,
        spec: PromptSpec,
        advise: Advise | None = None,
        shown_field: str | None = None,
    ) -> None:
        self.spec = spec
        self.advise = advise or list
        self.instructions = instructions
        self.shown_field = shown_field
        self.system = self._system(goal)

    def _system(self, goal: str) -> str:
        parts = {"goal": self.spec.goal or goal, "actions": self.instructions}
        # Any other braces stay as they are, since the user's prompt may show JSON.
        return PLACEHOLDER.sub(lambda match: parts.get(match[1], match[0]), self.spec.system or DEFAULT_SYSTEM).strip()

    def conversations(self, episodes: Sequence[LiveEpisode]) -> list[Conversation]:
        """Returns the conversation of each episode at its current turn."""
        self.advise([episode.observation for episode in episodes])  # In one batch; each then finds its votes cached.
        return [self.conversation(episode.history, episode.observation) for episode in episodes]

    def conversation(self, history: Sequence[Turn], observation: Observation) -> Conversation:
        """Returns the conversation that ends in `observation`, with the turns that `prompt.history` leaves in view."""
        first_shown = 0 if self.spec.history is None else max(0, len(history) - self.spec.history)
        turns = list(history[first_shown:])
        observations = self.advise([*(turn.observation for turn in turns), observation])

        users = []
        previous: Observation = {}
        for number, current in enumerate(observations, first_shown):
            error = history[number - 1].error if number else None
            lines = []
            if error:
                lines.append(f"Invalid action: {error}")
            # After an invalid action the observation has not changed, so it is repeated only if it is out of view.
            if not error or number == first_shown:
                lines.append(self.render(current, previous))
            users.append("\n".join(lines))
            previous = current
        opening = self._whole_prompt(history[0].observation if history else observation)
        if not isinstance(opening, list):
            return Conversation(self.system, users, turns)

        # The task's own messages: its system message stands for the goal, and its earlier exchanges come first.
        system = self._system(opening[0]["content"]) if opening[0]["role"] == "system" else self.system
        earlier = [message["content"] for message in opening[:-1] if message["role"] != "system" and not first_shown]
        replies = [Turn(completion=text, observation={}) for text in earlier[1::2]]
        return Conversation(system, [*earlier[::2], *users], [*replies, *turns])

    def _whole_prompt(self, observation: Observation) -> Any:
        return observation.get(self.shown_field) if self.shown_field and not self.spec.paths else None

    def render(self, observation: Observation, earlier: Observation | None = None) -> str:
        """Returns an observation as text. Without `prompt.template`, long fields that `earlier` showed are left out."""
        spec = self.spec
        if spec.template is None and (prompt := self._whole_prompt(observation)):
            text = clip(prompt[-1]["content"] if isinstance(prompt, list) else prompt, spec.field_chars)
            others = {name: value for name, value in observation.items() if name != self.shown_field}
            return f"{text}\n{render(others, [], spec.field_chars, earlier)}" if others else text
        if spec.template is None:
            return render(observation, spec.fields, spec.field_chars, earlier)

        def field_text(placeholder: re.Match[str]) -> str:
            value = value_at(observation, placeholder[1])
            return "" if value is None else clip(value, spec.field_chars)

        return PLACEHOLDER.sub(field_text, spec.template)
