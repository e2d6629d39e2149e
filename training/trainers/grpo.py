"""TRL's GRPOTrainer, scoring each distinct prefix once and only over the tokens that the grammar allows.

TRL keeps the advantages, the loss, the optimiser and the checkpoints. Every use of one of its private
methods is in this file, and `tests/training/test_trl_contract.py` fails if one of them changes.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from trl import GRPOConfig, GRPOTrainer

from training.policies.network import Network
from training.trainers.scoring import Row, Scores, micro_batches, score_rows

os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")


@dataclass
class Batch:
    """A step's rows and rewards, and what the update made of them."""

    rows: list[Row]
    rewards: list[float | None]
    advantages: list[float] = field(default_factory=list)
    entropy_sum: float = 0.0
    logprob_gap: float = 0.0


class TreeGRPOTrainer(GRPOTrainer):
    """`collect` plays a step, counted from 1. One TRL batch is one step; micro-batches are cut here."""

    def __init__(
        self,
        network: Network,
        collect: Callable[[int], Batch],
        args: GRPOConfig,
        exploration: float,
        batch_tokens: int,
        **kwargs: Any,
    ) -> None:
        self.network, self.collect = network, collect
        self.exploration, self.batch_tokens = exploration, batch_tokens
        self.batch = Batch([], [])
        # Tasks derive from the step, so the dataset only has to be long enough.
        tasks = args.max_steps * args.per_device_train_batch_size // args.num_generations
        super().__init__(
            model=network.model,
            args=args,
            train_dataset=Dataset.from_dict({"prompt": [""] * tasks}),
            rollout_func=self._rollout,
            reward_funcs=self._reward,
            **kwargs,
        )
        # Scoring runs inside the wrapped model's forward, where DDP and autocast expect it.
        forward = network.causal.forward
        network.causal.forward = lambda *a, run=None, **k: run() if run else forward(*a, **k)

    def _rollout(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        self.model.eval()
        try:
            self.batch = self.collect(self.state.global_step + 1)
        finally:
            self.model.train()
        rows = self.batch.rows
        return {
            "prompt_ids": [row.ids[: row.prompt_length] for row in rows],
            "completion_ids": [row.ids[row.prompt_length :] for row in rows],
            "logprobs": [row.per_token([choice.log_probability for choice in row.choices]) for row in rows],
            "env_mask": [row.per_token([1] * len(row.choices)) for row in rows],
        }

    def _reward(self, **columns: Any) -> list[float | None]:
        return self.batch.rewards

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        whole = self._generate_and_score_completions(inputs)
        self.batch.advantages = whole["advantages"].tolist()
        loss = torch.zeros((), device=self.accelerator.device)
        for rows in micro_batches(self.network, self.batch.rows, self.num_generations, self.batch_tokens):
            part = {name: value[rows] if value.dim() else value for name, value in whole.items()}
            self._rows = [self.batch.rows[index] for index in rows]
            loss += super().training_step(model, part, num_items_in_batch)
        return loss

    def _prepare_inputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """TRL's own would shuffle the groups apart."""
        return inputs

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **kwargs: Any
    ) -> tuple[Tensor, Tensor, None]:
        def run() -> tuple[Tensor, ...]:
            return tuple(vars(score_rows(self.network, self._rows, logits_to_keep, self.temperature)).values())

        self._scores = Scores(*model(run=run))
        return self._scores.log_probabilities, self._scores.entropies, None

    def _compute_loss(self, model: Any, inputs: dict[str, Tensor]) -> Tensor:
        """TRL's loss, which is a sum over tokens and so adds up over micro-batches, plus exploration.

        The term pulls closed choices toward an even spread. Unlike an entropy bonus, its pull does not
        fade as a choice becomes rare, and it leaves free text alone.
        """
        loss, scores = super()._compute_loss(model, inputs), self._scores
        gap = (scores.log_probabilities.detach() - inputs["sampling_per_token_logps"]).abs().max()
        self.batch.logprob_gap = max(self.batch.logprob_gap, float(gap))
        self.batch.entropy_sum += float(scores.entropies.detach().sum())
        return loss - self.exploration * scores.spreads.sum() / inputs["num_items_in_batch"].clamp(min=1)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Checkpoints are written by `save_checkpoint` alone, so that a half-written one is never used."""

    def save_checkpoint(self) -> None:
        super(GRPOTrainer, self)._save_checkpoint(self.model, None)
