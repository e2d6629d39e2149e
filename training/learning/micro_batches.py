"""Cuts a step into micro-batches by their distinct tokens, which is what memory depends on."""

from collections.abc import Iterable, Sequence

from training.learning.learner import Row, Target
from training.models.network import Network
from training.models.prefix_tree import PrefixTree

# Rows that add little to a micro-batch join it even past the limit: apart, their shared prefix would be computed twice.
SHARING_ALLOWANCE = 1.25

Item = Row | Target
Ids = tuple[int, ...]


def sequences_of(items: Iterable[Item]) -> list[Ids]:
    """The distinct token sequences that the model has to read for these."""
    rows = (row for item in items for row in (item.rows if isinstance(item, Target) else [item]))
    return list(dict.fromkeys(row.inputs for row in rows))


class _Size:
    """Counts the tokens of a growing batch: the nodes of its prefix tree, or else the cells of its padded rows."""

    def __init__(self, shares_prefixes: bool, items: Iterable[Item]) -> None:
        self.tree = PrefixTree() if shares_prefixes else None
        self.sequences: set[Ids] = set()
        self.add(items)

    def add(self, items: Iterable[Item]) -> None:
        for ids in sequences_of(items):
            if self.tree is not None and ids not in self.sequences:
                self.tree.add(ids)
            self.sequences.add(ids)

    @property
    def tokens(self) -> int:
        if self.tree is not None:
            return len(self.tree)
        return len(self.sequences) * max(map(len, self.sequences), default=0)


def micro_batches(network: Network, groups: Sequence[Sequence[Item]], max_tokens: int) -> list[list[Item]]:
    """Returns batches of about `max_tokens`. A group is split only if it alone is too large, and a target never."""
    if not groups:
        return []
    shares_prefixes = network.shares_prefixes(sequences_of(item for group in groups for item in group))
    batches: list[list[Item]] = [[]]
    size = _Size(shares_prefixes, [])
    for group in groups:
        if _Size(shares_prefixes, group).tokens <= max_tokens:
            pieces = [list(group)]
        else:
            # Sorted, the rows that share the most are neighbours.
            pieces = [[item] for item in sorted(group, key=lambda item: sequences_of([item]))]
        for piece in pieces:
            tokens_before = size.tokens
            size.add(piece)
            if batches[-1] and size.tokens > max(max_tokens, tokens_before):
                alone = _Size(shares_prefixes, piece)
                if size.tokens > SHARING_ALLOWANCE * alone.tokens:
                    batches.append([])
                    size = alone
            batches[-1] += piece
    return batches
