"""The GRPO update: TRL's loss on micro-batches of a prefix tree, plus a term that keeps closed choices in play."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from training.learning.config import grpo_config
from training.learning.learner import Metrics, Row, Target
from training.learning.log_probs import Scorer, Scores, padded
from training.learning.micro_batches import Item, micro_batches, sequences_of
from training.learning.muon import muon
from training.learning.processes import Processes
from training.learning.trl_adapter import MEAN_OVER_ROWS, TrlAdapter
from training.models.lora_targets import has_unused_weights
from training.models.network import Network
from training.models.prefix_tree import PrefixTree
from training.spec.run_spec import RunSpec

EMPTY_ROW = Row([], [])


@dataclasses.dataclass(frozen=True)
class _StepSize:
    """What the loss of a micro-batch is divided by."""

    rows: int
    choices: int
    own_choices: int  # those of this process
    targets: int


class GrpoLearner:
    """A `Learner`. With the default `loss_type`, the loss over the N choices of a step is

        (exploration * sum of KL(uniform || policy) at closed choices - sum of advantage * ratio at all choices) / N

    The ratio is 1 in value, since each step is on-policy, and has the gradient of the log-probability. Unlike an
    entropy bonus, the exploration term does not fade as a choice becomes rare, and it leaves free text alone.

    The mean loss of the step's targets, if search has found any, is added to that.

    Under DDP, every process is given all rows and learns from its own groups.
    """

    def __init__(
        self,
        network: Network,
        tokenizer: Any,
        spec: RunSpec,
        output: Path,
        processes: Processes,
        checkpoint: Path | None = None,
    ) -> None:
        config = grpo_config(spec, str(output), processes.count)
        if processes.count > 1 and has_unused_weights(network.model):
            config.ddp_find_unused_parameters = True  # Otherwise DDP waits for their gradients, and fails at step 2.
        self.network = network
        self.processes = processes
        self.exploration = spec.train.exploration
        self.batch_tokens = spec.train.batch_tokens
        # TRL's entropy bonus is a mean over one micro-batch. It is added here instead, as a mean over the step.
        self.entropy_coef = config.entropy_coef
        config.entropy_coef = 0.0
        self.scorer = Scorer(network, config.temperature, differentiate_entropy=bool(self.entropy_coef))
        optimiser = muon(network.model, config) if spec.train.optimiser == "muon" else None
        self.trl = TrlAdapter(self.scorer, tokenizer, config, checkpoint, optimiser)
        network.model.eval()
        # The sampler's activations serve the update only if both make the same pass, and if there is memory to spare.
        can_reuse = config.disable_dropout and not config.use_vllm and not config.activation_checkpointing
        self.activations = network.new_activation_cache(self.batch_tokens) if can_reuse else None

    @property
    def step(self) -> int:
        return self.trl.step

    def update(self, rows: Sequence[Row], targets: Sequence[Target] = ()) -> Metrics:
        if self.trl.config.mask_truncated_completions:
            rows = [dataclasses.replace(row, choices=[]) if row.is_truncated else row for row in rows]
        own = [row for row in rows if self.processes.owns(row.group)]
        size = _StepSize(len(rows), _count_choices(rows), _count_choices(own), len(targets))
        own_targets = [target for target in targets if self.processes.owns(target.group)]

        self.network.model.train()
        try:
            metrics = self._backward([*own, *own_targets] or [EMPTY_ROW], size)
        finally:
            self.network.model.eval()
        self.trl.optimiser_step()
        if self.activations:
            self.activations.clear()

        shares = self.processes.gather(metrics)
        return Metrics(
            loss=sum(share.loss for share in shares) / len(shares),
            entropy=sum(share.entropy for share in shares),
            logprob_gap=max(share.logprob_gap for share in shares),
        )

    def save_checkpoint(self) -> None:
        self.trl.save_checkpoint()

    def _backward(self, items: Sequence[Item], size: _StepSize) -> Metrics:
        """Accumulates the gradient of this process's rows and targets, and returns their part of the step's metrics."""
        groups = defaultdict(list)
        for item in items:
            groups[item.group].append(item)
        idle = self._micro_batches([group for group in groups.values() if not self._has_gradient(group)])
        active = self._micro_batches([group for group in groups.values() if self._has_gradient(group)])
        if not active:
            active.append(idle.pop())  # DDP averages gradients in a backward pass, so each process must make one.

        parts = []
        for batch in idle:
            rows, _ = _split(batch)
            with torch.no_grad():
                parts.append(self._metrics(rows, self.scorer(rows, self.activations), 0.0, size))
        for batch in active:
            is_last = batch is active[-1]
            with contextlib.nullcontext() if is_last else self.trl.accelerator.no_sync(self.trl.scorer):
                parts.append(self._backward_batch(*_split(batch), size))
        return Metrics(
            loss=sum(part.loss for part in parts),
            entropy=sum(part.entropy for part in parts),
            logprob_gap=max(part.logprob_gap for part in parts),
        )

    def _backward_batch(self, rows: Sequence[Row], targets: Sequence[Target], size: _StepSize) -> Metrics:
        reference = self._reference_log_probs(rows)
        target_rows = [row for target in targets for row in target.rows]
        all_scores = self.trl.scorer([*rows, *target_rows], self.activations)
        width = max(1, *(len(row.choices) for row in rows))
        scores = Scores(*(tensor[: len(rows), :width] for tensor in all_scores))
        loss = self._loss(rows, scores, reference, size)
        if targets:
            reply_log_probs = all_scores.log_probs[len(rows) :].sum(-1)
            loss = loss + _target_loss(targets, reply_log_probs) * self.processes.count / size.targets
        self.trl.accelerator.backward(loss)
        return self._metrics(rows, scores, loss.item(), size)

    def _has_gradient(self, group: Sequence[Item]) -> bool:
        """A tied group has none, unless a term other than the advantage reaches it."""
        rows, targets = _split(group)
        if targets or self.trl.config.beta or self.entropy_coef or any(row.advantage for row in rows):
            return True
        return bool(self.exploration) and any(choice.allowed.ids for row in rows for choice in row.choices)

    def _micro_batches(self, groups: Sequence[Sequence[Item]]) -> list[list[Item]]:
        max_tokens = self.batch_tokens
        sequences = sequences_of(item for group in groups for item in group)
        if self.activations and self.activations.covers(PrefixTree.of(sequences)):
            # Only one layer's activations are held at a time, and larger batches repeat fewer prefixes.
            max_tokens = self.activations.max_batch_tokens
        return micro_batches(self.network, groups, max_tokens)

    @torch.no_grad()
    def _reference_log_probs(self, batch: Sequence[Row]) -> Tensor | None:
        if not self.trl.config.beta:
            return None
        with self.trl.reference_policy():
            return self.scorer(batch).log_probs

    def _loss(self, batch: Sequence[Row], scores: Scores, reference: Tensor | None, size: _StepSize) -> Tensor:
        """This micro-batch's term of the loss. The terms add up, and DDP then divides by the number of processes."""
        device = self.network.device
        advantages = torch.tensor([row.advantage for row in batch], device=device)
        mask = padded([[1.0] * len(row.choices) for row in batch], device)
        policy_loss = self.trl.loss(scores, advantages, mask, self._sampled_log_probs(batch), reference, size.choices)
        regulariser = self.exploration * scores.kl_from_uniform.sum() - self.entropy_coef * scores.entropies.sum()
        return self._weight(batch, size) * policy_loss + regulariser * self.processes.count / max(size.choices, 1)

    def _weight(self, batch: Sequence[Row], size: _StepSize) -> float:
        """Turns those of TRL's losses that are a mean over the micro-batch into a term of the mean over the step."""
        loss_type = self.trl.config.loss_type
        if loss_type == "bnpo":
            return _count_choices(batch) / max(size.own_choices, 1)
        if loss_type in MEAN_OVER_ROWS:
            return len(batch) * self.processes.count / max(size.rows, 1)
        return 1.0

    def _sampled_log_probs(self, batch: Sequence[Row]) -> Tensor:
        return padded([[choice.log_prob for choice in row.choices] for row in batch], self.network.device)

    @torch.no_grad()
    def _metrics(self, batch: Sequence[Row], scores: Scores, loss: float, size: _StepSize) -> Metrics:
        gaps = (scores.log_probs - self._sampled_log_probs(batch)).abs().nan_to_num()  # vLLM may give NaN.
        return Metrics(loss, scores.entropies.sum().item() / max(size.choices, 1), gaps.max().item())


def _split(items: Sequence[Item]) -> tuple[list[Row], list[Target]]:
    """TRL's loss needs a row, so a batch of targets alone gets an empty one."""
    rows = [item for item in items if isinstance(item, Row)]
    return rows or [EMPTY_ROW], [item for item in items if isinstance(item, Target)]


def _target_loss(targets: Sequence[Target], reply_log_probs: Tensor) -> Tensor:
    """The sum over targets of -weight * log(sum of utility * probability), given the log-probability of each row."""
    of_each = reply_log_probs.split([len(target.rows) for target in targets])
    losses = [
        -target.weight * (log_probs + log_probs.new_tensor(target.utilities).log()).logsumexp(0)
        for target, log_probs in zip(targets, of_each, strict=True)
    ]
    return torch.stack(losses).sum()


def _count_choices(rows: Sequence[Row]) -> int:
    return sum(len(row.choices) for row in rows)
