"""The `Sampler` protocol, and the records that pass through it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from envs.schema.normalise import Schema
from training.prompts.grammar import Allowed
from training.sampling.draws import Draws


@dataclass(frozen=True)
class Request:
    """One prompt to complete.

    With a `schema`, the completion is JSON that fits it. Without one it is free text, up to one of `end_tokens`
    or to `max_tokens`. Without `draws` it is greedy.
    """

    context: list[int]
    schema: Schema | None
    end_tokens: tuple[int, ...] = ()
    draws: Draws | None = None
    group: int = 0  # Under DDP, this decides which process samples it.
    max_tokens: int | None = None


@dataclass(frozen=True)
class Choice:
    """A token that the model chose among several that the grammar allowed. Forced tokens are not choices."""

    position: int  # from the start of the context
    allowed: Allowed
    log_prob: float  # normalised over the allowed tokens


@dataclass
class Completion:
    """The tokens that follow a request's context, both forced and chosen."""

    ids: list[int] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    cut_off: bool = False  # It ran out of tokens before its end.
    closed_by_budget: bool = False  # A token budget, and not the model, ended it or one of its strings.


@dataclass(frozen=True)
class Sample:
    """One turn in token ids, which is what the learner scores."""

    context: list[int]
    reply: list[int]  # with the markup of a tool call, and the end-of-turn token
    choices: list[Choice]


class Sampler(Protocol):
    """Completes prompts with the weights that are being trained."""

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        """Returns one completion for each request. A temperature of 0 is greedy."""

    def prefill(self, sequences: Sequence[Sequence[int]]) -> None:
        """Is told of sequences that the update will score though they were not sampled. It need do nothing."""

    def release(self) -> None:
        """Frees the memory that sampling holds, so that the update can have it."""

    def sync(self) -> None:
        """Takes up the model's current weights. Call after each optimiser step."""
