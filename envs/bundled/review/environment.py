"""The rules of `review`: open files or the test log at a small cost, then submit findings or approve."""

import random
from dataclasses import asdict
from typing import Any, ClassVar

from openenv.core.env_server import Action

from envs.bundled.base import BundledEnvironment, RewardParts, UserData
from envs.bundled.review.changes import FAMILIES, Change, Defect, generate_change
from envs.bundled.review.data import read_diffs
from envs.bundled.review.grading import WRONG_APPROVAL_PENALTY, grade
from envs.bundled.review.models import ReviewAction, ReviewObservation, VerdictAction
from envs.core.errors import EnvlabError
from envs.core.spec import EnvSpec

MAX_TURNS = 6
LOOK_COST = -0.01
MISSING_FILE_COST = -0.1
UNDECIDED_PENALTY = WRONG_APPROVAL_PENALTY


class ReviewEnvironment(BundledEnvironment):
    """A task is one pull request.

    The whole reward comes with the last turn, the cost of looking included. If the judge fails there, the episode
    therefore has no score at all, and not a misleading part of one.
    """

    name = "review"
    goal = "Review a pull request. Open files or the test log if that helps, then submit the defects, or approve."
    action_type: ClassVar[type[Action]] = ReviewAction
    observation_type = ReviewObservation
    families = tuple(FAMILIES)
    takes_judge = True

    @classmethod
    def read_data(cls, source: str, spec: EnvSpec) -> UserData:
        return read_diffs(source, spec)

    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> Change:
        return generate_change(family, rng, split)

    def start(self, task: Change) -> None:
        self._change = task
        self._looking_cost = 0.0
        self._opened: str | None = None

    def play(self, action: ReviewAction) -> RewardParts | None:
        if action.action_type in ("submit", "approve"):
            self._opened = None
            self.done = True
            parts = grade(self._change, action.findings or [], self.judge)
            return parts | {"looking": self._looking_cost}

        self._look(action)
        if self.state.step_count >= MAX_TURNS:
            self.done = True
            return {"undecided": UNDECIDED_PENALTY, "looking": self._looking_cost}
        return None

    def observe(self) -> dict[str, Any]:
        change = self._change
        return {
            "title": change.title,
            "diff": change.diff,
            "changed_files": list(change.lines),
            "changed_lines": sorted({line for lines in change.lines.values() for line in lines}),
            "files": list(change.files),
            "opened": self._opened,
        }

    def oracle_action(self) -> dict[str, Any]:
        defects = self._change.defects
        if defects is None:
            raise EnvlabError("These diffs have no known findings, so there is no oracle.")
        if not defects:
            return {"action_type": "approve"}
        return {"action_type": "submit", "findings": [_as_finding(defect) for defect in defects]}

    def _look(self, action: ReviewAction) -> None:
        """Opens the test log or a file, and adds to the cost of looking."""
        if action.action_type == "read_test_log":
            self._opened = self._change.test_log()
            self._looking_cost += LOOK_COST
        elif action.path in self._change.files:
            self._opened = self._change.files[action.path]
            self._looking_cost += LOOK_COST
        else:
            self._opened = "There is no such file."
            self._looking_cost += MISSING_FILE_COST


class OneTurnReview(ReviewEnvironment):
    """The same tasks with no looking around, which makes it a plain reward function over a set of diffs."""

    name = "review_one_turn"
    goal = "Review a pull request. Submit its defect, or approve."
    action_type = VerdictAction

    def observe(self) -> dict[str, Any]:
        return super().observe() | {"files": []}


def _as_finding(defect: Defect) -> dict[str, Any]:
    """A finding needs a kind and a severity. Where the defect has none, any will do, since it is not graded."""
    return asdict(defect) | {"kind": defect.kind or "condition", "severity": defect.severity or "medium"}


ENVIRONMENT = ReviewEnvironment
ONE_TURN = OneTurnReview
