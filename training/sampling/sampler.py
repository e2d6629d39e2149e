"""Writers turn contexts into replies. This one is a transformers model, which shares prefixes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from envs.schema.normalise import Schema
from envs.core.spec import ActionSpec
from training.prompts.grammar import Allowed, Cursor, FreeCursor, Grammars
from training.sampling.prefix_cache import PrefixCache
from training.models.network import Network
from training.sampling.draws import Draws


@dataclass(frozen=True)
class Choice:
    """A token that the model chose. `place` counts from the start of the context."""

    place: int
    allowed: Allowed
    log_probability: float


@dataclass(frozen=True)
class Request:
    """Without a `schema` the reply is free text, up to one of `ends` or `max_tokens`. Without `draws` it is greedy."""

    context: list[int]
    schema: Schema | None
    ends: tuple[int, ...] = ()
    draws: Draws | None = None
    group: int = 0
    max_tokens: int | None = None


@dataclass
class Completion:
    ids: list[int] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    cut_off: bool = False
    closed_by_budget: bool = False


class Sampler(Protocol):
    def write(self, requests: Sequence[Request], temperature: float) -> list[Completion]: ...


@dataclass
class _Draft:
    request: Request
    cursor: Cursor | FreeCursor
    choices: list[Choice] = field(default_factory=list)

    @property
    def ids(self) -> list[int]:
        return self.request.context + self.cursor.ids

    def written(self) -> Completion:
        return Completion(self.cursor.ids, self.choices, self.cursor.cut_off, self.cursor.closed_by_budget)


class TreeSampler:
    def __init__(self, model: Any, tokenizer: Any, spec: ActionSpec) -> None:
        self.network = Network(model)
        self.cache = PrefixCache(self.network)
        self.grammars = Grammars(tokenizer, self.network.vocabulary, spec)
        self.max_tokens = getattr(self.network.config, "max_position_embeddings", None) or math.inf

    @torch.no_grad()
    def write(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        grammars = self.grammars
        drafts = [
            _Draft(each, grammars.start(each.schema) if each.schema else grammars.free(each.ends, each.max_tokens))
            for each in requests
        ]
        writing = drafts
        while branches := [(draft, allowed) for draft in writing if (allowed := self._next_branch(draft))]:
            hidden = self.cache.last_hidden([draft.ids for draft, _ in branches])
            for closed in (True, False):
                if chosen := [i for i, (_, allowed) in enumerate(branches) if bool(allowed.ids) == closed]:
                    self._choose(hidden[chosen], [branches[i] for i in chosen], temperature)
            writing = [draft for draft, _ in branches]
        return [draft.written() for draft in drafts]

    def _next_branch(self, draft: _Draft) -> Allowed | None:
        allowed = draft.cursor.next_branch()
        if allowed and len(draft.ids) >= self.max_tokens:
            draft.cursor.cut_off = True
            return None
        return allowed

    def _choose(self, hidden: torch.Tensor, branches: list[tuple[_Draft, Allowed]], temperature: float) -> None:
        table, tokens = self.network.log_probabilities(hidden, [a for _, a in branches], temperature or 1.0)
        table = table.cpu()
        for (draft, allowed), logs, chances in zip(branches, table.numpy(), table.exp().numpy(), strict=True):
            draws = draft.request.draws
            column = draws.pick(chances) if temperature and draws else int(logs.argmax())
            draft.choices.append(Choice(len(draft.ids), allowed, float(logs[column])))
            draft.cursor.choose(tokens[column] if tokens else column)
