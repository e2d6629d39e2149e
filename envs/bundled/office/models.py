"""The action and the observation of `office`. Their schemas, with any docstring or description, shape the prompt."""

from typing import ClassVar, Literal

from pydantic import Field

from envs.bundled.actions import TaggedAction
from envs.bundled.base import BundledObservation, RewardParts, reward_parts_field

MAX_CHARS = 20_000


class OfficeAction(TaggedAction):
    fields_of: ClassVar = {"run_python": ("code",), "submit_answer": ("answer",), "submit_file": ("path",)}

    action_type: Literal["run_python", "submit_answer", "submit_file"]
    code: str | None = Field(default=None, max_length=MAX_CHARS)
    answer: str | None = Field(default=None, max_length=MAX_CHARS)
    path: str | None = None


class OfficeObservation(BundledObservation):
    reward_parts: RewardParts = reward_parts_field("office")
    task: str = ""
    files: list[str] = Field(default_factory=list, description="What the episode's folder holds")
    output: str | None = Field(default=None, description="What the last action printed")
