"""The action and the observation of `triage`. Their schemas, with any docstring or description, shape the prompt."""

from typing import ClassVar, Literal

from pydantic import Field

from envs.bundled.actions import TaggedAction
from envs.bundled.base import BundledObservation, RewardParts, reward_parts_field

ActionType = Literal[
    "label", "close_spam", "request_info", "link_duplicate", "assign", "comment", "merge_pr", "query_history", "wait"
]  # fmt: skip
Label = Literal["bug", "feature", "question"]
Team = Literal["core", "data", "web", "infra"]


class TriageAction(TaggedAction):
    fields_of: ClassVar = {
        "label": ("label",),
        "link_duplicate": ("duplicate_of",),
        "assign": ("team",),
        "comment": ("text",),
    }

    action_type: ActionType
    label: Label | None = None
    duplicate_of: int | None = Field(default=None, ge=100, le=999)
    team: Team | None = None
    text: str | None = Field(default=None, min_length=1, max_length=200)


class TriageObservation(BundledObservation):
    reward_parts: RewardParts = reward_parts_field("triage")
    issue: str | None = Field(default=None, description="The issue at the head of the queue")
    pull_request: str | None = Field(default=None, description="The pull request at the head of the queue")
    checks: str | None = Field(default=None, description="The state of the pull request's checks")
    rules: str | None = Field(default=None, description="What else applies in this scenario")
    history: list[str] | None = Field(default=None, description="Earlier issues, once the history is queried")
