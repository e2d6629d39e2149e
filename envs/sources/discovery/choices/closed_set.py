"""Tests whether a server treats a candidate's values as a closed set: unlike junk, unless junk follows them."""

from dataclasses import dataclass

from envs.core.records import Action, Observation
from envs.schema.candidates import Candidate
from envs.sources.discovery.choices.field_probe import SHORT_JUNK, FieldProbe
from envs.sources.discovery.choices.outcomes import Outcome, differs_from_junk

JUNK_SUFFIX = f" {SHORT_JUNK}"
MAX_VALUES_TRIED = 4
MAX_ROUNDS = 3
REPEATS_OF_A_DIFFERENCE = 3


def is_closed_set(field: FieldProbe, candidate: Candidate, template: Action) -> bool:
    """Whether most of a sample of the values pass the test.

    On an unseeded server a difference may be luck, so it has to repeat, unless a complaint about junk proves it.
    """
    count = len(candidate.values)
    sample_size = min(count, MAX_VALUES_TRIED)
    majority = sample_size // 2 + 1
    positions = [number * count // sample_size for number in range(sample_size)]
    for _ in range(MAX_ROUNDS):
        result = _Round(field, candidate, template).run(positions, majority)
        if result is None:
            return False
        if result.is_proved:
            break
        positions = result.passed
    return True


@dataclass(frozen=True)
class _Result:
    passed: list[int]  # the positions of the values that the server told from junk
    is_proved: bool


class _Round:
    """Values are named by their position, since a list of legal actions may differ after each reset."""

    def __init__(self, field: FieldProbe, candidate: Candidate, template: Action) -> None:
        self.field = field
        self.candidate = candidate
        self.template = template
        self.junk_outcomes: list[Outcome] = []
        self.sent = {field.junk, field.long_junk}  # every text so far, so that its echoes can be ignored

    def run(self, positions: list[int], majority: int) -> _Result | None:
        """None if the candidate fails."""
        self._send_junk(self.field.junk)
        plain = {position: self._send_value(position) for position in positions}
        if sum(map(self._differs, plain.values())) < majority:
            return None

        suffixed = {}
        if self._has_room_for_suffix():
            suffixed = {position: self._send_value(position, JUNK_SUFFIX) for position in positions}
        # Junk goes first and last, so that a slow clock cannot look steady.
        self._send_junk(self.field.long_junk)
        if any(self._accepts_suffix(position, outcome) for position, outcome in suffixed.items()):
            return None

        passed = [position for position in positions if self._differs(plain[position])]
        if len(passed) < majority:
            return None
        complains_about_junk = all(outcome.complaint for outcome in self.junk_outcomes)
        complains_about_values = any(outcome.complaint for outcome in plain.values())
        listed_by_server = self.candidate.origin == "complaint"
        return _Result(passed, is_proved=complains_about_junk and (listed_by_server or not complains_about_values))

    def _accepts_suffix(self, position: int, outcome: Outcome) -> bool:
        """Whether the value with junk after it keeps departing from junk, as it would not by chance."""
        for _ in range(REPEATS_OF_A_DIFFERENCE):
            if not self._differs(outcome):
                return False
            outcome = self._send_value(position, JUNK_SUFFIX)
            self._send_junk(self.field.junk)
        return self._differs(outcome)

    def _has_room_for_suffix(self) -> bool:
        longest = max(map(len, self.candidate.values)) + len(JUNK_SUFFIX)
        return self.field.max_length is None or longest <= self.field.max_length

    def _send_value(self, position: int, suffix: str = "") -> Outcome:
        def make_action(observation: Observation) -> Action:
            values = self.candidate.values_at(observation)
            value = values[position % len(values)]
            self.sent.update((value, value + suffix))
            return self.field.action(self.template, value + suffix, observation)

        return self.field.steps.play([make_action])[0]

    def _send_junk(self, junk: str) -> None:
        self.junk_outcomes.append(self.field.send(self.template, junk))

    def _differs(self, outcome: Outcome) -> bool:
        return differs_from_junk(outcome, self.junk_outcomes, self.sent)
