"""Tasks, turns and episodes as plain data: one record for checks, training, evaluation and display."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, Field

from envs.core.spec import Reduce

Action = dict[str, Any]
Observation = dict[str, Any]
Phase = Literal["check", "baseline", "before", "teacher", "train", "during", "after"]
Fault = Literal["empty", "cut_off", "unparsed", "doubled", "unknown_tool", "invalid"]
EndReason = Literal[
    "done", "max_turns", "one_turn", "invalid_action", "context_full", "bad_reward", "done_at_reset", "lost"
]
UNSCORED: tuple[EndReason, ...] = ("lost", "bad_reward", "done_at_reset")
ROUNDING = 1e-12  # the relative error that a sum of rewards may carry


def canonical(value: Any) -> str:
    """One spelling for equal JSON values."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


@dataclass(frozen=True)
class Task:
    arguments: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    family: str = "all"

    @property
    def reset(self) -> dict[str, Any]:
        """What reset is called with. A seed among the arguments wins."""
        if self.seed is None or "seed" in self.arguments:
            return self.arguments
        return {**self.arguments, "seed": self.seed}

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.reset.items()) or "default"


@dataclass(frozen=True)
class Reply:
    """The environment's answer to a reset or a step, whatever its dialect."""

    observation: Observation
    reward: float | None = None
    done: bool = False
    parts: dict[str, float] = field(default_factory=dict)
    reward_fault: str | None = None
    reward_note: str | None = None
    raw: dict[str, Any] = field(default_factory=dict)
    withheld: dict[str, Any] = field(default_factory=dict)  # left out of the observation, by dotted path


class Token(BaseModel):
    text: str
    probability: float | None = None  # None where the grammar forced it


class Decision(BaseModel):
    """What a policy answers. With an `error`, nothing is sent to the environment."""

    completion: str = ""
    action: Action | None = None
    error: str | None = None
    fault: Fault | None = None  # why a model's reply was not sent
    closed_by_budget: bool = False  # whether a token budget ended a string or the reply
    prompt: str | None = None  # the text that this turn added to the model's context
    continues: bool = False  # whether `prompt` follows the previous turn's tokens
    tokens: list[Token] = []
    sample: Any = Field(default=None, exclude=True, repr=False)  # the policy's own notes; never stored

    @classmethod
    def of(cls, action: Action) -> "Decision":
        return cls(completion=json.dumps(action, ensure_ascii=False), action=action)


class Turn(Decision):
    observation: Observation
    reward: float | None = None
    parts: dict[str, float] = {}


class Episode(BaseModel):
    phase: Phase = "check"
    step: int = 0
    group: int = 0
    policy: str = ""
    task: str
    family: str = "all"
    reset: dict[str, Any] = {}
    score: float | None = None
    capped_from: float | None = None  # what an unfinished episode earned, if that is above its score
    extra: dict[str, float] = {}  # what the user's reward functions added to the score
    shaping: dict[str, float] = {}  # what training added beside it
    advantage: float | None = None
    end_reason: EndReason
    detail: str | None = None
    replays: int = 0
    lead_in: list[Turn] = []  # the turns that led to a restored state; they earn nothing
    turns: list[Turn] = []
    final_observation: Observation = {}

    @property
    def training_reward(self) -> float | None:
        """The score with its shaping."""
        return None if self.score is None else self.score + sum(self.shaping.values())

    @property
    def first_observation(self) -> Observation:
        played = self.lead_in or self.turns
        return played[0].observation if played else self.final_observation

    @property
    def observations(self) -> list[Observation]:
        """The one before each turn, and then the last."""
        return [*(turn.observation for turn in self.turns), self.final_observation]

    @property
    def actions(self) -> list[Action]:
        return [turn.action for turn in self.turns if turn.action is not None]


def reduce_rewards(rewards: list[float], reduce: Reduce) -> float | None:
    if not rewards:
        return None
    if reduce == "last":
        return rewards[-1]
    total = sum(rewards)
    if abs(total) < ROUNDING * max(map(abs, rewards)):
        total = 0.0  # Rewards that cancel must tie with 0, since training rescales any difference.
    return total / len(rewards) if reduce == "mean" else total


def score(turns: list[Turn], reduce: Reduce, invalid: float = 0.0) -> float | None:
    """An invalid turn is paid `invalid`; a null reward adds nothing; no reward at all is no score."""
    rewards = [invalid if turn.error else turn.reward for turn in turns]
    return reduce_rewards([reward for reward in rewards if reward is not None], reduce)


def valid_rate(episodes: list[Episode]) -> float | None:
    turns = [turn for episode in episodes for turn in episode.turns]
    return sum(not turn.error for turn in turns) / len(turns) if turns else None


def mean_score(episodes: list[Episode]) -> float | None:
    return reduce_rewards([episode.score for episode in episodes if episode.score is not None], "mean")
