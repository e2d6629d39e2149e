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

from collections import OrderedDict
from collections.abc import Iterable, Sequence

import numpy as np

ROOT = -1  # the parent of each sequence's first token
MAX_KEPT_PATHS = 2048


class PrefixTree:
    """Nodes are numbered in the order added, so a parent always comes before its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}  # by parent and token
        self._paths: OrderedDict[int, np.ndarray] = OrderedDict()  # the latest results of `path`

    @classmethod
    def of(cls, sequences: Iterable[Sequence[int]]) -> "PrefixTree":
        tree = cls()
        for ids in sequences:
            tree.add(ids)
        return tree

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, ids: Sequence[int], after: int = ROOT) -> list[int]:
        """Adds the nodes that the sequence lacks, and returns the node of each of its tokens. It continues `after`."""
        nodes = []
        parent = after
        for depth, token in enumerate(ids, self.length_at(after)):
            node = self._children.setdefault((parent, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
                self.depths.append(depth)
            nodes.append(node)
            parent = node
        return nodes

    def length_at(self, node: int) -> int:
        """Returns the length of the prefix that ends at the node."""
        return 0 if node == ROOT else self.depths[node] + 1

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

    def path(self, node: int) -> np.ndarray:
        """Returns the node's ancestors and then itself, or nothing for `ROOT`.

        Recent paths are kept, so that a reply which grows by a token costs one step here, however long its context.
        """
        walked = []
        known = node
        while known != ROOT and known not in self._paths:
            walked.append(known)
            known = self.parents[known]
        path = np.array(walked[::-1], dtype=np.int32)
        self._paths[node] = path if known == ROOT else np.concatenate([self._paths[known], path])
        self._paths.move_to_end(node)
        if len(self._paths) > MAX_KEPT_PATHS:
            self._paths.popitem(last=False)
        return self._paths[node]

    def with_ancestors(self, nodes: Iterable[int]) -> np.ndarray:
        """Returns the nodes and all their ancestors, in order."""
        is_included = np.zeros(len(self), dtype=bool)
        for node in nodes:
            is_included[self.path(node)] = True
        return np.flatnonzero(is_included)

    def only(self, nodes: Iterable[int]) -> tuple["PrefixTree", dict[int, int]]:
        """Returns a tree of these nodes, which are in order and hold their ancestors, and the new number of each."""
        tree = PrefixTree()
        renumbered = {ROOT: ROOT}
        for node in nodes:
            [renumbered[node]] = tree.add([self.tokens[node]], after=renumbered[self.parents[node]])
        return tree, renumbered

    def attention_mask(self, nodes: range, keys: np.ndarray) -> np.ndarray:
        """Returns a matrix of `nodes` by the sorted `keys`, true where the key is the node or one of its ancestors."""
        mask = np.zeros((len(nodes), len(keys)), dtype=bool)
        for row, (node, own_column) in enumerate(zip(nodes, np.searchsorted(keys, nodes), strict=True)):
            parent = self.parents[node]
            if parent in nodes:
                mask[row] = mask[parent - nodes.start]
            else:
                mask[row, np.searchsorted(keys, self.path(parent))] = True
            mask[row, own_column] = True
        return mask
