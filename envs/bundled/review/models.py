"""The actions and the observation of `review`. Their schemas, with any docstring or description, shape the prompt."""

from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from envs.bundled.actions import TaggedAction
from envs.bundled.base import BundledObservation, RewardParts, reward_parts_field

Kind = Literal[
    "boundary", "condition", "arithmetic", "exception", "mutation", "leak", "injection", "none", "default"
]  # fmt: skip
Severity = Literal["low", "medium", "high"]
MAX_FINDINGS = 200


class Finding(BaseModel):
    model_config = ConfigDict(extra="forbid")

    file: str
    line: int = Field(ge=1, description="In the new file")
    kind: Kind
    severity: Severity
    explanation: str | None = Field(default=None, max_length=1000)


class ReviewAction(TaggedAction):
    fields_of: ClassVar = {"open_file": ("path",), "submit": ("findings",)}

    action_type: Literal["open_file", "read_test_log", "submit", "approve"]
    path: str | None = None
    findings: list[Finding] | None = Field(default=None, min_length=1, max_length=MAX_FINDINGS)


# The action of `review_one_turn`.
class VerdictAction(TaggedAction):
    fields_of: ClassVar = {"submit": ("findings",)}

    action_type: Literal["submit", "approve"]
    findings: list[Finding] | None = Field(default=None, min_length=1, max_length=MAX_FINDINGS)


class ReviewObservation(BundledObservation):
    reward_parts: RewardParts = reward_parts_field("review")
    title: str | None = None
    diff: str | None = Field(default=None, description="The change, with the new file's line numbers")
    changed_files: list[str] = Field(default_factory=list)
    changed_lines: list[int] = Field(default_factory=list)
    files: list[str] = Field(default_factory=list, description="What can be opened")
    opened: str | None = Field(default=None, description="The file or log that was just asked for")
