"""The sampler's KV cache. It holds one prefix tree, so that all sequences and turns share the entries of a prefix."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from training.models.network import Ids, Network
from training.models.plain_path import Activations
from training.models.prefix_tree import PrefixTree

MAX_PASS_NODES = 512  # in one forward pass
MAX_NODES = 6144  # Beyond this, nodes that the current sequences do not need are evicted.
MIN_SPARE_NODES = 256  # A tensor that has to grow gets at least this much room to spare.
HIDDEN = "hidden"


class _NodeStore:
    """Named tensors that grow along their second-last dimension, which is the node."""

    def __init__(self) -> None:
        self.tensors: dict[Hashable, Tensor] = {}

    def write(self, name: Hashable, start: int, values: Tensor) -> Tensor:
        """Stores the values of the nodes from `start` on, and returns those of all nodes so far."""
        stop = start + values.shape[-2]
        old = self.tensors.get(name)
        if old is None or old.shape[-2] < stop:
            capacity = stop + max(stop // 2, MIN_SPARE_NODES)
            self.tensors[name] = values.new_empty((*values.shape[:-2], capacity, values.shape[-1]))
            if old is not None:
                self.tensors[name][..., :start, :] = old[..., :start, :]
        self.tensors[name][..., start:stop, :] = values
        return self.tensors[name][..., :stop, :]

    def keep(self, nodes: Tensor) -> None:
        """Drops all other nodes, and numbers these from 0."""
        self.tensors = {name: tensor.index_select(-2, nodes) for name, tensor in self.tensors.items()}


class _PassCache(DynamicCache):
    """The store as a transformers `Cache`, for one forward pass over the nodes from `start` on."""

    def __init__(self, store: _NodeStore, start: int) -> None:
        super().__init__()
        self.store = store
        self.start = start

    def update(self, keys: Tensor, values: Tensor, layer: int, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        all_keys = self.store.write((layer, "keys"), self.start, keys)
        all_values = self.store.write((layer, "values"), self.start, values)
        return all_keys, all_values


class PrefixCache:
    """Keeps each node's keys, values and last hidden state. Its forward passes are recorded in `activations`."""

    def __init__(self, network: Network, activations: Activations | None = None) -> None:
        self.network = network
        self.activations = activations
        self.computed_tokens = 0
        self.clear()

    def clear(self) -> None:
        """Drops every node. Call after each optimiser step."""
        self.tree = PrefixTree()
        self.store = _NodeStore()
        self.max_nodes = MAX_NODES

    def last_hidden(self, sequences: Sequence[Ids]) -> Tensor:
        """Returns the state after each sequence's last token. Only prefixes that are new to the cache are computed."""
        if not self.network.shares_prefixes(sequences):
            return torch.cat([self.network.padded_hidden([ids], [[len(ids) - 1]]) for ids in sequences])
        # An eviction ends the recording of activations, so it waits until they have no more room.
        recordable = self.activations.max_nodes if self.activations else 0
        if len(self.tree) > max(self.max_nodes, recordable):
            self._evict_all_but(sequences)

        first_new = len(self.tree)
        keys = list(map(tuple, sequences))
        last_node_of = {ids: self.tree.add(ids)[-1] for ids in dict.fromkeys(keys)}
        for start in range(first_new, len(self.tree), MAX_PASS_NODES):
            nodes = range(start, min(start + MAX_PASS_NODES, len(self.tree)))
            hidden = self.network.run_nodes(self.tree, nodes, _PassCache(self.store, start), self.activations)
            self.store.write(HIDDEN, start, hidden)
            self.computed_tokens += len(nodes)
        return self.store.tensors[HIDDEN][[last_node_of[ids] for ids in keys]]

    def _evict_all_but(self, sequences: Sequence[Ids]) -> None:
        tree = PrefixTree()
        old_node_of: dict[int, int] = {}
        for ids in sequences:
            cached = ids[: self.tree.match_length(ids)]
            old_node_of.update(zip(tree.add(cached), self.tree.add(cached), strict=True))
        kept = [old_node_of[node] for node in range(len(tree))]
        self.store.keep(torch.tensor(kept, dtype=torch.long, device=self.network.device))
        self.tree = tree
        self.max_nodes = max(MAX_NODES, len(tree) * 3 // 2)  # Else a large tree would be copied at every call.
