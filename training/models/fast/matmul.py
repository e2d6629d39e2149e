"""Multiplies fp32 activations by frozen weights that are stored in 16 bits.

Most checkpoints hold 16 bits a weight, and most CPUs are quick only in 32. Converting the whole model would double its
memory. So a matrix W stays as it is stored, and is converted one block of rows W_b at a time, as it is multiplied:

    forward    y     = x W^T     = the blocks x fp32(W_b)^T, side by side
    backward   dL/dx = dL/dy W   = the sum over blocks of dL/dy_b fp32(W_b)

Every bf16 or fp16 value is exactly an fp32 value, so this is the arithmetic of an fp32 model in half its memory. For
example, an output layer of 49,152 by 576 takes 57 MB and not 113. It goes through one buffer of 4 MB in 28 blocks of up
to 1,792 rows. W is frozen, so there is no dL/dW to compute, and x need not be kept for the backward pass.
"""

import os
import threading
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

MAX_BLOCK_WEIGHTS = 2**20  # In fp32, a block still fits in the processor's cache.
BLOCK_ROW_MULTIPLE = 64
MIN_UNSPLIT_ROWS = 700  # From this many rows of x, BLAS shares one matmul well among its threads.
# PyTorch's BLAS leaves AVX-512 unused on AMD's processors, and oneDNN does not. On Intel's, the BLAS is the quicker.
# The choice is by the processor and never by timing, so that a run repeats exactly.
USE_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "Intel" not in str(torch.cpu.get_capabilities().get("cpu_name"))
)
MIN_ONEDNN_ROWS = 8  # Below this, calling oneDNN costs more than it saves.
# oneDNN compiles a kernel for each shape, and both it and PyTorch keep the last 1,024. Nearly every pass over a tree
# has a new number of rows, so those would take most of a gigabyte. One pass needs a few dozen.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`torch.nn.functional.linear`, which also takes fp32 inputs with a frozen weight of 16 bits."""
    if inputs.dtype == weight.dtype:
        return torch.nn.functional.linear(inputs, weight, bias)
    if inputs.requires_grad:
        output = FrozenMatmul.apply(inputs, weight, partial(_forward, weight=weight))
    else:
        output = _forward(inputs, weight)
    return output if bias is None else output + bias


class FrozenMatmul(torch.autograd.Function):
    """y = x W^T for a frozen W, with the gradient dL/dx = dL/dy W.

    That gradient needs neither x nor y. So the value of y is left to `compute`, which may multiply or look it up.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.weight = weight
        return compute(inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _backward(gradients[0], ctx.weight), None, None


def _forward(inputs: Tensor, weight: Tensor) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    if weight.numel() <= MAX_BLOCK_WEIGHTS:
        output = _buffer.matmul(rows, weight, transpose=True)
    else:
        blocks = weight.split(_rows_per_block(weight))
        output = torch.cat([_buffer.matmul(rows, block, transpose=True) for block in blocks], dim=1)
    return output.view(*inputs.shape[:-1], weight.shape[0])


def _backward(gradient: Tensor, weight: Tensor) -> Tensor:
    if gradient.dtype == weight.dtype:
        return gradient @ weight
    size = _rows_per_block(weight)
    gradient_blocks = gradient.reshape(-1, weight.shape[0]).split(size, dim=1)
    pairs = zip(gradient_blocks, weight.split(size), strict=True)
    terms = (_buffer.matmul(rows, block, transpose=False) for rows, block in pairs)
    return reduce(Tensor.add_, terms).view(*gradient.shape[:-1], weight.shape[1])


def _rows_per_block(weight: Tensor) -> int:
    rows_that_fit = MAX_BLOCK_WEIGHTS // weight.shape[1]
    return max(1, rows_that_fit // BLOCK_ROW_MULTIPLE) * BLOCK_ROW_MULTIPLE


def onednn_linear(rows: Tensor, weight: Tensor) -> Tensor:
    """Returns `rows @ weight.T`, from the private oneDNN operator that `torch.compile` uses."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")


class _Views(NamedTuple):
    block: Tensor  # the buffer, in the shape of a block of weights
    column_groups: Tensor  # the same memory as the matmul's right operand, cut into a batch of columns for each thread


class _Fp32Buffer(threading.local):
    """Each Python thread's memory for one converted block."""

    def __init__(self) -> None:
        self.memory = torch.empty(0)
        # A pass over few tokens is mostly such small calls, so the views are made once for each shape.
        self.views = lru_cache(64)(self._views)

    def matmul(self, rows: Tensor, weight: Tensor, transpose: bool) -> Tensor:
        """Returns `rows @ weight` in fp32, or with `transpose`, `rows @ weight.T`."""
        # BLAS shares a matmul of few rows badly among its threads, but a batch of matmuls well.
        threads = torch.get_num_threads() if len(rows) < MIN_UNSPLIT_ROWS else 1
        block, column_groups = self.views(weight.shape, transpose, threads)
        block.copy_(weight)
        if USE_ONEDNN and len(rows) >= MIN_ONEDNN_ROWS:
            return onednn_linear(rows, block if transpose else block.T)
        batch = rows.expand(column_groups.shape[0], -1, -1)
        return torch.bmm(batch, column_groups).transpose(0, 1).flatten(1)

    def _views(self, shape: torch.Size, transpose: bool, threads: int) -> _Views:
        if len(self.memory) < shape.numel():
            self.memory = torch.empty(max(shape.numel(), MAX_BLOCK_WEIGHTS), dtype=torch.float32)
        block = self.memory[: shape.numel()].view(shape)
        operand = block.T if transpose else block
        groups = threads if operand.shape[1] % threads == 0 else 1
        return _Views(block, operand.unflatten(1, (groups, -1)).transpose(0, 1))


_buffer = _Fp32Buffer()
