"""Products with frozen weights, and with the adapters beside them.

Most checkpoints hold 16 bits a weight, and most CPUs are quick only in 32. A narrow model keeps its matrices as they
are stored and widens a block at a time as it multiplies: the arithmetic of fp32, in half the memory.
"""

import threading
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor
from torch.nn import Embedding, Identity, Linear, Module

MANY_ROWS = 700  # From here, one product is as quick as a batch.
BLOCK_WEIGHTS = 2**20  # Widened, a block still fits in the processor's cache.
# PyTorch's BLAS leaves AVX-512 unused on AMD's processors, and oneDNN does not. The choice is by the processor and
# never by timing, so that a run repeats exactly.
USE_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
FEW_ROWS = 8  # Below this, calling oneDNN costs more than it saves.


def onednn_linear(rows: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")


class _Scratch(threading.local):
    """Room for one widened block. Its views are kept, since a pass of few tokens is mostly such small calls."""

    def __init__(self) -> None:
        self.room, self.views = torch.empty(0), lru_cache(64)(self._views)

    def _views(self, shape: torch.Size, transposed: bool, threads: int) -> tuple[Tensor, Tensor]:
        if len(self.room) < shape.numel():
            self.room = torch.empty(max(shape.numel(), BLOCK_WEIGHTS), dtype=torch.float32)
        block = self.room[: shape.numel()].view(shape)
        matrix = block.T if transposed else block
        return block, matrix.unflatten(1, (1 if matrix.shape[1] % threads else threads, -1)).transpose(0, 1)

    def times(self, rows: Tensor, narrow: Tensor, transposed: bool) -> Tensor:
        """As a batch, with some columns for each thread: BLAS shares out one product of few rows badly."""
        block, shares = self.views(narrow.shape, transposed, torch.get_num_threads() if len(rows) < MANY_ROWS else 1)
        block.copy_(narrow)
        if USE_ONEDNN and len(rows) >= FEW_ROWS:
            return onednn_linear(rows, block if transposed else block.T)
        return torch.bmm(rows.expand(shares.shape[0], -1, -1), shares).transpose(0, 1).flatten(1)


_scratch = _Scratch()


def _block_rows(weight: Tensor) -> int:
    return max(1, BLOCK_WEIGHTS // weight.shape[1] // 64) * 64


def _forward(inputs: Tensor, weight: Tensor) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    if weight.numel() <= BLOCK_WEIGHTS:
        output = _scratch.times(rows, weight, transposed=True)
    else:
        output = torch.cat([_scratch.times(rows, each, True) for each in weight.split(_block_rows(weight))], dim=1)
    return output.view(*inputs.shape[:-1], weight.shape[0])


def _backward(gradient: Tensor, weight: Tensor) -> Tensor:
    if gradient.dtype == weight.dtype:
        return gradient @ weight
    size = _block_rows(weight)
    blocks = zip(gradient.reshape(-1, weight.shape[0]).split(size, dim=1), weight.split(size), strict=True)
    total = reduce(Tensor.add_, (_scratch.times(rows, block, transposed=False) for rows, block in blocks))
    return total.view(*gradient.shape[:-1], weight.shape[1])


class FrozenProduct(torch.autograd.Function):
    """`inputs` times a frozen `weight`, as `result` gives it. Only the weight is kept for the backward pass."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, result: Callable[[Tensor], Tensor]) -> Tensor:
        context.weight = weight
        return result(inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _backward(gradients[0], context.weight), None, None


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """In the type of the inputs."""
    if inputs.dtype == weight.dtype:
        return torch.nn.functional.linear(inputs, weight, bias)
    result = partial(_forward, weight=weight)
    product = FrozenProduct.apply(inputs, weight, result) if inputs.requires_grad else result(inputs)
    return product if bias is None else product + bias


class NarrowLinear(Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dtype != torch.float32:
            raise TypeError("The model rounds its activations to the type of its weights.")
        return linear(inputs, self.weight, self.bias)


class NarrowEmbedding(Embedding):
    def forward(self, ids: Tensor) -> Tensor:
        return super().forward(ids).float()


NARROW: dict[type, type] = {Linear: NarrowLinear, Embedding: NarrowEmbedding}


def compute_in_fp32(model: Module) -> bool:
    """Makes a model that was loaded in 16 bits narrow. If that would not equal fp32, says so and leaves it unusable."""
    if any(buffer.is_floating_point() and buffer.dtype != torch.float32 for buffer in model.buffers()):
        return False
    for module in model.requires_grad_(False).modules():
        for weight in module.parameters(recurse=False):
            if weight.dim() < 2 or type(module) not in NARROW:
                weight.data = weight.data.float()
        module.__class__ = NARROW.get(type(module), type(module))
    try:
        return model(input_ids=torch.tensor([[0, 1]]), use_cache=False).logits.dtype == torch.float32
    except (RuntimeError, TypeError):
        return False


class _QuickLora(lora.Linear):
    """PEFT's layer, with the adapter's product added in one step. What is unusual is left to PEFT."""

    def forward(self, inputs: Tensor, *arguments: Any, **options: Any) -> Tensor:
        name, *others = self.active_adapters or [""]
        if arguments or options or others or self.disable_adapters or self.merged or name not in self.scaling:
            return super().forward(inputs, *arguments, **options)
        down, up = self.lora_A[name].weight, self.lora_B[name].weight
        if inputs.dtype != down.dtype or (self.training and type(self.lora_dropout[name]) is not Identity):
            return super().forward(inputs)
        base, low = self.get_base_layer()(inputs), torch.nn.functional.linear(inputs.flatten(0, -2), down)
        add = Tensor.addmm if torch.is_grad_enabled() else Tensor.addmm_
        return add(base.flatten(0, -2), low, up.T, alpha=self.scaling[name]).view(base.shape)


def quicken_adapters(model: Any) -> Any:
    for module in model.modules():
        if type(module) is lora.Linear and not module.lora_variant and not any(module.lora_bias.values()):
            module.__class__ = _QuickLora
    return model
