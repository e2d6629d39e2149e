"""The one adapter to TRL's `GRPOTrainer`, which keeps the loss, the optimiser, checkpoints and DDP.

`Trainer.train` is never called, since it would own the loop. This file calls the pieces that it is made of, some of
them private. `tests/training/test_library_contracts.py` fails when one of those changes.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate.utils.memory import clear_device_cache
from datasets import Dataset
from torch import Tensor
from transformers import Trainer, TrainerState, TrainingArguments
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import use_adapter

from training.learning.log_probs import Scorer, Scores

Config = TypeVar("Config", bound=TrainingArguments)
# TRL's loss types that average over rows. "bnpo" averages over a process's tokens, and the rest over the step's.
MEAN_OVER_ROWS = ("grpo", "sapo", "dr_grpo", "luspo")


def on_one_device(config: Config) -> Config:
    """Keeps a process that sees several GPUs from multiplying its batch and wrapping the model in DataParallel."""
    config._n_gpu = min(config.n_gpu, 1)
    return config


class _Trainer(GRPOTrainer):
    def _get_per_token_logps_and_entropies(self, model: Scores, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`_compute_loss` hands its `model` on to here. The adapter passes finished scores in its place."""
        return model.log_probs, model.entropies.detach(), None

    def store_flos(self) -> None:
        """Does nothing. It would sum over all processes during a save, which process 0 makes alone."""


class TrlAdapter:
    def __init__(
        self,
        scorer: Scorer,
        tokenizer: Any,
        config: GRPOConfig,
        checkpoint: Path | None = None,
        optimiser: torch.optim.Optimizer | None = None,
    ) -> None:
        """Sets the trainer up as `Trainer.train` does before its first step, from the `checkpoint` if one is given.

        Without an `optimiser`, it makes the one that the config names.
        """
        self.config = config
        # The sampler starts vLLM itself. The trainer has only to know of it, for the importance sampling in its loss.
        use_vllm = config.use_vllm
        config.use_vllm = False
        try:
            # The trainer insists on a dataset and a reward function. It never reads or calls these.
            self._trainer = _Trainer(
                model=scorer.model,
                args=config,
                processing_class=tokenizer,
                train_dataset=Dataset.from_dict({"prompt": [""]}),
                reward_funcs=lambda **columns: [],
                optimizers=(optimiser, None),
            )
        finally:
            config.use_vllm = use_vllm
        trainer = self._trainer
        trainer.use_vllm = use_vllm
        self.accelerator = trainer.accelerator
        if config.activation_checkpointing:
            trainer.model.activation_checkpointing_enable(config.activation_checkpointing_kwargs or None)
        if checkpoint:
            trainer._load_from_checkpoint(str(checkpoint))
        self.scorer = self.accelerator.prepare_model(scorer, device_placement=False)  # wrapped in DDP, if that is used
        trainer.optimizer = self.accelerator.prepare(trainer.create_optimizer())
        trainer.create_scheduler(config.max_steps)
        trainer.current_gradient_accumulation_steps = 1
        if checkpoint:
            trainer._load_optimizer_and_scheduler(str(checkpoint))
            trainer._load_rng_state(str(checkpoint))
            trainer.state = TrainerState.load_from_json(str(checkpoint / "trainer_state.json"))

    @property
    def step(self) -> int:
        return self._trainer.state.global_step

    def reference_policy(self) -> contextlib.AbstractContextManager[None]:
        """Within it the model is the reference of the KL term: the adapter that the run began with, or the base."""
        model = self._trainer.model
        return use_adapter(model, adapter_name="ref" if "ref" in model.peft_config else None)

    def loss(
        self,
        scores: Scores,
        advantages: Tensor,
        mask: Tensor,
        sampled_log_probs: Tensor,
        reference_log_probs: Tensor | None,
        choices_in_step: int,
    ) -> Tensor:
        """TRL's loss of one micro-batch. To TRL, a row's completion is just its choices, with no prompt."""
        inputs = {
            "prompt_ids": mask[:, :0],
            "prompt_mask": mask[:, :0],
            "completion_ids": mask,  # Only its shape is read.
            "completion_mask": mask,
            "advantages": advantages,
            "sampling_per_token_logps": sampled_log_probs,
            "ref_per_token_logps": reference_log_probs,
            "num_items_in_batch": torch.tensor(float(choices_in_step), device=mask.device),
        }
        with self._without_collectives():
            loss = self._trainer._compute_loss(scores, inputs)
        self._trainer._metrics["train"].clear()
        return loss

    @contextlib.contextmanager
    def _without_collectives(self) -> Iterator[None]:
        """TRL's loss gathers its metrics from all processes. Those differ in their micro-batches, and would hang."""

        def own_values(values: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return values

        self.accelerator.gather = own_values
        self.accelerator.reduce = own_values
        try:
            yield
        finally:
            del self.accelerator.gather, self.accelerator.reduce

    def optimiser_step(self) -> None:
        """Clips the gradient, steps the optimiser and the schedule, and zeroes the gradient."""
        trainer, config = self._trainer, self.config
        if config.max_grad_norm > 0:
            self.accelerator.clip_grad_norm_(trainer.model.parameters(), config.max_grad_norm)
        # Counted first, so that weights which an error leaves half changed are not taken for those of the last step.
        trainer.state.global_step += 1
        trainer.optimizer.train()  # Schedule-free optimisers need this, and the others ignore it.
        trainer.optimizer.step()
        trainer.lr_scheduler.step()
        trainer.model.zero_grad()
        if config.torch_empty_cache_steps and self.step % config.torch_empty_cache_steps == 0:
            clear_device_cache()

    def save_checkpoint(self) -> None:
        """Process 0 calls this alone: under DDP it holds all that there is to save. TRL's own adds a model card."""
        Trainer._save_checkpoint(self._trainer, self._trainer.model, None)
