"""Scores a review by matching its findings with the known defects. A judge, if there is one, marks the explanations."""

from collections.abc import Sequence
from dataclasses import dataclass

from envs.bundled.base import RewardParts
from envs.bundled.review.changes import Change, Defect
from envs.bundled.review.judge import ask_judge
from envs.bundled.review.models import Finding
from envs.core.chat import Endpoint

WEIGHTS = {"location": 0.4, "kind": 0.4, "severity": 0.2}
FALSE_ALARM_PENALTY = -0.25
MAX_FALSE_ALARMS = 4  # that are penalised
RIGHT_APPROVAL_REWARD = 1.0
WRONG_APPROVAL_PENALTY = -0.5
JUDGED_SHARE = 0.3  # of a finding's credit, where there is a judge


@dataclass(frozen=True)
class Match:
    """A finding, a defect, and what the first earns as a report of the second."""

    finding: Finding
    defect: Defect
    credit: RewardParts

    @property
    def total(self) -> float:
        return sum(self.credit.values())


def grade(change: Change, findings: Sequence[Finding], judge: Endpoint | None) -> RewardParts:
    """The reward of a review, which sums to 1 if it is perfect. A review without findings is an approval."""
    if change.defects is None:
        assert judge, "Diffs without known defects are only read if there is a judge."
        return {"judge": ask_judge(judge, change, findings, defect=None)}

    parts = dict.fromkeys([*WEIGHTS, "false_alarms", "approval"], 0.0)
    if not findings:
        parts["approval"] = WRONG_APPROVAL_PENALTY if change.defects else RIGHT_APPROVAL_REWARD
        return parts

    matches = _best_matches(change, findings)
    # The credit is shared among all the findings, so that guessing more earns less.
    share = 1 / max(len(findings), len(change.defects))
    for match in matches:
        for name, credit in match.credit.items():
            parts[name] += share * credit
    false_alarms = len(findings) - len(matches)
    if false_alarms:
        parts["false_alarms"] = FALSE_ALARM_PENALTY * min(false_alarms, MAX_FALSE_ALARMS)

    if judge:
        for name in WEIGHTS:
            parts[name] *= 1 - JUDGED_SHARE
        # Only the explanation of a finding on the right line is worth a request.
        located = [match for match in matches if match.finding.line == match.defect.line]
        explained = [match for match in located if match.finding.explanation]
        marks = [ask_judge(judge, change, [match.finding], match.defect) for match in explained]
        parts["judge"] = JUDGED_SHARE * share * sum(marks)
    return parts


def _best_matches(change: Change, findings: Sequence[Finding]) -> list[Match]:
    """Pairs findings with defects, best pair first, using each at most once. A finding outside the diff gets none."""
    in_diff = [finding for finding in findings if finding.line in change.lines.get(_path(finding), ())]
    candidates = [
        Match(finding, defect, _credit(finding, defect)) for finding in in_diff for defect in change.defects or ()
    ]
    matches: list[Match] = []
    for candidate in sorted(candidates, key=lambda match: match.total, reverse=True):
        # `is`, because a review may hold the same finding twice.
        is_taken = any(match.finding is candidate.finding or match.defect == candidate.defect for match in matches)
        if candidate.total > 0 and not is_taken:
            matches.append(candidate)
    return matches


def _credit(finding: Finding, defect: Defect) -> RewardParts:
    """What a finding earns for each thing that it has right about a defect. The severity counts only with the kind.

    Where the user's data gives no kind or no severity, that weight goes with the location.
    """
    in_right_file = _path(finding) == defect.file
    has_location = in_right_file and finding.line == defect.line
    has_kind = has_location
    if defect.kind:
        has_kind = in_right_file and finding.kind == defect.kind
    has_severity = has_location
    if defect.severity:
        has_severity = has_kind and finding.severity == defect.severity
    is_right = {"location": has_location, "kind": has_kind, "severity": has_severity}
    return {name: weight if is_right[name] else 0.0 for name, weight in WEIGHTS.items()}


def _path(finding: Finding) -> str:
    return finding.file.removeprefix("./")
