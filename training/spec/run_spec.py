"""`RunSpec`: every setting of a run, with its default and its help text. The form and the docs derive from it."""

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from envs.core.spec import PlaySpec, Section
from training.spec.trl_options import require_passed

PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.]*)\}")  # a dotted path in braces
RESERVED_BASELINE_NAMES = ("random", "blind", "oracle", "before", "after", "sft")


class ModelSpec(Section):
    name: str = Field(
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        min_length=1,
        description="The base model: a Hub id or a local folder.",
    )
    revision: str | None = Field(default=None, description="The model's branch, tag or commit on the Hub.")
    precision: Literal["auto", "fp32", "bf16", "4bit"] = Field(
        default="auto",
        description="The precision of the base weights. Auto is bf16 on a GPU that supports it, else fp32.",
    )
    gradient_checkpointing: bool | None = Field(
        default=None, description="Recompute activations in the backward pass, to save memory. Unset: only on a GPU."
    )
    trust_remote_code: bool = Field(default=False, description="Run the custom code in the model's repository.")
    adapter: str | None = Field(
        default=None, description="A LoRA adapter to continue from: a folder, a Hub id or a run. It keeps its own rank."
    )
    lora_rank: int = Field(default=16, ge=1, le=512, description="The rank of a new LoRA adapter.")
    lora_alpha: float | None = Field(default=None, gt=0, description="LoRA's alpha. Unset: twice the rank.")
    lora_dropout: float = Field(
        default=0.0, ge=0, lt=1, description="LoRA's dropout. It applies in the update, not in sampling."
    )
    lora_targets: list[str] = Field(
        default=[], description="LoRA's target modules, within the language model. Empty: all its linear layers."
    )


class PromptSpec(Section):
    goal: str | None = Field(
        default=None, description="The task as the system prompt states it. Unset: the environment's own description."
    )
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
        default=None,
        ge=0,
        description="How many earlier turns the model sees. Unset: all, unless auto chooses. Not with episode credit.",
    )
    field_chars: int = Field(
        default=4000, ge=20, description="Characters after which an observation field is truncated."
    )
    max_tokens: int = Field(
        default=4096, ge=16, description="The maximum context length. An episode that reaches it is ended."
    )

    @property
    def paths(self) -> list[str]:
        """The observation fields that the prompt is limited to. Empty: all."""
        return PLACEHOLDER.findall(self.template) if self.template is not None else self.fields


class AdvisorSpec(Section):
    """Advisors are frozen models that vote before each turn. The policy sees their votes in its observation."""

    model: str | None = Field(
        default=None, description="Who votes before each turn: base (the frozen model) or an endpoint. Unset: nobody."
    )
    roles: dict[str, str] = Field(default={}, description="Each advisor's name, and its role prompt.")
    choices: list[str] = Field(default=[], description="What an advisor may vote for.")
    fields: list[str] = Field(default=[], description="Observation fields that advisors see. Empty: all.")
    field: str = Field(default="votes", min_length=1, description="The observation field that their votes fill.")

    @model_validator(mode="after")
    def _require_voters(self) -> Self:
        if self.model and self.model != "base" and not self.model.startswith(("http://", "https://")):
            raise ValueError("`advisors.model` must be base, or an endpoint's URL")
        if self.model and not (self.roles and len(self.choices) > 1):
            raise ValueError("advisors need `advisors.roles`, and two or more `advisors.choices`")
        return self


