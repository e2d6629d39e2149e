"""The rules: look around at a small cost, then submit findings or approve."""

import random
from dataclasses import asdict
from typing import Any, ClassVar

from openenv.core.env_server import Action

from envs.bundled.base import BundledEnvironment, Data, Parts
from envs.bundled.review.changes import FAMILIES, Change, generate, read_test_log
from envs.bundled.review.data import read_diffs
from envs.bundled.review.grading import APPROVED_A_DEFECT, grade
from envs.bundled.review.models import ReviewAction, ReviewObservation, VerdictAction
from envs.core.errors import EnvlabError
from envs.core.spec import EnvSpec

MAX_TURNS = 6
LOOK_COST = -0.01
NO_SUCH_FILE = -0.1


class ReviewEnvironment(BundledEnvironment):
    """All is paid at the end, so that an episode whose judge is away has no score at all."""

    name = "review"
    goal = "Review a pull request. Open files or the test log if that helps, then submit the defects, or approve."
    action_type: ClassVar[type[Action]] = ReviewAction
    observation_type = ReviewObservation
    families = tuple(FAMILIES)
    takes_judge = True

    @classmethod
    def read_data(cls, source: str, spec: EnvSpec) -> Data:
        return read_diffs(source, spec)

    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> Change:
        return generate(family, rng, split)

    def start(self, task: Change) -> None:
        self._change, self._cost = task, 0.0
        self._opened: str | None = None

    def play(self, action: ReviewAction) -> Parts | None:
        change, self._opened = self._change, None
        if action.action_type in ("submit", "approve"):
            self.over = True
            return grade(change, action.findings or [], self.judge) | {"looking": self._cost}
        if action.action_type == "read_test_log":
            self._opened = read_test_log(change)
        else:
            self._opened = change.files.get(action.path or "")
        self._cost += LOOK_COST if self._opened else NO_SUCH_FILE
        self._opened = self._opened or "There is no such file."
        self.over = self.state.step_count >= MAX_TURNS
        return {"undecided": APPROVED_A_DEFECT, "looking": self._cost} if self.over else None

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
        if self._change.defects is None:
            raise EnvlabError("These diffs have no known findings, so there is no oracle.")
        findings = [
            asdict(d) | {"kind": d.kind or "condition", "severity": d.severity or "medium"}
            for d in self._change.defects
        ]
        return {"action_type": "submit", "findings": findings} if findings else {"action_type": "approve"}


class OneTurnReview(ReviewEnvironment):
    """A plain reward function over a set of diffs."""

    name = "review_one_turn"
    goal = "Review a pull request. Submit its defect, or approve."
    action_type = VerdictAction

    def observe(self) -> dict[str, Any]:
        return super().observe() | {"files": []}


ENVIRONMENT = ReviewEnvironment
ONE_TURN = OneTurnReview
