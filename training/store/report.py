"""The record of a comparison. `eval_report.json` is this, as JSON."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel

from envs.core.records import Episode, mean_score, valid_rate
from envs.core.scoring import is_success
from training.store.display import cell_html

Verdict = Literal["improved", "no_detectable_change", "worse"]


class Delta(BaseModel):
    """A change in mean score, with its confidence interval and its p-value."""

    mean: float
    low: float
    high: float
    p: float


class Summary(BaseModel):
    """How one policy did in one evaluation."""

    policy: str
    mean: float | None
    success_rate: float | None
    valid_rate: float | None
    turns: float | None
    episodes: int
    unscored: int
    finished_share: float | None = None  # of all episodes, those that the environment ended
    unscored_share: float | None = None

    @classmethod
    def of(cls, policy: str, episodes: list[Episode], threshold: float | None) -> Self:
        """Summarises the episodes. `threshold` is the score from which one is a success, if there is such a score."""
        scored = [episode for episode in episodes if episode.score is not None]
        successes = [] if threshold is None else [is_success(episode, threshold) for episode in scored]
        return cls(
            policy=policy,
            mean=mean_score(scored),
            success_rate=_mean(successes),
            valid_rate=valid_rate(scored),
            turns=_mean([len(episode.turns) for episode in scored]),
            episodes=len(episodes),
            unscored=len(episodes) - len(scored),
            finished_share=_mean([episode.end_reason == "done" for episode in episodes]),
            unscored_share=_mean([episode.score is None for episode in episodes]),
        )


def _mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None


class Baseline(Summary):
    """How a policy without a model did, such as the random one."""

    description: str = ""


class Family(BaseModel):
    """The results on one family of tasks."""

    family: str
    before: Summary | None
    after: Summary


class TaskResult(BaseModel):
    """The scores on one held-out task."""

    task: str
    family: str
    before: float | None
    after: float | None
    before_group: int | None  # where the two episodes are in their evaluations
    after_group: int
    before_try: int = 0  # and which tries of those groups they are
    after_try: int = 0
    tolerance: float = 1e-9  # scores that differ by no more than this tie

    @property
    def change(self) -> float:
        """The gain in score. It is 0 for a tie, and where either episode has no score."""
        if self.before is None or self.after is None:
            return 0.0
        change = self.after - self.before
        return change if abs(change) > self.tolerance else 0.0


class Stage(BaseModel):
    """What one stage of training added to the one before it."""

    name: str
    after: Summary
    delta: Delta | None
    verdict: Verdict | None


class PassAt(BaseModel):
    """The chance that at least one of `k` tries solves a task, with its confidence interval."""

    k: int
    mean: float
    low: float
    high: float
    n: int  # the distinct tasks that had at least `k` scored tries


class Difficulty(BaseModel):
    """How one held-out task went, over its scored tries."""

    task: str
    family: str
    group: int  # of its first try
    tries: int
    solved: int
    difficulty: float  # the share of tries that failed


class Tries(BaseModel):
    """What several tries at each task show."""

    count: int
    withheld: str | None = None  # why there are no figures
    notes: list[str] = []
    before: list[PassAt] = []
    after: list[PassAt] = []
    random: list[PassAt] = []
    tasks: list[Difficulty] = []  # for the policy of `after`, the hardest first

    @property
    def always_solved(self) -> int:
        return sum(task.solved == task.tries for task in self.tasks)

    @property
    def never_solved(self) -> int:
        return sum(task.solved == 0 for task in self.tasks)


class Report(BaseModel):
    """Compares two evaluations. For one evaluation alone, `before`, `delta` and `verdict` are None."""

    sentence: str
    verdict: Verdict | None = None
    withheld: str | None = None  # why two evaluations have no verdict
    n: int  # the distinct tasks that the result rests on
    distinct: int
    paired: bool = False
    before: Summary | None = None
    after: Summary
    sampled: Summary | None = None  # the trained model when it samples, if that is clearly above its greedy play
    delta: Delta | None = None
    success_threshold: float | None
    wins: int = 0
    ties: int = 0
    losses: int = 0
    seen_in_training: int = 0
    beats_blind: bool | None = None  # whether `after` beats the best policy that ignores the observation
    beats_exploit: bool | None = None  # whether it beats the best exploit, if the search found one
    cautions: list[str] = []
    stages: list[Stage] = []  # SFT and GRPO, where the run had both
    baselines: list[Baseline] = []
    families: list[Family] = []
    tasks: list[TaskResult] = []
    tries: Tries | None = None  # None with one try a task
    held_out: dict[int, float | None] = {}
    seconds: dict[str, float] = {}
    cost: float | None = None
    differences: dict[str, list[object]] = {}  # the settings in which the two runs differ

    def _repr_html_(self) -> str:
        return cell_html(self)