class TrainSpec(Section):
    steps: int = Field(default=60, ge=1, description="Optimiser steps. Left as it is, envlab may choose it.")
    epochs: float | None = Field(
        default=None, gt=0, description="Epochs over a list of tasks, in place of `train.steps`."
    )
    tasks_per_step: int = Field(
        default=4,
        ge=1,
        le=1024,
        description="Tasks in each optimiser step. Each is played by one group. Left as it is, auto may choose it.",
    )
    group_size: int = Field(
        default=8,
        ge=2,
        le=256,
        description="Tries at each task: TRL's num_generations. Left as it is, auto may choose it.",
    )
    credit: Literal["auto", "episode", "turn", "step"] = Field(
        default="auto",
        description="What gets an advantage: a whole episode, each of its turns, or (step) one turn from a restored "
        "state. Auto measures the environment, and also chooses the history and sizes that you have not set.",
    )
    discount: float = Field(
        default=0.95, ge=0, le=1, description="With turn credit, how much a reward counts for the turn before it."
    )
    search: int = Field(
        default=0,
        ge=0,
        le=1_000_000,
        description="With turn credit, the most resets and turns a step to spend on trying actions without the model.",
    )
    stop_early: bool = Field(
        default=False,
        description="With search, end before `train.steps` once the model plays as well as search can.",
    )
    pinned: list[str] = Field(
        default=[], description="Settings that auto must leave at their default. Giving one that value adds it here."
    )
    lead_in: Literal["policy", "oracle", "random"] | dict[str, Any] = Field(
        default="policy",
        description="With step credit, who plays the turns before a group's state: a name, or one action to repeat.",
    )
    learning_rate: float = Field(default=6e-4, gt=0, description="The peak learning rate.")
    optimiser: Literal["adamw", "muon"] = Field(
        default="adamw",
        description="AdamW, unless `train.options.optim` names another; or Muon, for five times the learning rate.",
    )
    warmup_steps: int | None = Field(
        default=None, ge=0, description="Steps of learning rate warm-up. Unset: a tenth of the run, at most 3."
    )
    exploration: float = Field(
        default=0.1,
        ge=0,
        description="Weight of a KL term towards the uniform distribution, where the grammar allows few tokens.",
    )
    replace_tied: int = Field(
        default=0,
        ge=0,
        le=16,
        description="Dynamic sampling: how many times a group with equal rewards is replaced by one on a new task.",
    )
    leave_out: Literal["none", "always_solved", "never_solved", "both"] = Field(
        default="none",
        description="Listed tasks that GRPO skips. The policy that it starts from first tries each, to find them.",
    )
    screen_tries: int = Field(
        default=8, ge=2, le=256, description="With `train.leave_out`, how often each training task is tried first."
    )
    temperature: float = Field(default=1.0, gt=0, description="Sampling temperature in training.")
    checkpoint_every: int = Field(default=10, ge=1, description="Steps between checkpoints.")
    keep_checkpoints: int = Field(default=3, ge=1, description="How many of the latest checkpoints stay on disk.")
    batch_tokens: int = Field(
        default=1536, ge=1, description="Tokens in a micro-batch of the update. A shared prefix counts once."
    )
    cache_gigabytes: float | None = Field(
        default=None, gt=0, description="The most memory for the sampler's KV cache. Unset: up to a quarter of all."
    )
    backend: Literal["auto", "transformers", "vllm"] = Field(
        default="auto",
        description="The generation backend in training. Auto is vLLM on a GPU, if it is installed, fits and works.",
    )
    accelerate_config: str | None = Field(
        default=None, description="Accelerate's config file, to train on several devices or machines."
    )
    options: dict[str, Any] = Field(default={}, description="Further options of TRL's GRPOConfig, such as beta.")
    force: bool = Field(default=False, description="Train even if a check blocks it, or the memory seems too small.")

    @field_validator("options")
    @classmethod
    def _require_passed_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        for name in options:
            require_passed(name)
        return options


class SftSpec(Section):
    teacher: str | None = Field(
        default=None,
        description="Run SFT on this teacher's episodes before GRPO: oracle, an endpoint, "
        "play (the episodes saved in Play), or a JSON Lines file of episodes.",
    )
    episodes: int = Field(
        default=128, ge=1, le=100_000, description="Episodes to collect from the teacher. Only successes are kept."
    )
    epochs: float = Field(default=1.0, gt=0, description="Epochs of SFT over the kept episodes.")
    learning_rate: float = Field(default=1e-3, gt=0, description="The peak learning rate of SFT.")
    batch_size: int = Field(default=2, ge=1, description="Sequences in one step of SFT.")

    @property
    def teacher_is_file(self) -> bool:
        """Whether the teacher's episodes are read from a file, as those saved in Play are, and not played."""
        if not self.teacher or self.teacher == "oracle":
            return False
        return not self.teacher.startswith(("http://", "https://"))


class VllmSpec(Section):
    server_url: str | None = Field(
        default=None, description="The URL of a vLLM server that takes weights. Unset: colocate mode."
    )
    memory_share: float = Field(
        default=0.3, gt=0, lt=1, description="The share of the GPU's memory for vLLM in colocate mode."
    )
    context_length: int | None = Field(
        default=None, ge=32, description="vLLM's max_model_len. Unset: `prompt.max_tokens` plus two completions."
    )

    @property
    def base_url(self) -> str | None:
        """`server_url` as TRL needs it. It adds `/v1` itself, and waits for ever at a path with two slashes."""
        return self.server_url and self.server_url.strip().rstrip("/").removesuffix("/v1")


class JobSpec(Section):
    flavor: str | None = Field(default=None, description="Run as a Hugging Face Job on this hardware, as in l40sx1.")
    timeout_minutes: int | None = Field(
        default=None, ge=1, description="Minutes after which the job is ended, done or not."
    )
    max_cost: float | None = Field(
        default=None, ge=0, description="The most that you agree to pay for the job, in USD."
    )
    sync_seconds: float = Field(
        default=60, ge=1, description="Seconds between the job's uploads of its run. After 60 uploads, 60 at least."
    )


class TrackerSpec(Section):
    log_to: list[Literal["trackio", "tensorboard", "wandb"]] = Field(
        default=[], description="Where to log metrics: any of trackio, tensorboard and wandb."
    )
    project: str = Field(default="envlab", min_length=1, description="The project in Trackio or Weights & Biases.")
    space: str | None = Field(default=None, description="The Space that Trackio logs to. Unset: this machine.")
    public: bool = Field(default=False, description="Make Trackio's Space public if it is new, or log to one that is.")


