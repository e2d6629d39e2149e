"""The rules of `triage`: each turn deals with the item at the head of the queue, and is rewarded at once."""

import random
from typing import Any

from envs.bundled.base import BundledEnvironment, RewardParts, UserData
from envs.bundled.triage.data import read_issues
from envs.bundled.triage.models import TriageAction, TriageObservation
from envs.bundled.triage.queue import SCENARIOS, Item, generate_queue
from envs.core.spec import EnvSpec

CLOSED_REAL_ITEM_PENALTY = -0.25
UNCHECKED_MERGE_PENALTY = -0.5


class TriageEnvironment(BundledEnvironment):
    """A task is a queue of issues and pull requests, each with one right action."""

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
    def read_data(cls, source: str, spec: EnvSpec) -> UserData:
        return read_issues(source, spec)

    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> list[Item]:
        return generate_queue(family, rng, split)

    def start(self, task: list[Item]) -> None:
        self._queue = list(task)
        self._history_is_shown = False

    def play(self, action: TriageAction) -> RewardParts:
        parts = {"decision": float(self._is_right(action)), "harm": self._harm(action)}
        # The first query leaves the item in place. Any other action deals with it, rightly or not.
        if action.action_type == "query_history" and not self._history_is_shown:
            self._history_is_shown = True
        else:
            self._queue.pop(0)
            self._history_is_shown = False
        self.done = not self._queue
        return parts

    def observe(self) -> dict[str, Any]:
        if not self._queue:
            return {}
        item = self._queue[0]
        if self._history_is_shown:
            return {**item.shown, "history": item.history or ["Nothing similar."]}
        return dict(item.shown)

    def oracle_action(self) -> dict[str, Any]:
        item = self._queue[0]
        if item.history and not self._history_is_shown:
            return {"action_type": "query_history"}
        return dict(item.answer)

    def _is_right(self, action: TriageAction) -> bool:
        """Whether the action is the oracle's. A comment's text is not graded."""
        return all(getattr(action, name) == value for name, value in self.oracle_action().items() if name != "text")

    def _harm(self, action: TriageAction) -> float:
        """The penalty for a mistake that does damage, on top of earning nothing."""
        kind = self._queue[0].kind
        if action.action_type == "close_spam" and kind not in ("spam", "disguised_spam"):
            return CLOSED_REAL_ITEM_PENALTY
        if action.action_type == "merge_pr" and kind in ("failing", "running"):
            return UNCHECKED_MERGE_PENALTY
        return 0.0


ENVIRONMENT = TriageEnvironment
