"""RunSpec: every setting of a run, once, with its default and its help text."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from envs.spec import BASIC, PlaySpec, Section


class ModelSpec(Section):
    name: str = Field(
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        min_length=1,
        description="A Hub id or a folder.",
        json_schema_extra=BASIC,
    )
    revision: str | None = Field(default=None, description="A branch, tag or commit on the Hub.")
    lora_rank: int = Field(default=16, ge=1, le=512, description="Rank of the adapter on every linear layer.")


class PromptSpec(Section):
    goal: str | None = Field(default=None, description="What to tell the model, in place of the description.")
    fields: list[str] = Field(default=[], description="Observation fields to show, as dotted paths. Empty: all.")
    history: int | None = Field(
        default=None, ge=0, description="Earlier turns that the model sees. Unset: all. Needs step credit."
    )
    field_chars: int = Field(default=2000, ge=20, description="Characters after which a field is clipped.")
    max_tokens: int = Field(default=4096, ge=16, description="Context length at which an episode is ended.")


class TrainSpec(Section):
    steps: int = Field(default=60, ge=1, description="Optimiser steps.", json_schema_extra=BASIC)
    tasks_per_step: int = Field(default=4, ge=1, le=1024, description="Groups in a step.", json_schema_extra=BASIC)
    group_size: int = Field(
        default=8, ge=2, le=256, description="Tries at one task, compared with each other.", json_schema_extra=BASIC
    )
    credit: Literal["episode", "step"] = Field(
        default="episode",
        description="Compare whole episodes, or single actions from one state.",
        json_schema_extra=BASIC,
    )
    lead_in: Literal["policy", "oracle", "random"] | dict[str, Any] = Field(
        default="policy", description="With step credit, who plays up to the state: a name, or one fixed action."
    )
    learning_rate: float = Field(default=6e-4, gt=0, description="The peak learning rate.", json_schema_extra=BASIC)
    exploration: float = Field(
        default=0.1, ge=0, description="Weight of the term that keeps every closed choice in play."
    )
    temperature: float = Field(default=1.0, gt=0, description="Sampling temperature in training.")
    checkpoint_every: int = Field(default=10, ge=1, description="Steps between checkpoints.")
    keep_checkpoints: int = Field(default=3, ge=1, description="How many of the latest checkpoints stay on disk.")
    batch_tokens: int = Field(default=1536, ge=1, description="Distinct tokens in one backward pass; sets memory.")
    force: bool = Field(default=False, description="Train although the check found a blocking fault.")


class EvalSpec(Section):
    episodes: int = Field(
        default=48, ge=1, le=100_000, description="Held-out episodes, before and after.", json_schema_extra=BASIC
    )
    success: float = Field(default=1.0, description="The score from which an episode counts as a success.")
    temperature: float = Field(default=0.0, ge=0, description="Sampling temperature in evaluation; 0 is greedy.")
    every: int = Field(default=0, ge=0, description="Steps between held-out evaluations in training; 0 is none.")


class RunSpec(PlaySpec):
    name: str = Field(default="", max_length=80, description="A name for the run.", json_schema_extra=BASIC)
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Drives training and sampling, but not the held-out tasks.",
        json_schema_extra=BASIC,
    )
    hourly_price: float | None = Field(default=None, ge=0, description="What an hour of this machine costs.")
    model: ModelSpec = Field(default_factory=ModelSpec)
    prompt: PromptSpec = Field(default_factory=PromptSpec)
    train: TrainSpec = Field(default_factory=TrainSpec)
    eval: EvalSpec = Field(default_factory=EvalSpec)

    @model_validator(mode="after")
    def _whole_conversation(self) -> Self:
        if self.train.credit == "episode" and self.prompt.history is not None:
            raise ValueError(
                "Episode credit trains on the whole conversation. Unset `prompt.history`, or use step credit."
            )
        return self
