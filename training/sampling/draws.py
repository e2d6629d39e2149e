"""Draws for the members of a group, spread so that the group covers the policy's likely choices."""

import random

import numpy as np

from envs.core.seeds import derive
from envs.play.episode import Start

RUN = 256


class Draws:
    """Stratified sampling of one reply.

    The unit interval is cut into one stratum for each member, and strata are dealt at random. Each
    member alone samples the policy exactly, yet a choice with a share of 2/G is sure to be tried, so
    fewer groups tie than with independent draws.
    """

    def __init__(self, start: Start, turn: int) -> None:
        strata = list(range(start.group_size))
        random.Random(derive("strata", start.seed, turn)).shuffle(strata)
        self.low = strata[start.member] / start.group_size
        self.high = self.low + 1 / start.group_size
        self.rng = random.Random(derive("draws", start.seed, start.member, turn))

    def pick(self, probabilities: np.ndarray) -> int:
        if len(probabilities) <= 2 * RUN:
            return self._pick(probabilities)
        # First a run of tokens, then one of them: a running sum over a whole vocabulary is slow.
        start = RUN * self._pick(np.add.reduceat(probabilities, np.arange(0, len(probabilities), RUN)))
        return start + self._pick(probabilities[start : start + RUN])

    def _pick(self, probabilities: np.ndarray) -> int:
        edges = np.cumsum(probabilities, dtype=np.float64)
        edges /= edges[-1]
        point = min(self.rng.uniform(self.low, self.high), np.nextafter(1.0, 0.0))
        choice = int(np.searchsorted(edges, point, side="right"))
        left, right = edges[choice - 1] if choice else 0.0, edges[choice]
        # What remains of the stratum inside this choice is the stratum for the next token.
        self.low = (max(self.low, left) - left) / (right - left)
        self.high = (min(self.high, right) - left) / (right - left)
        return choice
