"""The sampler's KV cache where a prefix tree will not do: recurrent layers, or a context longer than a sliding window.

It is the model's own cache, with a row for each distinct sequence. A group's prompt is therefore read once, and its row
is copied when the replies part. Prompts are padded on the left. After that no row may pause, since a recurrent state
cannot skip a position, so all rows read the same number of tokens in each pass. While one row reads the tokens that
the grammar forced, another goes on choosing.

Nothing is kept from one wave to the next, so each turn reads its whole context.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from training.models.footprint import pass_tokens
from training.models.network import Network
from training.sampling.waves import FILL_AFTER_MAKING_ROOM, FILL_AT_START, Growing, KvCache, in_waves

PADDING = 0  # It is masked, so any token will do.
MIN_CHUNK_TOKENS = 64  # Recurrent layers compute in chunks of about this size, however few tokens they get.
# The trial pads across two chunks, copies a row, and reads on by one token and by several.
TRIAL_PROMPTS = [[5, 6, 7, 8, 9, 10], [5, 6, 7, 8, 9, 10], [11, 12]]
TRIAL_REPLIES = [[[13, 14, 15], [16]], [[17, 18], [19, 20]], [[21, 22], [23]]]
TRIAL_CHUNK_TOKENS = 3


@dataclass(frozen=True)
class Abilities:
    """What a model's cache gets right. `batch_cache` finds that out by trials."""

    padding: bool  # Without it, a wave holds only prompts of one length.
    chunks: bool  # Without it, only a wave's first pass reads more than one token.


class BatchCache:
    """A `KvCache`. A sequence's `read` is negative while its padding is being read."""

    def __init__(
        self, network: Network, max_bytes: float, abilities: Abilities, chunk_tokens: int | None = None
    ) -> None:
        self.network = network
        self.max_bytes = max_bytes
        self.abilities = abilities
        self.chunk_tokens = chunk_tokens
        self.clear()

    def clear(self) -> None:
        self.cache: Any = DynamicCache(config=self.network.causal_lm.config)
        self.rows = 0
        self.width = 0  # the positions of each row, with its padding

    def order(self, sequence: Growing) -> tuple[int, list[int]]:
        return len(sequence.ids), sequence.ids

    def begin_wave(self, waiting: Sequence[Growing]) -> int:
        self.clear()
        size = 1
        for sequence in waiting[1:]:
            is_too_many = size + 1 > self._rows_that_fit(len(sequence.ids), FILL_AT_START)
            if is_too_many or not (self.abilities.padding or len(sequence.ids) == len(waiting[0].ids)):
                break
            size += 1
        width = len(waiting[size - 1].ids)
        for sequence in waiting[:size]:
            sequence.read = len(sequence.ids) - width
            sequence.place = 0
        return size

    def read(self, wave: Sequence[Growing]) -> tuple[int, Tensor]:
        width = self.width + min(sequence.unread for sequence in wave)
        if len(wave) > self._rows_that_fit(width, 1):
            wave = wave[: max(1, int(self._rows_that_fit(width, FILL_AFTER_MAKING_ROOM)))]
        while True:
            hidden = self._pass(wave, min(self._chunk(wave), *(sequence.unread for sequence in wave)))
            if ready := [sequence.place for sequence in wave if not sequence.unread]:
                return len(wave), hidden[ready]

    def _rows_that_fit(self, width: int, fill: float) -> float:
        return fill * self.max_bytes / max(1, self.network.cache_size.sequence_bytes(width))

    def _chunk(self, wave: Sequence[Growing]) -> int:
        if not self.abilities.chunks:
            return 1 if self.width else wave[0].unread
        rows = self.rows or len(wave)
        return self.chunk_tokens or max(MIN_CHUNK_TOKENS, pass_tokens(self.network.device.type != "cpu") // rows)

    def _pass(self, wave: Sequence[Growing], count: int) -> Tensor:
        """Reads `count` more tokens of each sequence, and returns the last hidden state of each row."""
        rows: dict[tuple[int, int, tuple[int, ...]], int] = {}
        for sequence in wave:
            tokens = sequence.ids[max(sequence.read, 0) : max(sequence.read + count, 0)]
            sequence.place = rows.setdefault((sequence.place, sequence.read, tuple(tokens)), len(rows))
            sequence.read += count
        old_rows, starts, chunks = zip(*rows, strict=True)
        device = self.network.device
        if self.width and old_rows != tuple(range(self.rows)):
            self.cache.reorder_cache(torch.tensor(old_rows, device=device))
        positions = torch.tensor(starts, device=device)[:, None] + torch.arange(-self.width, count, device=device)
        # A model without attention takes the mask of the new tokens alone.
        masked = positions if self.network.cache_size.layers else positions[:, -count:]
        output = self.network.causal_lm.base_model(
            input_ids=torch.tensor([[*[PADDING] * (count - len(chunk)), *chunk] for chunk in chunks], device=device),
            attention_mask=(masked >= 0).long(),
            position_ids=positions[:, -count:].clamp(min=0),
            cache=self.cache,
            use_cache=True,
        )
        self.rows = len(rows)
        self.width += count
        return output.last_hidden_state[:, -1]


class NoCache:
    """A `KvCache` for a model that keeps its state in a form of its own, as RWKV does. It reads everything again."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def clear(self) -> None:
        """There is nothing to drop."""

    def order(self, sequence: Growing) -> tuple[int, list[int]]:
        return -len(sequence.ids), sequence.ids

    def begin_wave(self, waiting: Sequence[Growing]) -> int:
        return min(len(waiting), max(1, pass_tokens(self.network.device.type != "cpu") // len(waiting[0].ids)))

    def read(self, wave: Sequence[Growing]) -> tuple[int, Tensor]:
        for sequence in wave:
            sequence.read = len(sequence.ids)
        return len(wave), self.network.padded_hidden([each.ids for each in wave], [[each.read - 1] for each in wave])


def batch_cache(network: Network, max_bytes: float) -> BatchCache | NoCache:
    """Returns the quickest cache that gives this model's own logits."""
    for padding in (True, False):
        for chunks in (True, False):
            abilities = Abilities(padding, chunks)
            with suppress(AttributeError, IndexError, RuntimeError, TypeError, ValueError):
                if _is_exact(network, BatchCache(network, torch.inf, abilities, TRIAL_CHUNK_TOKENS)):
                    return BatchCache(network, max_bytes, abilities)
    return NoCache(network)


@torch.no_grad()
def _is_exact(network: Network, cache: KvCache) -> bool:
    replies = {Growing(list(prompt)): iter(reply) for prompt, reply in zip(TRIAL_PROMPTS, TRIAL_REPLIES, strict=True)}
    prefixes: list[list[int]] = []
    states = []

    def grow(ready: list[Growing], hidden: Tensor) -> list[Growing]:
        states.append(hidden)
        for sequence in ready:
            prefixes.append(list(sequence.ids))
            sequence.ids += next(replies[sequence], [])
        return [sequence for sequence in ready if sequence.unread]

    in_waves(cache, list(replies), grow)
    expected = network.head.logits(network.padded_hidden(prefixes, [[len(ids) - 1] for ids in prefixes]))
    error = (network.head.logits(torch.cat(states)) - expected).abs().max()
    return bool(error <= network.tolerance * expected.abs().max())
