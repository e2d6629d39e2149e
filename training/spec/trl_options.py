"""Which options of TRL's `GRPOConfig` may be set in `train.options`. Listed here, since importing TRL is slow."""

import difflib

# Passed on as they are: those of the loss, of the optimiser, and of vLLM.
PASSED = frozenset(
    """
    beta use_bias_correction_kl loss_type scale_rewards importance_sampling_level epsilon epsilon_high delta
    entropy_coef mask_truncated_completions off_policy_mask_threshold sapo_temperature_neg sapo_temperature_pos
    vespo_k_pos vespo_lambda_pos vespo_k_neg vespo_lambda_neg
    optim optim_args weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm lr_scheduler_type
    lr_scheduler_kwargs tf32 torch_empty_cache_steps ddp_bucket_cap_mb
    vllm_enable_sleep_mode vllm_tensor_parallel_size vllm_model_impl vllm_server_timeout vllm_group_port
    vllm_importance_sampling_correction vllm_importance_sampling_mode vllm_importance_sampling_clip_max
    vllm_importance_sampling_clip_min
    """.split()  # noqa: SIM905
)
# Decided by a setting of envlab's, which the user is pointed to.
OWNED = {
    "seed": "seed",
    "learning_rate": "train.learning_rate",
    "warmup_steps": "train.warmup_steps",
    "max_steps": "train.steps",
    "num_train_epochs": "train.epochs",
    "temperature": "train.temperature",
    "num_generations": "train.group_size",
    "per_device_train_batch_size": "train.tasks_per_step",
    "generation_batch_size": "train.tasks_per_step",
    "gradient_accumulation_steps": "train.batch_tokens",
    "max_completion_length": "actions.max_tokens",
    "chat_template_kwargs": "prompt.template_options",
    "reward_weights": "reward.weights",
    "save_steps": "train.checkpoint_every",
    "save_total_limit": "train.keep_checkpoints",
    "report_to": "trackers.log_to",
    "bf16": "model.precision",
    "fp16": "model.precision",
    "gradient_checkpointing": "model.gradient_checkpointing",
    "activation_checkpointing": "model.gradient_checkpointing",
    "trust_remote_code": "model.trust_remote_code",
    "use_vllm": "train.backend",
    "vllm_mode": "train.backend",
    "vllm_server_base_url": "vllm.server_url",
    "vllm_gpu_memory_utilization": "vllm.memory_share",
    "vllm_max_model_length": "vllm.context_length",
}
# Refused, since they steer parts of `GRPOTrainer` that envlab does not use.
IGNORED = frozenset(
    """
    top_p top_k min_p repetition_penalty generation_kwargs cache_implementation vllm_structured_outputs_regex
    num_iterations steps_per_generation shuffle_dataset max_tool_calling_iterations top_entropy_quantile
    use_transformers_continuous_batching use_adaptive_entropy multi_objective_aggregation log_completions
    """.split()  # noqa: SIM905
)


def require_passed(name: str) -> None:
    """Raises `ValueError` unless the option is passed on to TRL."""
    if name in OWNED:
        raise ValueError(f"set `{OWNED[name]}` in place of {name}")
    if name in IGNORED:
        raise ValueError(f"envlab samples, batches and logs in its own way, and would ignore {name}")
    if name not in PASSED:
        [nearest] = difflib.get_close_matches(name, [*PASSED, *OWNED], n=1, cutoff=0)
        suggestion = OWNED.get(nearest, nearest)
        raise ValueError(f"{name} is no option of GRPOConfig that envlab passes on. Did you mean {suggestion}")
