"""The records of a study. `Study` is what `envlab study --json` prints.

An **arm** is one combination of settings, which is trained once for each seed.
"""

from typing import Any, Literal

from pydantic import BaseModel

from training.spec.run_spec import RunSpec
from training.store.report import Verdict
from training.store.state import live_process

StudyStatus = Literal["running", "stopping", "stopped", "interrupted", "incomplete", "done"]
SlotStatus = Literal["waiting", "queued", "running", "stopped", "failed", "deleted", "done"]
# A study trains, and then evaluates its best arm on fresh tasks, as it was before training and after.
Role = Literal["train", "fresh_before", "fresh_after"]

# What is stored.


class ArmDesign(BaseModel):
    name: str  # a letter
    settings: dict[str, Any]  # the varied ones
    spec: RunSpec
    file_digests: dict[str, str]


class Design(BaseModel):
    """What a study was asked to do. It never changes."""

    seeds: list[int]
    arms: list[ArmDesign]

    def arm(self, name: str) -> ArmDesign:
        return next(arm for arm in self.arms if arm.name == name)


class Slot(BaseModel):
    """A run that the study needs, whether or not it exists yet."""

    role: Role = "train"
    arm: str
    seed: int
    source: str | None = None  # for an evaluation, the training run that it evaluates
    run: str | None = None  # recorded before the run is created, so that a crash between the two starts no second one
    outcome: Literal["done", "left_out"] | None = None  # set once the study has moved on from it
    error: str | None = None  # why no run could be started


class StudyState(BaseModel):
    """How far a study is."""

    title: str
    created: float
    slots: list[Slot]
    pid: int | None = None  # of the conductor, the process that starts the runs
    process_started: float | None = None
    is_stopped: bool = False
    ended_with: list[str] | None = None  # the runs that were done when the conductor found nothing left to do
    error: str | None = None

    @property
    def is_live(self) -> bool:
        return live_process(self.pid, self.process_started) is not None


# What the runs show.


class Estimate(BaseModel):
    """A difference in mean score, with its interval."""

    mean: float
    low: float
    high: float
    verdict: Verdict


class Curve(BaseModel):
    """A metric by step: its mean over seeds, and its lowest and highest seed."""

    steps: list[int] = []
    mean: list[float] = []
    low: list[float] = []
    high: list[float] = []


class ArmResult(BaseModel):
    """`mean`, `low` and `high` are the gain and its 95% interval. They are None until a run is done."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Verdict | None = None
    withheld: str | None = None  # why the arm has finished runs, but no gain
    before: float | None = None
    after: float | None = None
    n: int = 0  # distinct held-out tasks
    gains: dict[str, float] = {}  # by the id of each run that the result rests on
    rank: int | None = None  # by `after`, from 1; equal scores share one
    ties: list[str] = []  # the arms that it cannot be told apart from
    reward_curve: Curve = Curve()
    held_out_curve: Curve = Curve()


class Difference(Estimate):
    """How far one arm's final score is above another's. The intervals of all pairs hold together at 95%."""

    higher: str
    lower: str


class Confirmation(Estimate):
    """The best arm's gain on tasks that had no part in picking it."""

    n: int
    runs: list[str]


class Findings(BaseModel):
    """All that follows from the finished runs alone."""

    runs: list[str] = []  # the finished runs that these were worked out from
    arms: dict[str, ArmResult] = {}
    unranked: str | None = None  # why the arms cannot be ranked
    best: str | None = None  # set if two or more arms are ranked
    differences: list[Difference] = []
    fresh_tasks: int | None = None  # how many were found, once they have been looked for
    confirmation: Confirmation | None = None
    cautions: list[str] = []


# What is shown.


class StudyRun(BaseModel):
    role: Role
    arm: str
    seed: int
    source: str | None = None
    id: str | None  # None unless the run exists
    status: SlotStatus
    error: str | None = None


class Arm(ArmResult):
    name: str
    settings: dict[str, Any]
    runs: list[str]  # the ids of those that exist, in the order of their seeds
    seeds: list[StudyRun]


class Study(BaseModel):
    id: str
    label: str
    status: StudyStatus
    sentence: str
    verdict: Verdict | None  # of the only arm over two or more seeds, or of the best arm on fresh tasks
    progress: str
    cautions: list[str]
    arms: list[Arm]
    unranked: str | None
    best: str | None
    is_optimistic: bool  # whether `best` was picked on the only tasks that measure it
    differences: list[Difference]
    confirmation: Confirmation | None

    @property
    def is_live(self) -> bool:
        return self.status in ("running", "stopping")

    @property
    def can_resume(self) -> bool:
        return self.status in ("stopped", "interrupted", "incomplete")
