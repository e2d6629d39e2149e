"""The rules: one decision a turn, each paid at once."""

import random
from typing import Any

from envs.bundled.base import BundledEnvironment, Data, Parts
from envs.bundled.triage.data import read_issues
from envs.bundled.triage.models import TriageAction, TriageObservation
from envs.bundled.triage.queue import SCENARIOS, Item, generate
from envs.core.spec import EnvSpec

CLOSED_A_REAL_ITEM = -0.25
MERGED_UNCHECKED = -0.5


class TriageEnvironment(BundledEnvironment):
    name = "triage"
    goal = (
        "Triage a software project's issue queue. Label a clear issue, close spam, "
        "and request info when a report lacks detail."
    )
    action_type = TriageAction
    observation_type = TriageObservation
    family_argument = "scenario"
    families = tuple(SCENARIOS)
    default_families = ("quiet_day",)

    @classmethod
    def read_data(cls, source: str, spec: EnvSpec) -> Data:
        return read_issues(source, spec)

    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> list[Item]:
        return generate(family, rng, split)

    def start(self, task: list[Item]) -> None:
        self._queue, self._queried = list(task), False

    def play(self, action: TriageAction) -> Parts:
        parts = {"decision": float(self._is_right(action)), "harm": self._harm(action)}
        # One query leaves the item in place. Anything else deals with it, rightly or not.
        self._queried = action.action_type == "query_history" and not self._queried
        if not self._queried:
            self._queue.pop(0)
        self.over = not self._queue
        return parts

    def observe(self) -> dict[str, Any]:
        if not self._queue:
            return {}
        item = self._queue[0]
        return {**item.shown, "history": (item.history or ["Nothing similar."]) if self._queried else None}

    def oracle_action(self) -> dict[str, Any]:
        item = self._queue[0]
        return {"action_type": "query_history"} if item.history and not self._queried else dict(item.answer)

    def _is_right(self, action: TriageAction) -> bool:
        """A comment's text is not graded."""
        return all(getattr(action, key) == value for key, value in self.oracle_action().items() if key != "text")

    def _harm(self, action: TriageAction) -> float:
        kind = self._queue[0].kind
        if action.action_type == "close_spam" and not kind.endswith("spam"):
            return CLOSED_A_REAL_ITEM
        return MERGED_UNCHECKED if action.action_type == "merge_pr" and kind in ("failing", "running") else 0.0


ENVIRONMENT = TriageEnvironment
