"""The settings that decide how an episode is played. `training.RunSpec` extends them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

Reduce = Literal["sum", "mean", "last"]
Dialect = Literal["websocket", "mcp", "http_session", "http_global"]
TaskRow = dict[str, Any] | int | str

# Marks the few settings that the Train form shows without unfolding.
BASIC: dict[str, Any] = {"basic": True}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class EnvSpec(Section):
    source: str = Field(
        default="triage", min_length=1, description="A bundled name, a URL, a Space, or a folder with a server."
    )
    tasks: list[TaskRow] = Field(
        default=[], description="Tasks to train on: ids, or objects of reset arguments. Empty: those found, else seeds."
    )
    eval_tasks: list[TaskRow] = Field(
        default=[], description="Held-out tasks. Empty: a stable quarter of ten or more tasks, else unseen seeds."
    )
    task_argument: str | None = Field(default=None, description="The reset argument that takes a task id.")
    max_turns: int = Field(default=20, ge=1, le=1000, description="Turns after which an episode is cut short.")
    dialect: Dialect | None = Field(default=None, description="The server's protocol, if the guess is wrong.")
    step_body: Literal["wrapped", "bare"] | None = Field(
        default=None, description="Whether an HTTP step sends the action under `action`, or bare."
    )
    action_schema: dict[str, Any] | None = Field(
        default=None, description="A JSON Schema of the action, in place of the server's."
    )
    example_action: dict[str, Any] | None = Field(
        default=None, description="One valid action, from which a schema is made if there is none."
    )
    capacity: int | None = Field(default=None, ge=1, le=256, description="Most sessions to open at once.")
    timeout: float = Field(default=30, gt=0, description="Seconds to wait for one reply.")
    patience: float = Field(default=60, ge=0, description="Seconds to wait for a server that is away or waking.")
    python: str | None = Field(default=None, description="The interpreter that runs a folder's server.")
    copies: int = Field(default=4, ge=1, le=32, description="Copies that a run starts of a folder with one slot.")

    @field_validator("tasks", "eval_tasks")
    @classmethod
    def _inline(cls, rows: list[TaskRow]) -> list[TaskRow]:
        if len(rows) == 1 and str(rows[0]).endswith((".csv", ".tsv", ".json", ".jsonl", ".parquet")):
            raise ValueError("give the tasks themselves, not the name of a file")
        return rows


class ActionSpec(Section):
    drop: list[str] = Field(default=[], description="Action fields that the policy never writes.")
    fix: dict[str, Any] = Field(default={}, description="Action fields with one set value.")
    choices: dict[str, list[Any] | str] = Field(
        default={},
        description="For an action field, its allowed values, or the observation field that lists them. "
        "An empty list turns a guess off.",
    )
    string_tokens: int = Field(default=32, ge=4, description="Tokens after which a free string is closed.")
    max_tokens: int = Field(default=128, ge=8, description="Tokens after which a whole action is closed.")


class RewardSpec(Section):
    reduce: Reduce = Field(default="sum", description="How the turns' rewards become the episode's score.")
    invalid_penalty: float = Field(
        default=0.1, ge=0, description="In training only, how far an invalid action is paid below the worst valid one."
    )


class PlaySpec(Section):
    env: EnvSpec = Field(default_factory=EnvSpec)
    actions: ActionSpec = Field(default_factory=ActionSpec)
    reward: RewardSpec = Field(default_factory=RewardSpec)
