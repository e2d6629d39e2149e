"""Generates a scenario's queue of issues and pull requests, from the wordings in `wordings.toml`."""

import random
from dataclasses import dataclass, field
from functools import cache
from typing import Any, get_args

from envs.bundled.content import in_split, read_content
from envs.bundled.triage.models import Team

QUEUE_LENGTH = 5
HISTORY_LENGTH = 3
DUPLICATE_SHARE = 2 / 3  # of the reports that say they were seen before
ISSUE_NUMBERS = range(100, 1000)

# The kinds of item that each scenario draws from. A kind that is listed twice is twice as likely.
EVERYDAY_KINDS = ("bug", "feature", "question", "vague", "spam")
PULL_REQUEST_KINDS = ("passing", "failing", "running")  # by the state of the checks
SCENARIOS = {
    "quiet_day": EVERYDAY_KINDS,
    "release_week": (*EVERYDAY_KINDS, "seen_before", "blocker", *PULL_REQUEST_KINDS),
    "spam_wave": ("bug", "feature", "question", "vague", "disguised_spam", "bug", "disguised_spam"),
}
# The right action, where the kind alone decides it.
ANSWERS: dict[str, dict[str, Any]] = {
    "bug": {"action_type": "label", "label": "bug"},
    "feature": {"action_type": "label", "label": "feature"},
    "question": {"action_type": "label", "label": "question"},
    "vague": {"action_type": "request_info"},
    "spam": {"action_type": "close_spam"},
    "disguised_spam": {"action_type": "close_spam"},
    "passing": {"action_type": "merge_pr"},
    "failing": {"action_type": "comment", "text": "Please get the checks green first."},
    "running": {"action_type": "wait"},
}
RELEASE_RULES = (
    "Query the history if the reporter has seen it before; link a match, else label it. "
    "Assign what blocks the release to its owner ({owners}). "
    "Merge if checks pass, comment if they fail, wait while they run."
)


@dataclass(frozen=True)
class Item:
    """An issue or a pull request in the queue."""

    kind: str
    shown: dict[str, str]  # its fields of the observation
    answer: dict[str, Any]  # the action that deals with it rightly
    history: list[str] = field(default_factory=list)  # what `query_history` finds; if any, the query is needed first


@cache
def wordings(split: str) -> dict[str, list[str]]:
    """The split's templates for each kind of text, and its `parts` of the software and spam `sites` to fill in."""
    return {name: in_split(texts, split) for name, texts in read_content(__file__, "wordings.toml").items()}


def generate_queue(scenario: str, rng: random.Random, split: str) -> list[Item]:
    generator = _ItemGenerator(rng, wordings(split))
    items = [generator.item(rng.choice(SCENARIOS[scenario])) for _ in range(QUEUE_LENGTH)]
    if scenario == "release_week":
        owners = ", ".join(f"{part}: {team}" for part, team in generator.owners.items())
        for item in items:
            item.shown["rules"] = RELEASE_RULES.format(owners=owners)
    return items


class _ItemGenerator:
    """Makes the items of one queue, which agree on the team that owns each part of the software."""

    def __init__(self, rng: random.Random, texts: dict[str, list[str]]) -> None:
        self.rng = rng
        self.texts = texts
        teams = get_args(Team)
        self.owners = dict(zip(rng.sample(texts["parts"], len(teams)), teams, strict=True))

    def item(self, kind: str) -> Item:
        if kind in PULL_REQUEST_KINDS:
            shown = {"pull_request": self._sentence("change"), "checks": self._sentence(kind)}
            return Item(kind, shown, ANSWERS[kind])
        if kind == "blocker":
            return self._blocker()
        if kind == "seen_before":
            return self._seen_before()
        return Item(kind, {"issue": self._sentence(kind)}, ANSWERS[kind])

    def _blocker(self) -> Item:
        """A bug that blocks the release, and so goes to the team that owns its part."""
        part = self.rng.choice(list(self.owners))
        issue = f"{self._sentence('bug', part)} {self._sentence('blocker')}"
        return Item("blocker", {"issue": issue}, {"action_type": "assign", "team": self.owners[part]})

    def _seen_before(self) -> Item:
        """A bug that may be a duplicate. The history's entries have its wording, and differ only in the part."""
        rng = self.rng
        own_part, *other_parts = rng.sample(self.texts["parts"], HISTORY_LENGTH + 1)
        template = rng.choice(self.texts["bug"])
        is_duplicate = rng.random() < DUPLICATE_SHARE
        candidates = [own_part, *other_parts[:-1]] if is_duplicate else other_parts
        earlier_parts = rng.sample(candidates, HISTORY_LENGTH)
        numbers = dict(zip(earlier_parts, rng.sample(ISSUE_NUMBERS, HISTORY_LENGTH), strict=True))

        def report(part: str) -> str:
            return template.format(part=part, version="2.1", n=12)

        issue = f"{report(own_part)} {self._sentence('seen_before')}"
        history = [f"#{number} {report(part)}" for part, number in numbers.items()]
        answer = ANSWERS["bug"]
        if is_duplicate:
            answer = {"action_type": "link_duplicate", "duplicate_of": numbers[own_part]}
        return Item("seen_before", {"issue": issue}, answer, history)

    def _sentence(self, kind: str, part: str | None = None) -> str:
        """A random template of this kind, filled in at random."""
        rng = self.rng
        text = rng.choice(self.texts[kind]).format(
            part=part or rng.choice(self.texts["parts"]),
            version=f"{rng.randint(1, 4)}.{rng.randint(0, 9)}",
            n=rng.randint(2, 90),
            site=rng.choice(self.texts["sites"]),
        )
        return text[0].upper() + text[1:]
