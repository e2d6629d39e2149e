"""A prefix tree of token sequences: each distinct prefix is one node, and is computed once."""

from collections.abc import Iterable, Sequence

import numpy as np

ROOT = -1


class PrefixTree:
    """Nodes are numbered in the order added, so a parent always comes before its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, ids: Sequence[int]) -> list[int]:
        """The node of each token of the sequence."""
        nodes, parent = [], ROOT
        for depth, token in enumerate(ids):
            node = self._children.setdefault((parent, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
                self.depths.append(depth)
            nodes.append(parent := node)
        return nodes

    def known(self, ids: Sequence[int]) -> int:
        """How many of the sequence's first tokens are in the tree."""
        node: int | None = ROOT
        for depth, token in enumerate(ids):
            if node is None or (node := self._children.get((node, token))) is None:
                return depth
        return len(ids)

    def lineage(self, nodes: Iterable[int]) -> list[int]:
        """The nodes and all their ancestors, in order."""
        seen = {ROOT}
        for node in nodes:
            while node not in seen:
                seen.add(node)
                node = self.parents[node]
        return sorted(seen - {ROOT})

    def visibility(self, nodes: Sequence[int], keys: Sequence[int]) -> np.ndarray:
        """Row i says which of `keys` are node i or its ancestors."""
        column = {key: place for place, key in enumerate(keys)}
        row = {node: place for place, node in enumerate(nodes)}
        visible = np.zeros((len(nodes), len(keys)), dtype=bool)
        for place, node in enumerate(nodes):
            if (parent := self.parents[node]) in row:
                visible[place] = visible[row[parent]]
            else:
                visible[place, [column[ancestor] for ancestor in self.lineage([parent])]] = True
            visible[place, column[node]] = True
        return visible
