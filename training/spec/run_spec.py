"""RunSpec: every setting of a run, once, with its default and its help text."""

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from envs.core.spec import BASIC, PlaySpec, Section
from training.spec.trl_options import objection

PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.]*)\}")


class ModelSpec(Section):
    name: str = Field(
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        min_length=1,
        description="A Hub id or a folder.",
        json_schema_extra=BASIC,
    )
    revision: str | None = Field(default=None, description="A branch, tag or commit on the Hub.")
    precision: Literal["auto", "fp32", "bf16", "4bit"] = Field(
        default="auto", description="Of the base weights. Auto is bf16 on a GPU that has it, else fp32."
    )
    gradient_checkpointing: bool | None = Field(
        default=None, description="Recompute activations, to save memory. Unset: on a GPU."
    )
    trust_remote_code: bool = Field(default=False, description="Run code that comes with the model.")
    adapter: str | None = Field(
        default=None, description="An adapter to continue from, with its own rank: a folder, a Hub id or a run."
    )
    lora_rank: int = Field(default=16, ge=1, le=512, description="Rank of a new adapter.")
    lora_alpha: float | None = Field(default=None, gt=0, description="Its scale. Unset: twice the rank.")
    lora_dropout: float = Field(default=0.0, ge=0, lt=1, description="Its dropout, in the update only.")
    lora_targets: list[str] = Field(default=[], description="The modules that it adapts. Empty: all linear layers.")


class PromptSpec(Section):
    goal: str | None = Field(default=None, description="What to tell the model, in place of the description.")
    system: str | None = Field(
        default=None, description="The whole system prompt. It may hold {goal} and {actions}, which are filled in."
    )
    fields: list[str] = Field(default=[], description="Observation fields to show, as dotted paths. Empty: all.")
    template: str | None = Field(
        default=None, description="How to show an observation, with fields in braces, as in Day {day}: {market.price}."
    )
    template_options: dict[str, Any] = Field(
        default={}, description='Options of the chat template, such as {"enable_thinking": false}.'
    )
    history: int | None = Field(
        default=None, ge=0, description="Earlier turns that the model sees. Unset: all. Needs step credit."
    )
    field_chars: int = Field(default=4000, ge=20, description="Characters after which a field is clipped.")
    max_tokens: int = Field(default=4096, ge=16, description="Tokens of context at which an episode is ended.")

    @property
    def paths(self) -> list[str]:
        """The observation fields that the prompt is limited to. Empty: all."""
        return PLACEHOLDER.findall(self.template) if self.template is not None else self.fields


class AdvisorSpec(Section):
    model: str | None = Field(
        default=None, description="Who votes before each turn: base (the frozen model) or an endpoint. Unset: nobody."
    )
    roles: dict[str, str] = Field(default={}, description="Each advisor's name, and its role prompt.")
    choices: list[str] = Field(default=[], description="What an advisor may vote for.")
    fields: list[str] = Field(default=[], description="Observation fields that advisors see. Empty: all.")
    field: str = Field(default="votes", min_length=1, description="The observation field that their votes fill.")

    @model_validator(mode="after")
    def _can_vote(self) -> Self:
        if self.model and self.model != "base" and not self.model.startswith(("http://", "https://")):
            raise ValueError("`advisors.model` must be base, or an endpoint's URL")
        if self.model and not (self.roles and len(self.choices) > 1):
            raise ValueError("advisors need `advisors.roles`, and two or more `advisors.choices`")
        return self


class TrainSpec(Section):
    steps: int = Field(default=60, ge=1, description="Optimiser steps.", json_schema_extra=BASIC)
    epochs: float | None = Field(default=None, gt=0, description="Passes over a list of tasks, in place of steps.")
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
    warmup_steps: int | None = Field(
        default=None, ge=0, description="Steps in which the rate rises from 0. Unset: a tenth of the run, at most 3."
    )
    exploration: float = Field(
        default=0.1, ge=0, description="Weight of the term that keeps every closed choice in play."
    )
    replace_tied: int = Field(
        default=0, ge=0, le=16, description="Times a step that each tied group is replaced by one on a fresh task."
    )
    temperature: float = Field(default=1.0, gt=0, description="Sampling temperature in training.")
    checkpoint_every: int = Field(default=10, ge=1, description="Steps between checkpoints.")
    keep_checkpoints: int = Field(default=3, ge=1, description="How many of the latest checkpoints stay on disk.")
    batch_tokens: int = Field(default=1536, ge=1, description="Distinct tokens whose activations are held at once.")
    backend: Literal["auto", "transformers", "vllm"] = Field(
        default="auto", description="What samples in training. Auto is vLLM on a GPU where it is installed."
    )
    accelerate_config: str | None = Field(
        default=None, description="Accelerate's config file, to train on several devices or machines."
    )
    options: dict[str, Any] = Field(default={}, description="Further options of TRL's GRPOConfig, such as beta.")
    force: bool = Field(default=False, description="Train despite a blocking fault, or too little memory.")

    @field_validator("options")
    @classmethod
    def _passed_on(cls, options: dict[str, Any]) -> dict[str, Any]:
        if reason := objection(options):
            raise ValueError(reason)
        return options


