"""The sampler's memory: keys, values and hidden states for every node of one prefix tree."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from training.models.fast.activation_cache import ActivationCache
from training.models.network import Ids, Network
from training.models.prefix_tree import PrefixTree

CHUNK_TOKENS = 512
KEPT_TOKENS = 6144


class _NodeStore:
    """Tensors whose second-last dimension is the node."""

    def __init__(self) -> None:
        self.tensors: dict[Any, Tensor] = {}

    def write(self, name: Any, start: int, values: Tensor) -> Tensor:
        end = start + values.shape[-2]
        old = self.tensors.get(name)
        if old is None or old.shape[-2] < end:
            self.tensors[name] = values.new_empty((*values.shape[:-2], end + max(end // 2, 256), values.shape[-1]))
            if old is not None:
                self.tensors[name][..., :start, :] = old[..., :start, :]
        self.tensors[name][..., start:end, :] = values
        return self.tensors[name][..., :end, :]


class _Chunk(DynamicCache):
    """What attention sees in one forward pass: the earlier nodes, and the new ones."""

    def __init__(self, store: _NodeStore, start: int) -> None:
        super().__init__()
        self.store, self.start = store, start

    def update(self, keys: Tensor, values: Tensor, layer: int, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        return tuple(self.store.write((layer, kind), self.start, new) for kind, new in enumerate((keys, values)))


class PrefixCache:
    """Valid until the weights change."""

    def __init__(self, network: Network, activations: ActivationCache | None = None) -> None:
        self.network = network
        self.activations = activations
        self.computed_tokens = 0
        self.clear()

    def clear(self) -> None:
        self.tree, self.store, self.limit = PrefixTree(), _NodeStore(), KEPT_TOKENS

    def last_hidden(self, sequences: Sequence[Ids]) -> Tensor:
        """The state after each sequence. Only tokens that no earlier call has seen are computed."""
        network = self.network
        if not network.shares_prefixes(sequences):
            return torch.cat([network.padded_hidden([ids], [[len(ids) - 1]]) for ids in sequences])
        if len(self.tree) > max(self.limit, self.activations.max_nodes if self.activations else 0):
            self._keep_only(sequences)
        done = len(self.tree)
        leaves = [self.tree.add(ids)[-1] for ids in sequences]
        for start in range(done, len(self.tree), CHUNK_TOKENS):
            nodes = range(start, min(start + CHUNK_TOKENS, len(self.tree)))
            self.store.write(
                "hidden", start, network.run_nodes(self.tree, nodes, _Chunk(self.store, start), self.activations)
            )
            self.computed_tokens += len(nodes)
        return self.store.tensors["hidden"][leaves]

    def _keep_only(self, sequences: Sequence[Ids]) -> None:
        tree, origin = PrefixTree(), dict[int, int]()
        for ids in sequences:
            known = ids[: self.tree.known(ids)]
            origin.update(zip(tree.add(known), self.tree.add(known), strict=True))
        kept = torch.tensor([origin[node] for node in range(len(tree))], dtype=torch.long, device=self.network.device)
        self.store.tensors = {name: each.index_select(-2, kept) for name, each in self.store.tensors.items()}
        self.tree, self.limit = tree, max(KEPT_TOKENS, len(tree) * 3 // 2)
