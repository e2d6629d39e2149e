"""The `Learner` protocol, and the records that pass through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from training.sampling.sampler import Choice


@dataclass(frozen=True)
class Row:
    """One token sequence to learn from. Only its `choices` carry loss: not forced tokens, and not observations."""

    ids: list[int]
    choices: list[Choice]
    advantage: float = 0.0
    group: int = 0  # Rows of one group share prefixes, so they stay in one micro-batch and on one process.
    is_truncated: bool = False  # whether its last reply ran out of tokens

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        """The tokens that the model has to read: nothing depends on the last choice, or on what follows it."""
        return tuple(self.ids[: self.choices[-1].position]) if self.choices else ()


@dataclass(frozen=True)
class Target:
    """The replies that search found good in one state, each with its utility. `search/targets.py` gives the loss."""

    rows: list[Row]  # Their advantages are not read.
    utilities: list[float]
    weight: float = 1.0
    group: int = 0


@dataclass(frozen=True)
class Metrics:
    loss: float
    entropy: float  # the mean over choices, in nats
    logprob_gap: float  # the largest difference between the sampler's and the learner's log-probability of a choice


class Learner(Protocol):
    @property
    def step(self) -> int:
        """The number of optimiser steps that have changed the weights, or have begun to."""

    def update(self, rows: Sequence[Row], targets: Sequence[Target] = ()) -> Metrics:
        """Takes one optimiser step, on any number of rows. Equal rows cost no more than one."""

    def save_checkpoint(self) -> None:
        """Writes the adapter and the optimiser's state as `checkpoint-STEP`."""
