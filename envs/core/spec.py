"""The settings that decide how an episode is played. `training.RunSpec` extends them."""

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

Reduce = Literal["sum", "mean", "last"]
Dialect = Literal["websocket", "mcp", "http_session", "http_global"]
TaskRow = dict[str, Any] | int | str  # reset arguments, or a task's id

# In the order of preference, where a dataset has several.
TABLE_ENDINGS = (".parquet", ".jsonl", ".ndjson", ".csv", ".tsv", ".json")
HUB_DATASET = re.compile(r"(hf://datasets/)?\w[\w.-]*/[\w.-]+(/[\w./-]*)?")
GYMNASIUM = "gymnasium:"  # before the id of a registered environment


def names_a_table(text: str) -> bool:
    """Whether text given for tasks is a file or a dataset, and not a list of ids."""
    if "\n" in text:
        return False
    is_path = text.startswith(("/", "./", "../", "~/")) or text.lower().endswith((*TABLE_ENDINGS, ".txt", ".xlsx"))
    return is_path or bool(HUB_DATASET.fullmatch(text))


class Section(BaseModel):
    """A group of settings. It is immutable, and refuses unknown keys. Descriptions show in the form and the docs."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class EnvSpec(Section):
    """`env.*`: which environment, which tasks, and how to connect."""

    source: str = Field(
        default="triage",
        min_length=1,
        description="A bundled name, a URL, a Space, a folder with a server, a table, file.py:Class or gymnasium:ID.",
    )
    arguments: dict[str, Any] = Field(
        default={}, description="Keyword arguments for the constructor of a class, or for `gymnasium.make`."
    )
    action_names: list[str] = Field(
        default=[], description="Names for the actions of a Gymnasium environment, in the order of their numbers."
    )
    render: str | None = Field(
        default=None, description="Your own function that puts an observation in words, as file.py:name."
    )
    solver: str | None = Field(
        default=None, description="Your own function from an observation to the best action. It is then the oracle."
    )
    data: str | None = Field(
        default=None, description="A file or a Hub dataset that replaces a bundled environment's generated tasks."
    )
    tasks: list[TaskRow] | str = Field(
        default=[],
        description="Tasks to train on: ids, objects of reset arguments, or a file or Hub dataset with one a row. "
        "Empty: those found, else seeds.",
    )
    eval_tasks: list[TaskRow] | str = Field(
        default=[], description="Held-out tasks. Empty: a stable quarter of ten or more tasks, else unseen seeds."
    )
    columns: dict[str, str] = Field(
        default={}, description="For a column that is wanted of a table, its name in the file."
    )
    rows: int | None = Field(default=None, ge=2, description="The most rows to use of a table.")
    text_columns: list[str] = Field(
        default=[], description="Columns of tasks that stay text, even if they read as numbers, flags or JSON."
    )
    encoding: str | None = Field(default=None, description="The encoding of a table, such as cp1251. Unset: detected.")
    unlabelled: Literal["skip", "refuse"] = Field(
        default="skip", description="What to do with a row that has no label or answer. Skipped rows are counted."
    )
    judge: str | None = Field(
        default=None, description="An OpenAI-compatible endpoint, for a bundled environment that can use a judge."
    )
    task_argument: str | None = Field(default=None, description="The reset argument that takes a task id.")
    max_turns: int = Field(default=20, ge=1, le=1000, description="Turns after which an episode is cut short.")
    noisy_fields: list[str] | None = Field(
        default=None, description="Observation fields to ignore when telling tasks apart. Unset: measured."
    )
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
    python: str | None = Field(default=None, description="The interpreter that runs your Python or a folder's server.")
    copies: int = Field(default=4, ge=1, le=32, description="Copies that a run starts of a folder with one slot.")

    @field_validator("action_names")
    @classmethod
    def _require_distinct_names(cls, names: list[str]) -> list[str]:
        if len(set(names)) < len(names):
            raise ValueError("each action needs a name of its own")
        return names


class ActionSpec(Section):
    """`actions.*`: which actions a policy may take, and how a model writes them."""

    format: Literal["json", "tools", "text"] = Field(
        default="json", description="How a model writes an action: JSON, its template's tool calls, or patterns."
    )
    grammar: bool = Field(default=True, description="Let a model write only valid JSON or tool calls.")
    tools: Literal["each", "one"] = Field(default="each", description="A tool for each action type, or one for all.")
    patterns: dict[str, dict[str, Any]] = Field(
        default={},
        description='For the text format, patterns and the fields that each sets: {"ANSWER: {text}": {"type": "end"}}.',
    )
    drop: list[str] = Field(default=[], description="Action fields that the policy never writes.")
    fix: dict[str, Any] = Field(default={}, description="Action fields with one set value.")
    choices: dict[str, list[Any] | str] = Field(
        default={},
        description="For an action field, its allowed values, or the observation field that lists them. "
        "An empty list turns a guess off.",
    )
    max_items: int | None = Field(
        default=None,
        ge=1,
        le=1000,
        description="The most items that the policy writes in a list. Unset: what the schema states, else 8.",
    )
    string_tokens: int | None = Field(
        default=None, ge=4, description="Tokens after which a free string is closed. Unset: 32 to 512, by the field."
    )
    max_tokens: int | None = Field(
        default=None,
        ge=8,
        description="Tokens a turn, after which an action is closed or cut. Unset: 128 to 1024, by the action.",
    )
    think_tokens: int = Field(
        default=0, ge=0, description="Tokens that a model may write freely before each action. They are trained too."
    )


class RewardSpec(Section):
    """`reward.*`: how rewards become a score, and what training adds to it."""

    reduce: Reduce = Field(default="sum", description="How the turns' rewards become the episode's score.")
    cut_short: Literal["capped", "earned"] = Field(
        default="capped",
        description="An episode cut at `env.max_turns` scores at most the worst finished one, or what it earned.",
    )
    weights: dict[str, float] = Field(default={}, description="Weights of reward parts and functions, by name; else 1.")
    functions: list[str] = Field(
        default=[], description="Your own task rewards, as file.py:name, with the signature of TRL's reward functions."
    )
    shaping: list[str] = Field(default=[], description="Such functions that count in training only.")
    completions: Literal["auto", "text", "messages"] = Field(
        default="auto", description="The form in which such functions get prompts and completions."
    )
    format_bonus: float = Field(default=0.0, ge=0, description="In training only, the bonus if every action is valid.")
    invalid_penalty: float = Field(
        default=0.1, ge=0, description="In training only, how far an invalid action is paid below the worst valid one."
    )


class CheckSpec(Section):
    """`check.*`: the search for exploits, and the findings that the builder has accepted."""

    search: Literal["quick", "deep", "off"] = Field(
        default="quick",
        description="How long to search for reward exploits: at most 30 seconds (10 in a run), or 10 minutes. "
        "Off still replays the saved ones.",
    )
    accept: list[str] = Field(
        default=[], description="Findings that are as you intend: the id or the kind of an exploit, or a check's id."
    )
    exploits: str | None = Field(
        default=None, description="The file in which found exploits are saved. Unset: one under ENVLAB_HOME."
    )
    red_team: str | None = Field(
        default=None, description="An OpenAI-compatible endpoint, whose model is asked to cheat as well."
    )


class PlaySpec(Section):
    """All that `envs` needs of a run's settings."""

    env: EnvSpec = Field(default_factory=EnvSpec)
    actions: ActionSpec = Field(default_factory=ActionSpec)
    reward: RewardSpec = Field(default_factory=RewardSpec)
    check: CheckSpec = Field(default_factory=CheckSpec)

    @property
    def named_fields(self) -> list[str]:
        """Dotted paths of the observation that the user has asked for. They are never withheld."""
        return []
