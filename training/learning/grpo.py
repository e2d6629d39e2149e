"""TRL's GRPOTrainer, scoring each distinct prefix once and only over the tokens that the grammar allows.

TRL keeps the advantages, the loss, the optimiser and the checkpoints. Every use of one of its private
methods is in this file, and `tests/training/test_trl_contract.py` fails if one of them changes.
"""

import contextlib
import os
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch import Tensor
from trl import GRPOConfig, GRPOTrainer

from training.evaluation.steps import is_tied
from training.models.network import Network
from training.models.fast.activation_cache import REPLAYED_BATCHES
from training.models.prefix_tree import PrefixTree
from training.learning.scoring import Row, Scores, micro_batches, score_rows

os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
MEAN_OVER_ROWS = ("grpo", "sapo", "dr_grpo", "luspo")


@dataclass
class Batch:
    """This process's rows and rewards of a step, and what the update made of those of all processes."""

    rows: list[Row]
    rewards: list[float | None]
    advantages: list[float] = field(default_factory=list)
    entropy: float = 0.0
    logprob_gap: float = 0.0


def rescaled(rewards: list[float | None], group_size: int, scale_rewards: str) -> list[float | None]:
    """The rewards of a whole step, moved to where TRL's float32 and its epsilon of 1e-4 do not distort advantages.

    Each group, or with "batch" the whole step, is shifted to start at 0. Unless `scale_rewards` is "none", it is
    also scaled to end at 1. In exact arithmetic and without the epsilon, neither changes an advantage.
    """
    size = len(rewards) if scale_rewards == "batch" else group_size
    result: list[float | None] = []
    for start in range(0, len(rewards), size):
        block = rewards[start : start + size]
        scored = [reward for reward in block if reward is not None]
        lowest = min(scored, default=0.0)
        spread = max(scored, default=0.0) - lowest
        scale = spread if spread and scale_rewards != "none" else 1.0
        result += [None if reward is None else (reward - lowest) / scale for reward in block]
    return result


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
        # TRL's entropy bonus is a mean over one micro-batch, so it is added here instead.
        self.entropy_bonus, args.entropy_coef = args.entropy_coef, 0.0
        self.batch = Batch([], [])
        self._rows: list[Row] | None = None
        # Tasks derive from the step, so the dataset only has to be long enough.
        tasks = args.max_steps * args.generation_batch_size // args.num_generations
        super().__init__(
            model=network.model,
            args=args,
            train_dataset=Dataset.from_dict({"prompt": [""] * tasks}),
            rollout_func=self._rollout,
            reward_funcs=self._reward,
            **kwargs,
        )
        # Not where the update differs from sampling, or where memory is to be saved.
        repeats_sampling = args.disable_dropout and not args.use_vllm and not args.activation_checkpointing
        self.tape = network.new_tape(batch_tokens) if repeats_sampling else None
        # Scoring runs inside the wrapped model's forward, where DDP and autocast expect it.
        forward = network.causal.forward
        network.causal.forward = lambda *a, run=None, **k: run() if run else forward(*a, **k)

    def _rollout(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        self.model.eval()
        try:
            with self.network.taped(self.tape):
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
        """This process's rewards, rescaled together with those of the other processes."""
        rewards = rescaled(gather_object(self.batch.rewards), self.num_generations, self.scale_rewards)
        count = len(self.batch.rewards)
        start = self.accelerator.process_index * count
        return rewards[start : start + count]

    def _zero_tied_groups(self, advantages: Tensor) -> None:
        """Sets the advantages of tied groups to 0, in place. What TRL computed for them is rounding error."""
        for group in self._groups():
            if is_tied([self.batch.rewards[row] for row in group]):
                advantages[group.start : group.stop] = 0

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        model.train()
        self._rows, accelerator = None, self.accelerator
        whole = self._generate_and_score_completions(inputs)
        self._zero_tied_groups(whole["advantages"])
        batch, loss = self.batch, torch.zeros((), device=accelerator.device)
        idle = self._without_gradient(whole["advantages"].tolist())
        parts = self._micro_batches(idle) + self._micro_batches(set(range(len(batch.rows))) - idle)
        for rows in parts:
            part = {name: value[rows] if value.dim() else value for name, value in whole.items()}
            self._rows, self._share = [batch.rows[index] for index in rows], self._share_of(part, whole)
            # The last backward pass is the one that joins the processes' gradients, so there always is one.
            if rows is not parts[-1] and rows[0] in idle:
                with torch.no_grad():
                    self._compute_loss(model, part)
                continue
            with contextlib.nullcontext() if rows is parts[-1] else accelerator.no_sync(model):
                loss += super().training_step(model, part, num_items_in_batch)
        if self.tape:
            self.tape.forget()
        found = accelerator.gather(torch.tensor([[batch.entropy, batch.logprob_gap]], device=accelerator.device))
        batch.entropy = float(found[:, 0].sum() / whole["num_items_in_batch"].clamp(min=1))
        batch.logprob_gap, batch.advantages = float(found[:, 1].max()), accelerator.gather(whole["advantages"]).tolist()
        return loss

    def _groups(self) -> list[range]:
        size = self.num_generations
        return [range(start, start + size) for start in range(0, len(self.batch.rows), size)]

    def _without_gradient(self, advantages: list[float]) -> set[int]:
        """The rows of tied groups that no other term of the loss reaches. They are scored only for the metrics."""

        def is_idle(row: int) -> bool:
            is_explored = self.exploration and any(choice.allowed.ids for choice in self.batch.rows[row].choices)
            return not (advantages[row] or is_explored or self.beta or self.entropy_bonus)

        return {row for group in self._groups() if all(map(is_idle, group)) for row in group}

    def _micro_batches(self, rows: Container[int]) -> list[list[int]]:
        groups = [group for group in self._groups() if group[0] in rows]
        needed = PrefixTree.of(self.batch.rows[row].needed for group in groups for row in group)
        # From the tape, only one layer's activations are held at a time, and larger batches repeat fewer prefixes.
        batches = REPLAYED_BATCHES if self.tape and self.tape.places(needed) else 1
        return micro_batches(self.network, self.batch.rows, groups, batches * self.batch_tokens)

    def _share_of(self, part: dict[str, Tensor], whole: dict[str, Tensor]) -> float:
        """The weight of a micro-batch, where TRL's loss is a mean over it and not a sum."""
        if self.loss_type == "bnpo":
            tokens = [float((each["tool_mask"] * each["completion_mask"]).sum()) for each in (part, whole)]
            return tokens[0] / max(tokens[1], 1)
        return len(part["advantages"]) / len(whole["advantages"]) if self.loss_type in MEAN_OVER_ROWS else 1.0

    def _prepare_inputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """TRL's own would shuffle the groups apart."""
        return inputs

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **kwargs: Any
    ) -> tuple[Tensor, Tensor | None, None]:
        def score(rows: list[Row]) -> Scores:
            def run() -> tuple[Tensor, ...]:
                scores = score_rows(self.network, rows, logits_to_keep, self.temperature, bool(self.entropy_bonus))
                return tuple(vars(scores).values())

            return Scores(*model(run=run))

        if self._rows is None:  # The reference policy, over the whole batch.
            reference = torch.zeros(len(input_ids), logits_to_keep, device=input_ids.device)
            for rows in self._micro_batches(range(len(input_ids))):
                reference[rows] = score([self.batch.rows[index] for index in rows]).log_probabilities
            return reference, None, None
        with self.network.taped(self.tape):
            self._scores = score(self._rows)
        return self._scores.log_probabilities, self._scores.entropies.detach(), None

    def _compute_loss(self, model: Any, inputs: dict[str, Tensor]) -> Tensor:
        """TRL's loss, plus exploration.

        The term pulls closed choices toward an even spread. Unlike an entropy bonus, its pull does not
        fade as a choice becomes rare, and it leaves free text alone.
        """
        with self._alone():
            loss, scores = super()._compute_loss(model, inputs), self._scores
        # With `mask_truncated_completions`, this leaves out whole rows.
        mask = inputs["tool_mask"] * inputs["completion_mask"]
        gaps = (scores.log_probabilities.detach() - inputs["sampling_per_token_logps"]) * mask
        self.batch.logprob_gap = max(self.batch.logprob_gap, float(gaps.abs().nan_to_num().max()))
        entropy = (scores.entropies * mask).sum()
        self.batch.entropy += float(entropy.detach())
        bonus = self.exploration * (scores.spreads * mask).sum() + self.entropy_bonus * entropy
        return self._share * loss - bonus * self.accelerator.num_processes / inputs["num_items_in_batch"].clamp(min=1)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """TRL's loss gathers metrics from all processes, which here differ in their micro-batches. None is used."""
        self.accelerator.gather = self.accelerator.reduce = lambda values, *_, **__: values
        try:
            yield
        finally:
            del self.accelerator.gather, self.accelerator.reduce

    def store_flos(self) -> None:
        """Saving would sum a count over all processes here, and the others are waiting for orders."""

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Checkpoints are written by `save_checkpoint` alone, so that a half-written one is never used."""

    def save_checkpoint(self) -> None:
        """Process 0 calls this alone: under DDP it holds all that there is to save."""
        super(GRPOTrainer, self)._save_checkpoint(self.model, None)
