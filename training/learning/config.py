"""A spec as TRL's `GRPOConfig`."""

from typing import Any

from trl import GRPOConfig

from envs.core.errors import EnvlabError
from envs.schema.budgets import MIN_TURN_TOKENS
from training.learning.advantages import advantage_scale
from training.learning.trl_adapter import on_one_device
from training.models.backend import context_length, uses_vllm
from training.models.footprint import checkpoints_activations
from training.models.loading import uses_gpu
from training.spec.run_spec import RunSpec


def shared_options(spec: RunSpec) -> dict[str, Any]:
    """What SFT and GRPO have in common."""
    return {
        "seed": spec.seed,
        "lr_scheduler_type": "linear",
        "bf16": False,  # The weights are loaded in their final type, so sampler and trainer round alike.
        "use_cpu": not uses_gpu(),
        "activation_checkpointing": checkpoints_activations(spec.model, uses_gpu()),
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }


def grpo_config(spec: RunSpec, output_dir: str, processes: int = 1) -> GRPOConfig:
    train, vllm = spec.train, spec.vllm
    if train.tasks_per_step % processes:
        raise EnvlabError(f"Groups stay whole, so `train.tasks_per_step` must be a multiple of {processes} processes.")
    options = shared_options(spec) | {
        "output_dir": output_dir,
        "max_steps": train.steps,
        "per_device_train_batch_size": train.tasks_per_step * train.group_size // processes,
        "num_generations": train.group_size,
        "temperature": train.temperature,
        # Each request to a sampler carries its own budget.
        "max_completion_length": spec.actions.max_tokens or MIN_TURN_TOKENS,
        "learning_rate": train.learning_rate,
        # The first step of a warm-up has a rate of 0, which a very short run cannot spare.
        "warmup_steps": min(3, train.steps // 10) if train.warmup_steps is None else train.warmup_steps,
        "loss_type": "dapo",
        "scale_rewards": advantage_scale(spec),
        "disable_dropout": not spec.model.lora_dropout,
        "router_aux_loss_coef": 0.0,
        "pad_to_multiple_of": None,
        "ddp_find_unused_parameters": False,
        "trust_remote_code": spec.model.trust_remote_code,
    }
    if uses_vllm(spec):
        options |= {
            "use_vllm": True,
            "vllm_mode": "server" if vllm.server_url else "colocate",
            "vllm_server_base_url": vllm.base_url,
            "vllm_gpu_memory_utilization": vllm.memory_share,
            "vllm_max_model_length": context_length(spec),
            # TRL's default judges whole sequences, and so mutes long episodes.
            "vllm_importance_sampling_mode": "token_truncate",
        }
    try:
        return on_one_device(GRPOConfig(**options | train.options))
    except (TypeError, ValueError) as error:
        raise EnvlabError(f"TRL refuses `train.options`: {error}") from error
