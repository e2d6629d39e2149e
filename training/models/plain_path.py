"""The plain path: a model run through the public interfaces of torch, transformers and PEFT.

`PlainPath` names every point at which `training.models.fast` can save time or memory, and does the ordinary thing at
each. Both paths compute the same log-probabilities and gradients, up to rounding.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear, Module

from training.models.prefix_tree import PrefixTree

MASK_ALIGNMENT = 8  # On CUDA, SDPA pads a copy of a mask in every layer, unless its rows start at multiples of this.

# Returns the keyword arguments that make a forward pass over some nodes attend along the tree.
TreeAttention = Callable[[PrefixTree, range, torch.dtype, torch.device], dict[str, Any]]


class Activations(Protocol):
    """What the sampler's forward passes computed, kept for the update. See `fast/activation_cache.py`."""

    max_nodes: int  # how many nodes of the sampler's tree it can hold
    max_batch_tokens: int  # how large a micro-batch may be, if the cache covers it

    def recording(self, tree: PrefixTree, nodes: range) -> AbstractContextManager[None]:
        """Within it, a forward pass over these nodes of the sampler's tree is recorded."""

    def replaying(self, tree: PrefixTree, device: torch.device) -> AbstractContextManager[None]:
        """Within it, a forward pass over the whole tree reads the recorded values, if the cache covers the tree."""

    def covers(self, tree: PrefixTree) -> bool:
        """Whether every node of the tree was recorded."""

    def clear(self) -> None:
        """Drops what was recorded. Call after each optimiser step."""


def additive_mask(tree: PrefixTree, nodes: range, keys: np.ndarray, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Returns a matrix of `nodes` by `keys` to add to attention scores: 0, or the lowest float where masked."""
    is_masked = torch.from_numpy(~tree.attention_mask(nodes, keys)).to(device)
    row_stride = math.ceil(len(keys) / MASK_ALIGNMENT) * MASK_ALIGNMENT if device.type == "cuda" else len(keys)
    mask = torch.zeros(len(nodes), row_stride, dtype=dtype, device=device)[:, : len(keys)]
    return mask.masked_fill_(is_masked, torch.finfo(dtype).min)


def masked_attention(tree: PrefixTree, nodes: range, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
    """A `TreeAttention` that gives the model's own attention one 4D mask, over all nodes so far."""
    mask = additive_mask(tree, nodes, np.arange(nodes.stop), dtype, device)
    return {"attention_mask": mask[None, None]}


class PlainPath:
    def load_with_16_bit_storage(self, folder: Path, load: Callable[..., Any]) -> Any | None:
        """Returns `load(dtype=...)` as a model that stores 16 bits and computes in fp32, or None if it cannot."""
        return None

    def prepare_adapters(self, model: Module) -> None:
        """Called once PEFT has added an adapter to the model."""

    def choose_attention_kernels(self) -> None:
        """Called before a model's first pass."""

    def compute_dtype(self, layer: Linear) -> torch.dtype:
        """Returns the type of the layer's inputs and outputs."""
        return layer.weight.dtype

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Multiplies by the output layer's weight, or by some of its rows."""
        return torch.nn.functional.linear(inputs, weight, bias)

    def tree_attentions(self, causal_lm: Any) -> list[TreeAttention]:
        """Returns the ways of attending along a tree to try on this model, the quickest first."""
        return [masked_attention]

    def activation_caches(self, decoder: Module, batch_tokens: int) -> list[Activations]:
        """Returns the activation caches to try on this model, the smallest first."""
        return []
