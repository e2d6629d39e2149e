"""Sampling in waves: as many sequences at once as a KV cache has memory for, and then the next ones.

How long a reply will be is not known beforehand. So a wave begins with room to spare, and if it outgrows that, its last
sequences wait for a later wave, which reads them again. A reply is the same in whichever wave it is sampled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import torch
from torch import Tensor

# Shares of a cache's memory.
FILL_AT_START = 0.75
FILL_AFTER_MAKING_ROOM = 0.875


@dataclass(eq=False)
class Growing:
    """A sequence that grows, with how far a cache has read it. So a new token costs the same after any context."""

    ids: list[int]
    read: int = 0  # tokens
    place: int = 0  # where the cache keeps them: a tree's node, or a batch's row

    @property
    def unread(self) -> int:
        return len(self.ids) - self.read


class KvCache(Protocol):
    """A wave's sequences are taken from the front of a list. One is always taken, even if it alone is too large."""

    def order(self, sequence: Growing) -> tuple[int, list[int]]:
        """A key to sort by, so that the sequences that suit one wave are neighbours."""

    def begin_wave(self, waiting: Sequence[Growing]) -> int:
        """Returns how many of the sequences, in that order, make the next wave."""

    def read(self, wave: Sequence[Growing]) -> tuple[int, Tensor]:
        """Reads on, until at least one sequence has been read to its end.

        Returns how many sequences stay in the wave, and the last hidden state of each of those that has no `unread`.
        """


G = TypeVar("G", bound=Growing)


def in_waves(cache: KvCache, sequences: Sequence[G], grow: Callable[[list[G], Tensor], list[G]]) -> None:
    """Calls `grow` with sequences and their last hidden states. It lengthens them, and returns those that go on."""
    waiting = list(sequences)
    while waiting:
        waiting.sort(key=cache.order)
        size = cache.begin_wave(waiting)
        wave, waiting = waiting[:size], waiting[size:]
        while wave:
            size, hidden = cache.read(wave)
            wave, waiting = wave[:size], wave[size:] + waiting
            ready = [sequence for sequence in wave if not sequence.unread]
            ended = set(ready).difference(grow(ready, hidden))
            wave = [sequence for sequence in wave if sequence not in ended]


def last_hidden(cache: KvCache, sequences: Sequence[Sequence[int]]) -> Tensor:
    """Returns the state after each sequence's last token."""
    states: dict[Growing, Tensor] = {}

    def keep(ready: list[Growing], hidden: Tensor) -> list[Growing]:
        states.update(zip(ready, hidden, strict=True))
        return []

    growing = [Growing(list(ids)) for ids in sequences]
    in_waves(cache, growing, keep)
    return torch.stack([states[sequence] for sequence in growing])
