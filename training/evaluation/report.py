"""The record of a comparison. `eval_report.json` is this, as JSON."""

from typing import Literal

from pydantic import BaseModel

from envs.records import Episode, mean_score, reduce_rewards, valid_rate
from training.evaluation.statistics import Delta

Verdict = Literal["improved", "no_detectable_change", "worse"]


class Summary(BaseModel):
    policy: str
    mean: float | None
    success_rate: float | None
    valid_rate: float | None
    turns: float | None
    episodes: int
    unscored: int

    @classmethod
    def of(cls, policy: str, episodes: list[Episode], threshold: float) -> "Summary":
        scored = [episode for episode in episodes if episode.score is not None]
        return cls(
            policy=policy,
            mean=mean_score(scored),
            success_rate=reduce_rewards([(e.score or 0) >= threshold - 1e-9 for e in scored], "mean"),
            valid_rate=valid_rate(scored),
            turns=reduce_rewards([len(episode.turns) for episode in scored], "mean"),
            episodes=len(episodes),
            unscored=len(episodes) - len(scored),
        )


class Baseline(Summary):
    description: str = ""


class Family(BaseModel):
    family: str
    before: Summary | None
    after: Summary


class TaskResult(BaseModel):
    task: str
    family: str
    before: float | None
    after: float | None
    before_group: int | None  # where the two episodes are in their evaluations
    after_group: int

    @property
    def change(self) -> float:
        return 0.0 if self.before is None or self.after is None else self.after - self.before


class Stage(BaseModel):
    """What one stage of training added to the one before it."""

    name: str
    after: Summary
    delta: Delta | None
    verdict: Verdict | None


class Report(BaseModel):
    """An evaluation alone has only `after`: its `before`, `delta` and `verdict` are null."""

    sentence: str
    verdict: Verdict | None = None
    n: int
    distinct: int
    paired: bool = False
    before: Summary | None = None
    after: Summary
    delta: Delta | None = None
    success_threshold: float
    wins: int = 0
    ties: int = 0
    losses: int = 0
    seen_in_training: int = 0
    beats_blind: bool | None = None
    cautions: list[str] = []
    stages: list[Stage] = []  # SFT and GRPO, where the run had both
    baselines: list[Baseline] = []
    families: list[Family] = []
    tasks: list[TaskResult] = []
    held_out: dict[int, float | None] = {}
    seconds: dict[str, float] = {}
    cost: float | None = None
    differences: dict[str, list[object]] = {}
