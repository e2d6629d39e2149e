"""A run as its readers see it."""

from typing import Literal

from pydantic import BaseModel

from envs.core.noise import Noise
from envs.health.report import Health
from envs.schema.guess import Guess
from training.spec.run_spec import RunSpec
from training.store.report import Report

Status = Literal["queued", "running", "stopped", "failed", "done"]


class Step(BaseModel):
    """`reward` is the task's alone. `shaping` is what training added to it, such as penalties."""

    step: int
    reward: float | None = None
    reward_std: float | None = None
    best_reward: float | None = None
    shaping: float = 0.0
    valid_rate: float | None = None
    tied_share: float | None = None
    tied_reward: float | None = None
    cut_off_share: float = 0.0
    closed_share: float = 0.0  # turns in which a budget of tokens closed a string or the action
    unparsed_share: float = 0.0
    complaint_share: float = 0.0  # turns that the environment took, but complained of in its observation
    lost_share: float = 0.0
    finished_share: float | None = None
    unscored: int = 0
    entropy: float | None = None
    logprob_gap: float | None = None
    loss: float | None = None
    seconds: float = 0.0
    faults: dict[str, int] = {}  # replies that were not sent, by why
    parts: dict[str, float] = {}
    shaping_parts: dict[str, float] = {}
    actions: dict[str, float] = {}


class Diagnosis(BaseModel):
    id: str
    title: str
    evidence: str
    fix: str


class Progress(BaseModel):
    phase: str = "queued"
    done: int = 0
    total: int = 0
    note: str = ""
    seconds_left: float | None = None


class Ending(BaseModel):
    status: Status
    error: str | None = None


class State(BaseModel):
    """What a run stores of itself. Each field is one row of `run.db`, so writers do not overwrite each other."""

    name: str = ""
    created: float = 0.0
    policy: str | None = None  # set if the run only evaluates
    example: bool = False
    by_visitor: bool = False
    status: Status = "queued"
    error: str | None = None
    pid: int | None = None
    process_started: float | None = None
    queued_at: float = 0.0
    stop_requested: bool = False
    progress: Progress = Progress()
    finished: list[str] = []
    seconds: dict[str, float] = {}
    seeded: bool = True
    noise: Noise = Noise()
    guesses: dict[str, Guess] | None = None  # the choices that action fields were limited to
    tasks_digest: str | None = None
    cautions: list[str] = []  # for every report that this run is a side of
    horizon: int | None = None
    blind: str = ""
    goal: str = ""
    ending: Ending | None = None  # how the train phase ended early, where another process ran it
    job: str | None = None  # the Hugging Face Job that is running it
    job_repository: str | None = None
    attempt: int = 0  # counts its jobs
    valid_without_grammar: float | None = None
    held_out: dict[int, float | None] = {}  # mean scores by step; 0 is before training
    revision: int = 0  # counts changes to the steps and evaluations, so that viewers redraw only then

    @property
    def is_live(self) -> bool:
        return self.status in ("queued", "running")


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
    report: Report | None = None
    steps: list[Step] = []
    diagnoses: list[Diagnosis] = []


class Provenance(BaseModel):
    versions: dict[str, str] = {}
    model_revision: str | None = None
    file_digests: dict[str, str] = {}
