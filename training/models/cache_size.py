"""How much memory a model's KV cache takes, measured on a pass over a few tokens."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache

TRIAL_IDS = [[5, 6]]


@dataclass(frozen=True)
class CacheSize:
    layers: tuple[tuple[int, float], ...]  # for each attention layer, the bytes of one token, and its window
    state_bytes: int  # of one sequence, in all recurrent and convolutional layers

    @property
    def token_bytes(self) -> int:
        return sum(token_bytes for token_bytes, _ in self.layers)

    def sequence_bytes(self, length: int) -> float:
        return self.state_bytes + sum(token_bytes * min(length, window) for token_bytes, window in self.layers)


@torch.no_grad()
def measure_cache(causal_lm: Any) -> CacheSize:
    """A model that does not use transformers' `Cache` has a size of 0."""
    cache = DynamicCache(config=causal_lm.config)
    causal_lm.base_model(input_ids=torch.tensor(TRIAL_IDS, device=causal_lm.device), cache=cache, use_cache=True)
    layers = []
    state_bytes = 0
    for layer in cache.layers:
        if getattr(layer, "keys", None) is not None:
            token_bytes = (layer.keys.nbytes + layer.values.nbytes) // layer.keys.shape[-2]
            layers.append((token_bytes, getattr(layer, "sliding_window", math.inf)))
        for name in ("conv_states", "recurrent_states"):
            state_bytes += sum(state.nbytes for state in getattr(layer, name, {}).values() if state is not None)
    return CacheSize(tuple(layers), state_bytes)
