"""The records in which a run and its steps are read. `Run` is what `envlab show --json` prints."""

from typing import Any, Literal, TypedDict

from pydantic import BaseModel

from envs.health.report import Health
from training.spec.run_spec import RunSpec
from training.store.display import cell_html
from training.store.report import Report

Status = Literal["queued", "running", "stopped", "failed", "done"]


class SequenceShare(BaseModel):
    """The share of a step's episodes that took one sequence of actions, and their mean score."""

    share: float
    reward: float


class Step(BaseModel):
    """The metrics of one optimiser step."""

    step: int
    reward: float | None = None  # the mean score of the task alone
    reward_std: float | None = None
    best_reward: float | None = None
    shaping: float = 0.0  # what training added to the reward, such as penalties
    valid_rate: float | None = None
    tied_share: float | None = None  # groups whose episodes all had the same reward, and so no advantage
    tied_reward: float | None = None
    cut_off_share: float = 0.0
    closed_share: float = 0.0  # turns in which a token budget closed a string or the action
    unparsed_share: float = 0.0
    complaint_share: float = 0.0  # turns that the environment accepted, but called invalid in its observation
    lost_share: float = 0.0
    finished_share: float | None = None
    unscored: int = 0
    targets: int = 0  # the states at which search found some actions to be better than others
    regret: float | None = None  # with search: 0 if each action was the best that it knows, and 1 if the worst
    entropy: float | None = None
    logprob_gap: float | None = None  # the largest difference between the sampler's and the learner's log-probability
    loss: float | None = None
    seconds: float = 0.0
    faults: dict[str, int] = {}  # completions that were not sent to the environment, counted by reason
    parts: dict[str, float] = {}
    shaping_parts: dict[str, float] = {}
    actions: dict[str, float] = {}
    sequences: dict[str, SequenceShare] = {}  # the most frequent ones
    exploit_shares: dict[str, float] = {}  # episodes that play like a found exploit, by its id
    overpaid_share: float = 0.0  # episodes that score above the solver's best, or the declared range
    paid_failure_share: float = 0.0  # episodes that are paid in full, and that the environment flags as no success


class Diagnosis(BaseModel):
    """A likely reason why a run does not learn, and what to change."""

    id: str
    title: str
    evidence: str
    fix: str


class Progress(BaseModel):
    """What a progress bar shows. `done` and `total` count steps in training, and episodes in other phases."""

    phase: str = "queued"
    done: int = 0
    total: int = 0
    note: str = ""
    seconds_left: float | None = None


class ProgressChanges(TypedDict, total=False):
    """The fields of `Progress`, as keyword arguments."""

    phase: str
    done: int
    total: int
    note: str
    seconds_left: float | None


class Ending(BaseModel):
    """How a run ended."""

    status: Status
    error: str | None = None


class Chosen(BaseModel):
    """A setting that `train.credit = "auto"` chose."""

    key: str
    value: Any
    reason: str


class Plan(BaseModel):
    chosen: list[Chosen]
    step_tokens: int = 0  # about how many distinct tokens a step has under varied play; 0 if that was not measured
    seconds: float | None = None  # how long the run is expected to take; known once the model has been tried


class Screening(BaseModel):
    """Which training tasks the starting policy always or never solved, as `train.leave_out` had it measured."""

    sentence: str
    tasks: int
    tries: int
    always_solved: int
    never_solved: int
    left_out: list[int]  # the groups of the phase `screen` whose tasks are not trained on


class GreedyReply(BaseModel):
    """A model's greedy reply to one prompt."""

    ids: list[int]
    log_probs: dict[int, float]  # of the chosen tokens, by position
    cut_off: bool
    closed_by_budget: bool


class GreedyReplies(BaseModel):
    """The replies of a run's "before" evaluation, for later runs to reuse."""

    model: str  # a hash of the model
    replies: dict[int, GreedyReply]  # by a hash of the prompt


class Run(BaseModel):
    id: str
    name: str = ""
    status: Status
    error: str | None = None
    pid: int | None = None
    created: float = 0.0
    policy: str | None = None
    job: str | None = None
    progress: Progress = Progress()
    spec: RunSpec | None = None  # None only if the run's folder is damaged
    health: Health | None = None
    plan: Plan | None = None
    screening: Screening | None = None
    report: Report | None = None
    steps: list[Step] = []
    diagnoses: list[Diagnosis] = []
    published: str | None = None  # the repository's URL, once the adapter is published

    def _repr_html_(self) -> str:
        return cell_html(self.report, self)


class Provenance(BaseModel):
    """What a run depends on besides its settings. It is stored with them in `spec.json`."""

    versions: dict[str, str] = {}
    model_revision: str | None = None
    file_digests: dict[str, str] = {}
