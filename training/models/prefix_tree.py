"""A prefix tree of token sequences: each distinct prefix is one node, and is computed once."""

from collections.abc import Iterable, Sequence

import numpy as np

ROOT = -1
KEYS_A_CALL = 128  # Starting a run costs as much as fetching this many keys for it.


class PrefixTree:
    """Nodes are numbered in the order added, so a parent always comes before its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    @classmethod
    def of(cls, sequences: Iterable[Sequence[int]]) -> "PrefixTree":
        tree = cls()
        for ids in sequences:
            tree.add(ids)
        return tree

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

    def twins(self, other: "PrefixTree") -> list[int | None]:
        """For each node of the other tree, the node here with the same prefix."""
        found: dict[int, int | None] = {ROOT: ROOT}
        for node, (parent, token) in enumerate(zip(other.parents, other.tokens, strict=True)):
            above = found[parent]
            found[node] = None if above is None else self._children.get((above, token))
        return list(found.values())[1:]

    def blocks(self, nodes: range, slack: int) -> list[tuple[range, list[int]]]:
        """Cuts the nodes into runs, each with its lineage.

        A run ends once its masked pairs of node and key cost more than a new run would: `slack` pairs for each key.
        """
        blocks, start, seen, needed = [], nodes.start, {ROOT}, 0
        for node in nodes:
            self._climb(node, seen)
            needed += (depth := self.depths[node]) + 2
            if (node + 1 - start) * len(seen) - needed > slack * (depth + KEYS_A_CALL):
                blocks.append(range(start, node))
                start, seen, needed = node, {ROOT}, depth + 2
                self._climb(node, seen)
        return [(block, self.lineage(block)) for block in (*blocks, range(start, nodes.stop))]

    def _climb(self, node: int, seen: set[int]) -> None:
        while node not in seen:
            seen.add(node)
            node = self.parents[node]

    def lineage(self, nodes: Iterable[int]) -> list[int]:
        """The nodes and all their ancestors, in order."""
        seen = {ROOT}
        for node in nodes:
            self._climb(node, seen)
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
