"""Stratified sampling, which spreads the members of a group over the policy's likely replies.

A token is drawn by laying the probabilities end to end over the unit interval, and picking a point. Here the interval
is cut into one stratum for each of the G members, the strata are dealt at random, and each member picks within its own.
With probabilities of 0.5, 0.25 and 0.25 and G = 4, two members take the first token, and one takes each of the others.

Each member alone still samples the policy exactly. But a choice with a probability of 2/G or more is sure to be tried,
so fewer groups tie than with independent draws.
"""

import random

import numpy as np

from envs.core.policy import Start
from envs.core.seeds import derive

CHUNK_TOKENS = 256


class Draws:
    """The random draws for one reply, which depend only on the episode's seed and member, and on the turn."""

    def __init__(self, start: Start, turn: int) -> None:
        strata = list(range(start.group_size))
        random.Random(derive("strata", start.seed, turn)).shuffle(strata)
        self.low = strata[start.member] / start.group_size
        self.high = self.low + 1 / start.group_size
        self.rng = random.Random(derive("draws", start.seed, start.member, turn))

    def pick(self, probs: np.ndarray) -> int:
        """Draws the next token, and returns its index in `probs`."""
        if len(probs) <= 2 * CHUNK_TOKENS:
            return self._pick(probs)
        # First a chunk of tokens, and then one of them: a running sum over a whole vocabulary is slow.
        chunk_probs = np.add.reduceat(probs, np.arange(0, len(probs), CHUNK_TOKENS))
        start = CHUNK_TOKENS * self._pick(chunk_probs)
        return start + self._pick(probs[start : start + CHUNK_TOKENS])

    def _pick(self, probs: np.ndarray) -> int:
        edges = np.cumsum(probs, dtype=np.float64)
        edges /= edges[-1]
        point = min(self.rng.uniform(self.low, self.high), np.nextafter(1.0, 0.0))
        index = int(np.searchsorted(edges, point, side="right"))
        left = edges[index - 1] if index else 0.0
        right = edges[index]
        # The part of the stratum that lies inside this choice, stretched to the unit interval, is the next stratum.
        self.low = (max(self.low, left) - left) / (right - left)
        self.high = (min(self.high, right) - left) / (right - left)
        return index
