"""Puts each part of the fast path in the place of its plain counterpart."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module

from training.models.fast import matmul
from training.models.fast.activation_cache import ActivationCache
from training.models.fast.attention import avoid_cudnn_attention, block_attention, enable_block_attention
from training.models.fast.fused_lora import fuse_adapters
from training.models.fast.storage import Linear16Bit, checkpoint_16_bit_dtype, compute_in_fp32
from training.models.plain_path import Activations, PlainPath, TreeAttention, masked_attention


class FastPath(PlainPath):
    def load_with_16_bit_storage(self, folder: Path, load: Callable[..., Any]) -> Any | None:
        dtype = checkpoint_16_bit_dtype(folder)
        if dtype is None:
            return None
        model = load(dtype=dtype)
        return model if compute_in_fp32(model) else None

    def prepare_adapters(self, model: Module) -> None:
        fuse_adapters(model)

    def choose_attention_kernels(self) -> None:
        avoid_cudnn_attention()

    def compute_dtype(self, layer: Linear) -> torch.dtype:
        return torch.float32 if isinstance(layer, Linear16Bit) else layer.weight.dtype

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return matmul.linear(inputs, weight, bias)

    def tree_attentions(self, causal_lm: Any) -> list[TreeAttention]:
        enable_block_attention(causal_lm)
        return [block_attention, masked_attention]

    def activation_caches(self, decoder: Module, batch_tokens: int) -> list[Activations]:
        return [
            ActivationCache(decoder, batch_tokens, skip_last_matmul=True),
            ActivationCache(decoder, batch_tokens, skip_last_matmul=False),
        ]
