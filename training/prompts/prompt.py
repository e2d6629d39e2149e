"""Builds the conversation from the environment's description, schema and observations."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from envs.core.records import Observation, Turn
from envs.core.rendering import clip, render, value_at
from envs.play.episode import LiveEpisode
from training.spec.run_spec import PLACEHOLDER, PromptSpec

Advise = Callable[[Sequence[Observation]], list[Observation]]


@dataclass(frozen=True)
class Conversation:
    """`users` has one entry more than `turns`: the message that awaits an answer."""

    system: str
    users: list[str]
    turns: list[Turn]


class Prompter:
    """`instructions` say how to write an action, and `advise` adds the advisors' votes to observations."""

    def __init__(self, goal: str, instructions: str, spec: PromptSpec, advise: Advise | None = None) -> None:
        self.spec, self.advise = spec, advise or list
        parts = {"goal": spec.goal or goal, "actions": instructions}
        layout = spec.system or "{goal}\n{actions}"
        self.system = PLACEHOLDER.sub(lambda found: parts.get(found[1], found[0]), layout).strip()

    def conversations(self, episodes: Sequence[LiveEpisode]) -> list[Conversation]:
        self.advise([episode.observation for episode in episodes])  # In one batch; each then finds its votes cached.
        return [self.conversation(episode.history, episode.observation) for episode in episodes]

    def conversation(self, history: Sequence[Turn], observation: Observation) -> Conversation:
        first = 0 if self.spec.history is None else max(0, len(history) - self.spec.history)
        seen = self.advise([*(turn.observation for turn in history[first:]), observation])
        users = []
        for place, (earlier, now) in enumerate(itertools.pairwise([{}, *seen]), first):
            error = history[place - 1].error if place else None
            # After an invalid action the observation has not changed, so it is repeated only if out of view.
            lines = [f"Invalid action: {error}"] if error else []
            if not error or place == first:
                lines.append(self.render(now, earlier))
            users.append("\n".join(lines))
        return Conversation(self.system, users, list(history[first:]))

    def render(self, observation: Observation, earlier: Observation | None = None) -> str:
        spec = self.spec
        if spec.template is None:
            return render(observation, spec.fields, spec.field_chars, earlier)
        return PLACEHOLDER.sub(
            lambda found: "" if (value := value_at(observation, found[1])) is None else clip(value, spec.field_chars),
            spec.template,
        )