class PublishSpec(Section):
    repo: str | None = Field(
        default=None, description="The Hub repository, as owner/name, to publish the adapter to when the run ends."
    )
    public: bool = Field(default=False, description="Make that repository public, if it is new.")


class EvalSpec(Section):
    episodes: int = Field(
        default=48,
        ge=1,
        le=100_000,
        description="Episodes in each evaluation on held-out tasks, for each of `eval.tries`.",
    )
    skip: int = Field(
        default=0, ge=0, le=1_000_000, description="Held-out tasks to pass over, so as to evaluate on fresh ones."
    )
    tries: int = Field(
        default=1,
        ge=1,
        le=256,
        description="Tries at each held-out task. Several give pass@k; a model then needs `eval.temperature` above 0.",
    )
    success: float | None = Field(
        default=None,
        description="The score from which an episode is a success. Unset: 1, if scores look like marks out of 1.",
    )
    temperature: float = Field(default=0.0, ge=0, description="Sampling temperature in evaluation; 0 is greedy.")
    max_turns: int | None = Field(
        default=None, ge=1, le=1000, description="The turn limit in evaluation. Unset: `env.max_turns`."
    )
    max_tokens: int | None = Field(
        default=None, ge=8, description="Tokens for an action in evaluation. Unset: as in training."
    )
    backend: Literal["auto", "transformers", "vllm"] = Field(
        default="auto", description="The generation backend in evaluation. Auto is vLLM if the run trains with it."
    )
    every: int = Field(default=0, ge=0, description="Steps between held-out evaluations in training; 0 is none.")
    baselines: dict[str, list[dict[str, Any]]] = Field(
        default={}, description="Fixed policies to show beside the model, by name. The last action of each repeats."
    )

    @field_validator("baselines")
    @classmethod
    def _require_playable_baselines(cls, baselines: dict[str, list[Any]]) -> dict[str, list[Any]]:
        for name, actions in baselines.items():
            is_taken = name.isdigit() or name in RESERVED_BASELINE_NAMES  # Those name other evaluations of a run.
            if not actions or not name or is_taken:
                raise ValueError("each needs an action, and a name of its own")
        return baselines


class RunSpec(PlaySpec):
    """All settings of a run. The sections `env`, `actions`, `reward` and `check` are inherited."""

    name: str = Field(default="", max_length=80, description="A name for the run.")
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Seeds training and sampling. The held-out tasks do not depend on it.",
    )
    preset: Literal["auto", "cpu", "gpu_16", "gpu_24", "gpu_80"] = Field(
        default="auto", description="Chooses the model, precision and backend. Auto goes by the hardware."
    )
    hourly_price: float | None = Field(
        default=None,
        ge=0,
        description="The price of an hour on this machine, from which a report gives the run's cost.",
    )
    model: ModelSpec = Field(default_factory=ModelSpec)
    prompt: PromptSpec = Field(default_factory=PromptSpec)
    advisors: AdvisorSpec = Field(default_factory=AdvisorSpec)
    train: TrainSpec = Field(default_factory=TrainSpec)
    sft: SftSpec = Field(default_factory=SftSpec)
    eval: EvalSpec = Field(default_factory=EvalSpec)
    vllm: VllmSpec = Field(default_factory=VllmSpec)
    job: JobSpec = Field(default_factory=JobSpec)
    trackers: TrackerSpec = Field(default_factory=TrackerSpec)
    publish: PublishSpec = Field(default_factory=PublishSpec)

    @property
    def named_fields(self) -> list[str]:
        return [*self.prompt.paths, *self.advisors.fields]

    @model_validator(mode="after")
    def _require_compatible_settings(self) -> Self:
        if self.actions.format == "text" and not self.actions.patterns:
            raise ValueError("The text format needs `actions.patterns`.")
        if self.vllm.server_url and self.train.backend == "transformers" and self.eval.backend != "vllm":
            raise ValueError("`vllm.server_url` is set, but `train.backend` is transformers.")
        if self.eval.every and self.eval.backend == "vllm" and self.train.backend == "transformers":
            raise ValueError("`eval.every` evaluates with training's own vLLM, but `train.backend` is transformers.")
        if self.advisors.model and self.prompt.fields and self.advisors.field not in self.prompt.fields:
            raise ValueError(f"The policy would not see the votes. Add {self.advisors.field} to `prompt.fields`.")
        if self.train.credit == "episode" and self.prompt.history is not None:
            raise ValueError(
                "Episode credit trains on the whole conversation. Unset `prompt.history`, or use turn credit."
            )
        if self.train.optimiser == "muon" and "optim" in self.train.options:
            raise ValueError("`train.optimiser` is muon, but `train.options.optim` names another.")
        if self.train.search and self.actions.think_tokens:
            raise ValueError("Search finds actions, and no thoughts for them. Unset `train.search`, or thinking.")
        if self.train.search and self.train.credit in ("episode", "step"):
            raise ValueError("`train.search` needs turn credit. Set it to 0, or `train.credit` to turn.")
        return self
