"""What a run records about itself, in the table `state`."""

import json
from sqlite3 import Connection
from typing import Any, TypedDict

import psutil
from pydantic import BaseModel
from pydantic_core import to_json

from envs.core.noise import Noise
from envs.health.report import Health
from envs.schema.guess import Guess
from training.store.records import Plan, Progress, Screening, Status

# A process's start time is derived from the boot time, which moves when the clock is adjusted.
START_TIME_TOLERANCE_SECONDS = 2


class State(BaseModel):
    """Each field is stored as a row of its own, so writers of different fields do not overwrite each other."""

    # Set when the run is created.
    name: str = ""
    created: float = 0.0
    policy: str | None = None  # set if the run only evaluates
    example: bool = False
    by_visitor: bool = False

    # The worker, and how far it is.
    status: Status = "queued"
    error: str | None = None
    pid: int | None = None
    process_started: float | None = None
    queued_at: float = 0.0
    stop_requested: bool = False  # not a row: whether the run's folder holds the stop file
    progress: Progress = Progress()
    finished: list[str] = []  # the phases that a resume skips
    seconds: dict[str, float] = {}  # by phase
    revision: int = 0  # counts changes to the steps and evaluations, so that the dashboard redraws only then

    # What the check phase found out about the environment.
    goal: str = ""
    reward_meanings: dict[str, str] = {}  # what each part of the reward pays for
    seeded: bool = True
    noise: Noise = Noise()
    guesses: dict[str, Guess] | None = None  # the choices that action fields were limited to
    tasks_digest: str | None = None
    horizon: int | None = None  # the turns of the longest episode
    plan: Plan | None = None  # set if auto chose the credit

    # Results.
    screening: Screening | None = None  # set once `train.leave_out` has been measured
    final_step: int | None = None  # set if training ended before `train.steps`, with nothing left to learn
    blind: str = ""  # the best policy that ignores the observation, in words
    held_out: dict[int, float | None] = {}  # mean scores by step; 0 is before training
    cautions: list[str] = []  # for every comparison that this run is in
    valid_without_grammar: float | None = None
    published: str | None = None
    deployed: str | None = None  # the URL of the last Space that was deployed with this run
    shown_field: str | None = None  # as `Environment.shown_field`

    # The Hugging Face Job, if the run trains in one.
    job: str | None = None
    job_repository: str | None = None
    attempt: int = 0  # how many jobs it has started

    @property
    def is_live(self) -> bool:
        return self.status in ("queued", "running")

    def process(self) -> psutil.Process | None:
        """The run's worker, if it is alive."""
        return live_process(self.pid, self.process_started)


def live_process(pid: int | None, started: float | None) -> psutil.Process | None:
    """The process, if it is alive. The start time tells it from a later process with the same id."""
    if pid is None or started is None:
        return None
    try:
        process = psutil.Process(pid)
        is_same = abs(process.create_time() - started) < START_TIME_TOLERANCE_SECONDS
        return process if is_same and process.status() != psutil.STATUS_ZOMBIE else None
    except psutil.Error:
        return None


class StateChanges(TypedDict, total=False):
    """The rows that may be written, as keyword arguments."""

    name: str
    created: float
    policy: str | None
    example: bool
    by_visitor: bool

    status: Status
    error: str | None
    pid: int | None
    process_started: float | None
    queued_at: float
    progress: Progress
    finished: list[str]
    seconds: dict[str, float]

    goal: str
    reward_meanings: dict[str, str]
    seeded: bool
    noise: Noise
    guesses: dict[str, Guess] | None
    tasks_digest: str | None
    horizon: int | None
    plan: Plan | None

    screening: Screening | None
    final_step: int | None
    blind: str
    held_out: dict[int, float | None]
    cautions: list[str]
    valid_without_grammar: float | None
    published: str | None
    deployed: str | None
    shown_field: str | None

    job: str | None
    job_repository: str | None
    attempt: int

    # These are large, so they are read on demand and are not in `State`.
    health: Health
    action_schema: dict[str, Any]


def read_state(connection: Connection, schema: str = "main") -> State:
    # envlab 0.1 kept `stop_requested` as a row, and left it true in a stopped run.
    query = f"SELECT key, value FROM {schema}.state WHERE key NOT IN ('health', 'action_schema', 'stop_requested')"
    return State.model_validate({key: json.loads(value) for key, value in connection.execute(query)})


def read_row(connection: Connection, key: str) -> Any:
    """The value of one row, or None if it was never written."""
    row = connection.execute("SELECT value FROM state WHERE key = ?", [key]).fetchone()
    return json.loads(row[0]) if row else None


def write_rows(connection: Connection, changes: StateChanges) -> None:
    rows = [(key, to_json(value).decode()) for key, value in changes.items()]
    connection.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", rows)


def count_revision(connection: Connection) -> None:
    connection.execute("INSERT INTO state VALUES ('revision', 1) ON CONFLICT (key) DO UPDATE SET value = value + 1")
