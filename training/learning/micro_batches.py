"""Cuts the rows of a step into micro-batches by their distinct tokens, which is what memory depends on."""

from collections.abc import Sequence

from training.learning.learner import Row
from training.models.network import Network
from training.models.prefix_tree import PrefixTree

# Rows that add little to a micro-batch join it even past the limit: apart, their shared prefix would be computed twice.
SHARING_ALLOWANCE = 1.25


def micro_batches(network: Network, groups: Sequence[Sequence[Row]], max_tokens: int) -> list[list[Row]]:
    """Returns batches of about `max_tokens`. A group is split only if it alone is too large."""
    if not groups:
        return []
    shares_prefixes = network.shares_prefixes([row.inputs for group in groups for row in group])

    def tokens(rows: Sequence[Row]) -> int:
        sequences = {tuple(row.inputs) for row in rows}
        if shares_prefixes:
            return len(PrefixTree.of(sequences))
        return len(sequences) * max(map(len, sequences))

    batches: list[list[Row]] = [[]]
    for group in groups:
        if tokens(group) <= max_tokens:
            pieces = [list(group)]
        else:
            # Sorted, the rows that share the most are neighbours.
            pieces = [[row] for row in sorted(group, key=lambda row: row.ids)]
        for piece in pieces:
            limit = max(max_tokens, SHARING_ALLOWANCE * tokens(piece))
            if batches[-1] and tokens(batches[-1] + piece) > limit:
                batches.append([])
            batches[-1] += piece
    return batches
