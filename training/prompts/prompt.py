"""Builds the messages of a conversation from the environment's description, action schema and observations."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
    """Writes the system prompt and the user messages. `instructions` tell the model how to write an action."""

    def __init__(self, goal: str, instructions: str, spec: PromptSpec, advise: Advise | None = None) -> None:
        self.spec = spec
        self.advise = advise or list
        parts = {"goal": spec.goal or goal, "actions": instructions}
        # Any other braces stay as they are, since the user's prompt may show JSON.
        self.system = PLACEHOLDER.sub(
            lambda match: parts.get(match[1], match[0]), spec.system or DEFAULT_SYSTEM
        ).strip()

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
        return Conversation(self.system, users, turns)

    def render(self, observation: Observation, earlier: Observation | None = None) -> str:
        """Returns an observation as text. Without `prompt.template`, long fields that `earlier` showed are left out."""
        spec = self.spec
        if spec.template is None:
            return render(observation, spec.fields, spec.field_chars, earlier)

        def field_text(placeholder: re.Match[str]) -> str:
            value = value_at(observation, placeholder[1])
            return "" if value is None else clip(value, spec.field_chars)

        return PLACEHOLDER.sub(field_text, spec.template)
