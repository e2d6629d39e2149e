"""A prefix tree of token sequences, which lets the model compute each distinct prefix once.

The episodes of a step share much: all of them the system prompt, and those of a group their task. A padded batch
computes the shared tokens again in every row. The tree has one node for each distinct prefix, and is packed into a
single row. For the sequences `A B C` and `A B D E`, that is five tokens and not seven:

    node   token   parent   position id   attends to nodes
    0      A       ROOT     0             0
    1      B       0        1             0 1
    2      C       1        2             0 1 2
    3      D       1        2             0 1 . 3
    4      E       3        3             0 1 . 3 4

A node's position id is its depth, and its attention mask admits only itself and its ancestors. So `D` sees just what
it would see in its own sequence, and its hidden state is the same.

The gradient is the same too. In a padded batch, each sequence s that passes through a node has its own copy of the
node's hidden state h. All copies are one function of the weights w, so their terms add up to

    sum over s of (dL_s/dh * dh/dw) = (sum over s of dL_s/dh) * dh/dw

The right-hand side is what autograd computes for the tree, where several losses read one h.
"""

from collections.abc import Iterable, Sequence

import numpy as np

ROOT = -1  # the parent of each sequence's first token


class PrefixTree:
    """Nodes are numbered in the order added, so a parent always comes before its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}  # by parent and token

    @classmethod
    def of(cls, sequences: Iterable[Sequence[int]]) -> "PrefixTree":
        tree = cls()
        for ids in sequences:
            tree.add(ids)
        return tree

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, ids: Sequence[int]) -> list[int]:
        """Adds the nodes that the sequence lacks, and returns the node of each of its tokens."""
        nodes = []
        parent = ROOT
        for depth, token in enumerate(ids):
            node = self._children.setdefault((parent, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
                self.depths.append(depth)
            nodes.append(node)
            parent = node
        return nodes

    def match_length(self, ids: Sequence[int]) -> int:
        """Returns the length of the sequence's longest prefix that is in the tree."""
        parent = ROOT
        for depth, token in enumerate(ids):
            node = self._children.get((parent, token))
            if node is None:
                return depth
            parent = node
        return len(ids)

    def locate(self, other: "PrefixTree") -> list[int] | None:
        """Returns the node here with the same prefix as each node of `other`, or None if one of them is missing."""
        found: list[int] = []
        for parent, token in zip(other.parents, other.tokens, strict=True):
            own_parent = ROOT if parent == ROOT else found[parent]
            node = self._children.get((own_parent, token))
            if node is None:
                return None
            found.append(node)
        return found

    def collect_ancestors(self, node: int, collected: set[int]) -> None:
        """Adds the node and its ancestors to a set that holds `ROOT`, and the ancestors of all its members."""
        while node not in collected:
            collected.add(node)
            node = self.parents[node]

    def with_ancestors(self, nodes: Iterable[int]) -> list[int]:
        """Returns the nodes and all their ancestors, in order."""
        collected = {ROOT}
        for node in nodes:
            self.collect_ancestors(node, collected)
        return sorted(collected - {ROOT})

    def attention_mask(self, nodes: Sequence[int], keys: Sequence[int]) -> np.ndarray:
        """Returns a matrix of `nodes` by `keys`, which is true where the key is the node or one of its ancestors."""
        column_of = {key: column for column, key in enumerate(keys)}
        row_of = {node: row for row, node in enumerate(nodes)}
        mask = np.zeros((len(nodes), len(keys)), dtype=bool)
        for row, node in enumerate(nodes):
            parent = self.parents[node]
            if parent in row_of:
                mask[row] = mask[row_of[parent]]
            else:
                mask[row, [column_of[ancestor] for ancestor in self.with_ancestors([parent])]] = True
            mask[row, column_of[node]] = True
        return mask
