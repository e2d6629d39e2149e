"""envlab's default loss as a formula on a model's ordinary, padded logits: the reference for its gradient."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from training.learning.learner import Row


@dataclass
class PlainScores:
    """One entry for each choice, in the order of the rows. `table` is -inf where a token is not allowed."""

    table: Tensor
    chosen: Tensor


def plain_log_probabilities(model: Any, rows: Sequence[Row], temperature: float) -> PlainScores:
    """Scores each choice over its allowed tokens, from one ordinary forward pass over the padded rows."""
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row.ids) for row in rows], batch_first=True)
    mask = torch.arange(ids.shape[1]) < torch.tensor([[len(row.ids)] for row in rows])
    cells = [(index, choice) for index, row in enumerate(rows) for choice in row.choices]
    positions = sorted({choice.position - 1 for _, choice in cells})
    inputs = {"input_ids": ids, "attention_mask": mask, "logits_to_keep": torch.tensor(positions)}
    logits = model(**{name: tensor.to(model.device) for name, tensor in inputs.items()}, use_cache=False).logits
    logits = logits[[index for index, _ in cells], [positions.index(choice.position - 1) for _, choice in cells]]
    allowed = torch.zeros(logits.shape, dtype=torch.bool)
    for number, (_, choice) in enumerate(cells):
        tokens = list(choice.allowed.ids) or torch.from_numpy(choice.allowed.mask(logits.shape[1]))
        allowed[number, tokens] = True
    table = (logits.float() / temperature).masked_fill(~allowed.to(model.device), -torch.inf).log_softmax(-1)
    chosen = [rows[index].ids[choice.position] for index, choice in cells]
    return PlainScores(table, table[range(len(cells)), chosen])


def plain_loss(scores: PlainScores, rows: Sequence[Row], exploration: float) -> Tensor:
    """Over the N choices of the rows, this is

    (exploration * sum over closed choices of KL(uniform || policy) - sum over choices of advantage * ratio) / N
    """
    choices = [choice for row in rows for choice in row.choices]
    divergence = scores.chosen.new_zeros(())
    for number, choice in enumerate(choices):
        if choice.allowed.ids:
            policy = scores.table[number, list(choice.allowed.ids)]
            uniform = torch.full_like(policy, 1 / len(policy))
            divergence = divergence + (uniform * (uniform.log() - policy)).sum()
    advantages = scores.chosen.new_tensor([row.advantage for row in rows for _ in row.choices])
    ratios = (scores.chosen - scores.chosen.detach()).exp()
    return (exploration * divergence - (advantages * ratios).sum()) / len(choices)


def flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())
