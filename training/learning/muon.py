"""Muon (Jordan et al., 2024), which gives each direction of a matrix's gradient about the same length.

Early in a run, one direction dominates: make some action likelier in every state. AdamW swings along it for dozens of
steps, before it takes up the faint ones that tell the states apart.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from trl import GRPOConfig

from envs.core.errors import EnvlabError

MOMENTUM = 0.8  # Its usual 0.95 would remember a third of a short run.
ADAMW_RMS = 0.2  # An update is scaled to the root mean square that AdamW's usually has.


class BatchedMuon(torch.optim.Muon):
    """PyTorch's Muon, with all matrices of one shape in one batch, and in their own precision.

    PyTorch takes an adapter's hundreds of matrices one at a time, in bf16. On a CPU that has to emulate bf16, that
    takes an eighth of a training step.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for shape, weights in by_shape.items():
                directions = torch.stack([self._nesterov(weight, group["momentum"]) for weight in weights])
                rate = group["lr"] * ADAMW_RMS * math.sqrt(max(shape))
                for weight, update in zip(weights, _orthogonalised(directions, group), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=rate)

    def _nesterov(self, weight: Any, momentum: float) -> Tensor:
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        return weight.grad.lerp(state["momentum_buffer"].lerp_(weight.grad, 1 - momentum), momentum)


def _orthogonalised(matrices: Tensor, group: dict[str, Any]) -> Tensor:
    """Newton-Schulz iteration, which moves each singular value s toward 1 by s <- a s + b s^3 + c s^5."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT, group).mT
    a, b, c = group["ns_coefficients"]
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = matrices @ matrices.mT
        matrices = a * matrices + (b * gram + c * gram @ gram) @ matrices
    return matrices


def muon(model: torch.nn.Module, config: GRPOConfig) -> torch.optim.Optimizer:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if any(weight.dim() != 2 for weight in weights):
        raise EnvlabError(
            "Muon trains only matrices, and this adapter has other weights. Set `train.optimiser` to adamw."
        )
    return BatchedMuon(weights, config.learning_rate, config.weight_decay, MOMENTUM)
