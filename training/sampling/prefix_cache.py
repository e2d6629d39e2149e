"""The sampler's KV cache. It holds one prefix tree, so that all sequences and turns share the entries of a prefix."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from training.models.footprint import pass_tokens
from training.models.network import Network
from training.models.plain_path import Activations
from training.models.prefix_tree import PrefixTree
from training.sampling.waves import FILL_AFTER_MAKING_ROOM, FILL_AT_START, Growing

# Beyond this, a new wave evicts the nodes that it does not need, even if there is memory for them.
KEPT_NODES = 6144
MIN_SPARE_NODES = 256  # A tensor that has to grow gets at least this much room to spare.
HIDDEN = "hidden"


class _NodeStore:
    """Named tensors that grow along their second-last dimension, which is the node."""

    def __init__(self, max_nodes: float) -> None:
        self.max_nodes = max_nodes
        self.tensors: dict[Hashable, Tensor] = {}

    def write(self, name: Hashable, start: int, values: Tensor) -> Tensor:
        """Stores the values of the nodes from `start` on, and returns those of all nodes so far."""
        stop = start + values.shape[-2]
        old = self.tensors.get(name)
        if old is None or old.shape[-2] < stop:
            capacity = int(max(stop + MIN_SPARE_NODES, min(stop * 3 // 2, self.max_nodes)))
            self.tensors[name] = values.new_empty((*values.shape[:-2], capacity, values.shape[-1]))
            if old is not None:
                self.tensors[name][..., :start, :] = old[..., :start, :]
        self.tensors[name][..., start:stop, :] = values
        return self.tensors[name][..., :stop, :]

    def keep(self, nodes: Tensor) -> None:
        """Drops all other nodes, and numbers these from 0."""
        for tensor in self.tensors.values():
            tensor[..., : len(nodes), :] = tensor.index_select(-2, nodes)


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
    """A `KvCache` of each node's keys, values and last hidden state. Its passes are recorded in `activations`."""

    def __init__(self, network: Network, max_bytes: float = math.inf, activations: Activations | None = None) -> None:
        self.network = network
        self.activations = activations
        hidden_bytes = network.head.layer.weight.shape[1] * network.head.dtype.itemsize
        self.max_nodes = max_bytes / (network.cache_size.token_bytes + hidden_bytes)
        self.computed_tokens = 0
        self.clear()

    def clear(self) -> None:
        """Drops every node. Call after each optimiser step."""
        self.tree = PrefixTree()
        self.store = _NodeStore(self.max_nodes)
        self.computed_nodes = 0  # The tree's later nodes are not in the store yet.
        self.nodes_after_eviction = 0

    def order(self, sequence: Growing) -> tuple[int, list[int]]:
        return 0, sequence.ids

    def begin_wave(self, waiting: Sequence[Growing]) -> int:
        size = nodes = 0
        previous: list[int] = []
        for ids, equal in itertools.groupby(waiting, key=lambda sequence: sequence.ids):
            nodes += len(ids) - _shared_length(previous, ids)
            if size and nodes > FILL_AT_START * self.max_nodes:
                break
            node = self.tree.add(ids)[-1]
            for sequence in equal:
                sequence.read, sequence.place = len(ids), node
                size += 1
            previous = ids
        # An eviction ends the recording of activations, so it waits until they have no more room.
        recordable = self.activations.max_nodes if self.activations else 0
        if self.computed_nodes > max(KEPT_NODES, recordable, self.nodes_after_eviction * 3 // 2):
            self._evict_all_but(waiting[:size])
        return size

    def read(self, wave: Sequence[Growing]) -> tuple[int, Tensor]:
        """Only prefixes that are new to the cache are computed."""
        for sequence in wave:
            if sequence.unread:
                sequence.place = self.tree.add(sequence.ids[sequence.read :], after=sequence.place)[-1]
                sequence.read = len(sequence.ids)
        if len(self.tree) > max(self.max_nodes, self.nodes_after_eviction / FILL_AFTER_MAKING_ROOM):
            wave = self._those_that_fit(wave)
            self._evict_all_but(wave)

        step = pass_tokens(self.network.device.type != "cpu")
        for start in range(self.computed_nodes, len(self.tree), step):
            nodes = range(start, min(start + step, len(self.tree)))
            hidden = self.network.run_nodes(self.tree, nodes, _PassCache(self.store, start), self.activations)
            self.store.write(HIDDEN, start, hidden)
            self.computed_nodes = nodes.stop
            self.computed_tokens += len(nodes)
        return len(wave), self.store.tensors[HIDDEN][[sequence.place for sequence in wave]]

    def _those_that_fit(self, wave: Sequence[Growing]) -> Sequence[Growing]:
        room = FILL_AFTER_MAKING_ROOM * self.max_nodes
        while len(wave) > 1 and len(self.tree.with_ancestors(sequence.place for sequence in wave)) > room:
            wave = wave[: len(wave) * 7 // 8]
        return wave

    def _evict_all_but(self, wave: Sequence[Growing]) -> None:
        kept = self.tree.with_ancestors(sequence.place for sequence in wave)
        computed = kept[kept < self.computed_nodes]
        self.store.keep(torch.from_numpy(computed).to(self.network.device))
        self.tree, renumbered = self.tree.only(kept.tolist())
        self.computed_nodes = len(computed)
        self.nodes_after_eviction = len(kept)
        for sequence in wave:
            sequence.place = renumbered[sequence.place]


def _shared_length(first: list[int], second: list[int]) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(np.not_equal(first[:length], second[:length]))
    return int(differences[0]) if len(differences) else length
