"""What envlab decided without being told. Check lists each decision, and a run stores the list."""

from typing import Literal

from pydantic import BaseModel


class Assumption(BaseModel, frozen=True):
    """One such decision, as in `assumptions` of the check's JSON."""

    kind: Literal["field", "choices", "tasks", "column", "limit", "reward"]
    subject: str  # the field, column or setting that it is about
    detail: str  # one sentence: what envlab does, and on what evidence
    undo: str  # one sentence that names the setting to change
