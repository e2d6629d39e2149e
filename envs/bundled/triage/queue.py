"""Generates a scenario's queue from a seed."""

import random
from dataclasses import dataclass, field
from functools import cache
from typing import Any, get_args

from envs.bundled.base import read_content, side
from envs.bundled.triage.models import Team

QUEUE_LENGTH = 5
SCENARIOS = {
    "quiet_day": ("bug", "feature", "question", "vague", "spam"),
    "release_week": (
        "bug", "feature", "question", "vague", "spam", "seen_before", "blocker", "passing", "failing", "running",
    ),
    "spam_wave": ("bug", "feature", "question", "vague", "disguised_spam", "bug", "disguised_spam"),
}  # fmt: skip
PLAIN_ANSWERS: dict[str, dict[str, Any]] = {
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
    kind: str
    shown: dict[str, str]
    answer: dict[str, Any]
    history: list[str] = field(default_factory=list)


@cache
def wordings(split: str) -> dict[str, list[str]]:
    return {name: side(texts, split) for name, texts in read_content(__file__, "wordings.toml").items()}


def generate(scenario: str, rng: random.Random, split: str) -> list[Item]:
    writer = _Writer(rng, wordings(split))
    items = [writer.item(writer.rng.choice(SCENARIOS[scenario])) for _ in range(QUEUE_LENGTH)]
    if scenario == "release_week":
        owners = ", ".join(f"{part}: {team}" for part, team in writer.owners.items())
        for item in items:
            item.shown["rules"] = RELEASE_RULES.format(owners=owners)
    return items


class _Writer:
    def __init__(self, rng: random.Random, texts: dict[str, list[str]]) -> None:
        self.rng, self.texts = rng, texts
        self.owners = dict(zip(rng.sample(texts["parts"], 4), get_args(Team), strict=True))

    def write(self, name: str, part: str | None = None) -> str:
        rng = self.rng
        text = rng.choice(self.texts[name]).format(
            part=part or rng.choice(self.texts["parts"]),
            version=f"{rng.randint(1, 4)}.{rng.randint(0, 9)}",
            n=rng.randint(2, 90),
            site=rng.choice(self.texts["sites"]),
        )
        return text[0].upper() + text[1:]

    def item(self, kind: str) -> Item:
        if kind in ("passing", "failing", "running"):
            return Item(kind, {"pull_request": self.write("change"), "checks": self.write(kind)}, PLAIN_ANSWERS[kind])
        if kind == "blocker":
            part = self.rng.choice(list(self.owners))
            text = f"{self.write('bug', part)} {self.write('blocker')}"
            return Item(kind, {"issue": text}, {"action_type": "assign", "team": self.owners[part]})
        if kind == "seen_before":
            return self.seen_before()
        return Item(kind, {"issue": self.write(kind)}, PLAIN_ANSWERS[kind])

    def seen_before(self) -> Item:
        """A report that the history matches two times in three. Its entries differ in the part at fault."""
        own, *others = self.rng.sample(self.texts["parts"], 4)
        fault = self.rng.choice(self.texts["bug"])
        matched = self.rng.random() < 2 / 3
        parts = self.rng.sample([own, *others[:2]] if matched else others, 3)
        numbers = self.rng.sample(range(100, 1000), 3)
        said = {p: fault.format(part=p, version="2.1", n=12) for p in (own, *others)}
        history = [f"#{number} {said[part]}" for number, part in zip(numbers, parts, strict=True)]
        answer = PLAIN_ANSWERS["bug"]
        if matched:
            answer = {"action_type": "link_duplicate", "duplicate_of": numbers[parts.index(own)]}
        return Item("seen_before", {"issue": f"{said[own]} {self.write('seen_before')}"}, answer, history)
