"""The user's own function as a policy: `env.solver`, or a POLICY given as `file.py:function`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from envs.core.errors import UserCodeError
from envs.core.records import Action, Decision
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode
from envs.schema.nodes import variants


@dataclass(frozen=True)
class FunctionPolicy:
    """The function takes an observation, as it was before any `env.render`, and returns an action."""

    reference: str
    role: str = "policy"

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        if not episodes:
            return []
        process = episodes[0].environment.process
        process.load_function(self.reference, self.role)
        return process.batcher.map(self._decide, episodes)

    def _decide(self, episode: LiveEpisode) -> Decision:
        environment = episode.environment
        observation = episode.replies[-1].unrendered or episode.observation
        answer = environment.process.apply(self.reference, self.role, observation)
        return environment.actions.decision(self._as_action(answer, environment))

    def _as_action(self, answer: Any, environment: Environment) -> Action:
        """An action with one field may be given as that field's value, and a named one by its number."""
        if isinstance(answer, dict):
            return answer
        names = environment.spec.env.action_names
        if type(answer) is int and 0 <= answer < len(names):
            answer = names[answer]
        fields = {name for variant in variants(environment.actions.schema) for name in variant["properties"]}
        if len(fields) != 1:
            raise UserCodeError(
                f"The {self.role} {self.reference} returned {str(answer)[:60]!r}. "
                f"Return a dict, with fields among: {', '.join(sorted(fields))}."
            )
        return {fields.pop(): answer}
