"""A leaderboard, as `envlab leaderboard --json` prints it."""

from typing import Literal

from pydantic import BaseModel

from training.store.report import Delta

Kind = Literal["trained", "sft", "evaluation", "before", "baseline"]
# `tied` cannot be told apart from the leader. A `yardstick`, a run's oracle or exploit, is shown and does not compete.
Standing = Literal["leader", "tied", "behind", "yardstick"]


class Row(BaseModel):
    """One policy's result on the board's tasks."""

    reference: str  # of its evaluation, as `compare` takes it
    run: str
    policy: str
    detail: str
    kind: Kind
    rank: int | None = None  # Equal means share one. A yardstick has none.
    standing: Standing = "yardstick"
    mean: float
    low: float
    high: float
    gap: Delta | None = None  # Its score minus the leader's. `p` allows for the whole board; the interval does not.
    success_rate: float | None
    tries: int
    unscored: int
    also: list[str] = []  # the references of equal evaluations, which have no row of their own
    cautions: list[str] = []


class LeftOut(BaseModel):
    """A run of this environment that is not on the board."""

    run: str
    name: str
    reason: str


class Leaderboard(BaseModel):
    environment: str
    sentence: str
    measured_like: str | None = None  # the run whose environment and scoring all rows share
    n: int = 0  # distinct tasks
    paired: bool = False
    success_threshold: float | None = None
    rows: list[Row] = []  # highest mean first
    left_out: list[LeftOut] = []
    cautions: list[str] = []
