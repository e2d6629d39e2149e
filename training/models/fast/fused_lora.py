"""PEFT's LoRA layer, with fewer passes over its output.

In y = base(x) + scaling * (x A^T) B^T, PEFT multiplies by B, scales and adds in three operations. `addmm` is all three.
"""

from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor
from torch.nn import Identity, Module


class FusedLoraLinear(lora.Linear):
    """Handles one active, unmerged adapter without dropout. Every other case is left to PEFT."""

    def forward(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        active = self.active_adapters
        has_one_adapter = len(active) == 1 and active[0] in self.scaling
        if args or kwargs or not has_one_adapter or self.disable_adapters or self.merged:
            return super().forward(inputs, *args, **kwargs)
        name = active[0]
        lora_a = self.lora_A[name].weight
        lora_b = self.lora_B[name].weight
        has_dropout = self.training and type(self.lora_dropout[name]) is not Identity
        if has_dropout or inputs.dtype != lora_a.dtype:
            return super().forward(inputs)

        base = self.get_base_layer()(inputs)
        low_rank = torch.nn.functional.linear(inputs.flatten(0, -2), lora_a)
        addmm = Tensor.addmm if torch.is_grad_enabled() else Tensor.addmm_
        return addmm(base.flatten(0, -2), low_rank, lora_b.T, alpha=self.scaling[name]).view(base.shape)


def fuse_adapters(model: Module) -> None:
    """Changes the class of each plain LoRA layer in place. Variants such as DoRA, and those with a bias, stay."""
    for module in model.modules():
        if not isinstance(module, lora.Linear) or type(module) is not lora.Linear:
            continue
        if not module.lora_variant and not any(module.lora_bias.values()):
            module.__class__ = FusedLoraLinear
