"""Tasks, turns and episodes as plain data: one record for checks, training, evaluation and display."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, Field

from envs.core.spec import Reduce

Action = dict[str, Any]
Observation = dict[str, Any]
# The part of a run in which an episode was played.
Phase = Literal["check", "baseline", "before", "teacher", "screen", "train", "during", "after", "sampled"]
# Why a model's reply held no action that could be sent.
Fault = Literal["empty", "cut_off", "unparsed", "doubled", "unknown_tool", "invalid"]
EndReason = Literal[
    "done",  # the environment ended it
    "max_turns",
    "one_turn",  # step credit asked for a single turn
    "invalid_action",  # several in a row, or one that closes the session
    "context_full",  # it no longer fits the model's context
    "bad_reward",  # a reward was not a finite number, or the judge gave no mark
    "done_at_reset",
    "lost",  # the server failed, on every replay too
]
UNSCORED: tuple[EndReason, ...] = ("lost", "bad_reward", "done_at_reset")
ROUNDING = 1e-12  # the relative error that a sum of rewards may carry


def canonical(value: Any) -> str:
    """The value as JSON with sorted keys, so that equal values give equal text."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


@dataclass(frozen=True)
class Task:
    """What an episode is reset with. `family` is its kind, by which results are broken down."""

    arguments: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    family: str = "all"

    @property
    def reset(self) -> dict[str, Any]:
        """The arguments with the seed. A seed that is already among them wins."""
        if self.seed is None or "seed" in self.arguments:
            return self.arguments
        return {**self.arguments, "seed": self.seed}

    @property
    def name(self) -> str:
        """Such as "level=hard seed=7"."""
        return " ".join(f"{key}={value}" for key, value in self.reset.items()) or "default"


@dataclass(frozen=True)
class Reply:
    """The environment's answer to a reset or an action, whatever its dialect."""

    observation: Observation
    reward: float | None = None
    done: bool = False
    parts: dict[str, float] = field(default_factory=dict)  # the reward's named parts
    reward_fault: str | None = None  # why the reward cannot be used
    reward_note: str | None = None  # how the reward was read, if it was not a plain number
    raw: dict[str, Any] = field(default_factory=dict)  # as the server sent it
    withheld: dict[str, Any] = field(default_factory=dict)  # left out of the observation, by dotted path
    unrendered: Observation | None = None  # the observation that `env.render` has put in words


@dataclass(frozen=True)
class EndedInstance:
    """Names a copy of the user's class as an episode left it, which TRL's reward functions get in `environments`."""

    key: int
    generation: int  # of the process that holds it


class Token(BaseModel):
    """A token of a model's reply, for display."""

    text: str
    probability: float | None = None  # None where the grammar forced it


class Decision(BaseModel):
    """What a policy answers. With an `error`, nothing is sent to the environment."""

    completion: str = ""  # the text that the policy wrote
    thinking: str = ""  # what it wrote before that, with `actions.think_tokens`; never sent to the environment
    action: Action | None = None
    error: str | None = None
    fault: Fault | None = None  # why a model's reply was not sent
    closed_by_budget: bool = False  # whether a token budget ended a string or the reply
    prompt: str | None = None  # the text that this turn added to the model's context
    continues: bool = False  # whether `prompt` follows the previous turn's tokens
    tokens: list[Token] = []
    sample: Any = Field(default=None, exclude=True, repr=False)  # a local model's token ids; never stored

    @classmethod
    def of(cls, action: Action) -> "Decision":
        """The decision of a policy that gives an action and writes no text."""
        return cls(completion=json.dumps(action, ensure_ascii=False), action=action)


class Turn(Decision):
    """A decision, with the observation before it and the reward after it. `error` may also be the server's."""

    observation: Observation
    reward: float | None = None
    parts: dict[str, float] = {}
    # Whether `reward` includes what a class paid because the episode was cut here. A longer one would not have had it.
    paid_at_cut: bool = Field(default=False, exclude=True)
    # Set in training with turn credit.
    discounted_return: float | None = None
    advantage: float | None = None


class Episode(BaseModel):
    """An episode as it is scored, stored and shown. scoring.py explains `score` and `capped_from`."""

    phase: Phase = "check"
    step: int = 0  # the optimiser step
    group: int = 0
    policy: str = ""
    task: str  # the task's name
    family: str = "all"
    reset: dict[str, Any] = {}  # the reset arguments, seed included
    score: float | None = None
    capped_from: float | None = None  # what an unfinished episode earned, if that is above its score
    extra: dict[str, float] = {}  # what the user's reward functions added to the score
    shaping: dict[str, float] = {}  # what training added beside it
    advantage: float | None = None  # with turn credit, the mean over its turns
    end_reason: EndReason
    detail: str | None = None  # the error behind `end_reason`, if any
    replays: int = 0  # how often it began again after a lost session
    succeeded: bool | None = None  # the environment's own flag, if its last reply had one
    # Set in training: its kinds of action in order, and the id of a found exploit that it plays like.
    sequence: str | None = None
    exploit: str | None = None
    lead_in: list[Turn] = []  # the turns that led to a restored state; they earn nothing
    turns: list[Turn] = []
    final_observation: Observation = {}
    instance: EndedInstance | None = Field(default=None, exclude=True, repr=False)  # never stored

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
        """The observation before each turn, and then the final one."""
        return [*(turn.observation for turn in self.turns), self.final_observation]

    @property
    def actions(self) -> list[Action]:
        return [turn.action for turn in self.turns if turn.action is not None]


def reduce_rewards(rewards: list[float], reduce: Reduce) -> float | None:
    """The sum, the mean or the last of the rewards, or None if there are none."""
    if not rewards:
        return None
    if reduce == "last":
        return rewards[-1]
    total = sum(rewards)
    if abs(total) < ROUNDING * max(map(abs, rewards)):
        total = 0.0  # Rewards that cancel must tie with 0, since training rescales any difference.
    return total / len(rewards) if reduce == "mean" else total


def score(turns: list[Turn], reduce: Reduce, invalid: float = 0.0) -> float | None:
    """The turns' rewards as one number, or None if there is none. An invalid turn is paid `invalid`."""
    rewards = [invalid if turn.error else turn.reward for turn in turns]
    return reduce_rewards([reward for reward in rewards if reward is not None], reduce)


def valid_rate(episodes: list[Episode]) -> float | None:
    """The share of turns without an error."""
    turns = [turn for episode in episodes for turn in episode.turns]
    return sum(not turn.error for turn in turns) / len(turns) if turns else None


def mean_score(episodes: list[Episode]) -> float | None:
    """The mean over the episodes that have a score."""
    return reduce_rewards([episode.score for episode in episodes if episode.score is not None], "mean")