class SftSpec(Section):
    teacher: str | None = Field(
        default=None,
        description="Imitate this before GRPO: oracle, an endpoint, play (the episodes saved in Play), "
        "or a JSON Lines file of episodes.",
    )
    episodes: int = Field(default=128, ge=1, le=100_000, description="Episodes to ask for. Successes are kept.")
    epochs: float = Field(default=1.0, gt=0, description="Passes over the kept episodes.")
    learning_rate: float = Field(default=1e-3, gt=0, description="The peak learning rate of SFT.")
    batch_size: int = Field(default=2, ge=1, description="Sequences in one step of SFT.")

    @property
    def teacher_is_file(self) -> bool:
        return self.teacher not in (None, "", "oracle") and not str(self.teacher).startswith(("http://", "https://"))


class VllmSpec(Section):
    server_url: str | None = Field(default=None, description="A running `trl vllm-serve`. Unset: colocated.")
    memory_share: float = Field(default=0.3, gt=0, lt=1, description="The share of the GPU that colocated vLLM takes.")
    context_length: int | None = Field(default=None, ge=32, description="Unset: an episode's tokens, and two replies.")


class JobSpec(Section):
    flavor: str | None = Field(default=None, description="Run as a Hugging Face Job on this hardware, as in l40sx1.")
    timeout_minutes: int | None = Field(default=None, ge=1, description="When the job is ended, done or not.")
    max_cost: float | None = Field(default=None, ge=0, description="The most that you agree to pay for it, in USD.")
    sync_seconds: float = Field(default=60, ge=1, description="How often the job sends its run back.")


class TrackerSpec(Section):
    log_to: list[Literal["trackio", "tensorboard"]] = Field(default=[], description="trackio, tensorboard, or both.")
    space: str | None = Field(default=None, description="The Space that Trackio logs to. Unset: this machine.")


class EvalSpec(Section):
    episodes: int = Field(
        default=48, ge=1, le=100_000, description="Held-out episodes, before and after.", json_schema_extra=BASIC
    )
    success: float | None = Field(
        default=None,
        description="The score from which an episode is a success. Unset: 1, if scores are marks out of 1.",
    )
    temperature: float = Field(default=0.0, ge=0, description="Sampling temperature in evaluation; 0 is greedy.")
    every: int = Field(default=0, ge=0, description="Steps between held-out evaluations in training; 0 is none.")
    baselines: dict[str, list[dict[str, Any]]] = Field(
        default={}, description="Fixed policies to show beside the model, by name. The last action of each repeats."
    )

    @field_validator("baselines")
    @classmethod
    def _playable(cls, baselines: dict[str, list[Any]]) -> dict[str, list[Any]]:
        for name, actions in baselines.items():
            if (
                not actions
                or not name
                or name.isdigit()
                or name in ("random", "blind", "oracle", "before", "after", "sft")
            ):
                raise ValueError("each needs an action, and a name of its own")
        return baselines


class RunSpec(PlaySpec):
    name: str = Field(default="", max_length=80, description="A name for the run.", json_schema_extra=BASIC)
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Drives training and sampling, but not the held-out tasks.",
        json_schema_extra=BASIC,
    )
    preset: Literal["auto", "cpu", "gpu_16", "gpu_24", "gpu_80"] = Field(
        default="auto", description="Chooses the model, precision and backend. Auto goes by the hardware."
    )
    hourly_price: float | None = Field(default=None, ge=0, description="What an hour of this machine costs.")
    model: ModelSpec = Field(default_factory=ModelSpec)
    prompt: PromptSpec = Field(default_factory=PromptSpec)
    advisors: AdvisorSpec = Field(default_factory=AdvisorSpec)
    train: TrainSpec = Field(default_factory=TrainSpec)
    sft: SftSpec = Field(default_factory=SftSpec)
    eval: EvalSpec = Field(default_factory=EvalSpec)
    vllm: VllmSpec = Field(default_factory=VllmSpec)
    job: JobSpec = Field(default_factory=JobSpec)
    trackers: TrackerSpec = Field(default_factory=TrackerSpec)

    @property
    def named_fields(self) -> list[str]:
        return [*self.prompt.paths, *self.advisors.fields]

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.actions.format == "text" and not self.actions.patterns:
            raise ValueError("The text format needs `actions.patterns`.")
        if self.vllm.server_url and self.train.backend == "transformers":
            raise ValueError("`vllm.server_url` is set, but `train.backend` is transformers.")
        if self.advisors.model and self.prompt.fields and self.advisors.field not in self.prompt.fields:
            raise ValueError(f"The policy would not see the votes. Add {self.advisors.field} to `prompt.fields`.")
        if self.train.credit == "episode" and self.prompt.history is not None:
            raise ValueError(
                "Episode credit trains on the whole conversation. Unset `prompt.history`, or use step credit."
            )
        return self
