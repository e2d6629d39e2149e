"""Sends values in one string field of the action."""

from envs.core.records import Action, Observation
from envs.schema import candidates
from envs.schema.guess import nodes_by_path
from envs.schema.normalise import variants
from envs.sources.discovery.choices.outcomes import Outcome
from envs.sources.discovery.choices.step_probe import MakeAction, StepProbe

# Of different lengths, so that a server which counts characters is seen to vary.
SHORT_JUNK = "zqxj"
LONG_JUNK = "vkwqzjxqv"


class FieldProbe:
    """A value is sent inside a *template*: a plain action that holds the other required fields."""

    def __init__(self, steps: StepProbe, path: str) -> None:
        self.steps = steps
        self.path = path
        self.actions = steps.environment.actions
        node = nodes_by_path(self.actions.schema)[path][0]
        string_schema = next(variant for variant in variants(node) if variant.get("type") == "string")
        self.min_length: int = string_schema.get("minLength", 0)
        self.max_length: int | None = string_schema.get("maxLength")
        self.junk = self._within_length_limits(SHORT_JUNK)
        self.long_junk = self._within_length_limits(LONG_JUNK)

    def action(self, template: Action, value: str, observation: Observation) -> Action:
        return candidates.with_value(self.actions.listed(template, observation), self.path, value)

    def send(self, template: Action, value: str, task: int = 0) -> Outcome:
        """The outcome of the value on an episode's first turn."""
        return self.steps.play([self._turn(template, value)], task)[0]

    def complaint_about_junk(self, template: Action, task: int = 0) -> str:
        """What the server says against junk on the first turn, which may list the valid values."""
        return self._without_echo(self.send(template, self.junk, task).complaint)

    def complaint_about_junk_after(self, template: Action, value: str) -> str | None:
        """What it says against junk on the turn after `value`. None if the episode does not get that far."""
        outcomes = self.steps.play([self._turn(template, value), self._turn(template, self.junk)])
        return self._without_echo(outcomes[1].complaint) if len(outcomes) > 1 else None

    def _turn(self, template: Action, value: str) -> MakeAction:
        return lambda observation: self.action(template, value, observation)

    def _without_echo(self, complaint: str) -> str:
        return complaint.replace(self.junk, "?")

    def _within_length_limits(self, word: str) -> str:
        return word.ljust(self.min_length, "q")[: self.max_length]
