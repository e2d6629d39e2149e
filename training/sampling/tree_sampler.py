"""Samples from a transformers model, computing each distinct prefix once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from envs.schema.budgets import MIN_TURN_TOKENS
from training.models.plain_path import Activations
from training.prompts.cursor import Cursor, FreeCursor
from training.prompts.grammar import Allowed
from training.sampling.local_model import LocalModel
from training.sampling.prefix_cache import PrefixCache
from training.sampling.sampler import Choice, Completion, Request


@dataclass
class _Draft:
    """A completion in progress."""

    request: Request
    cursor: Cursor | FreeCursor
    choices: list[Choice] = field(default_factory=list)

    @property
    def ids(self) -> list[int]:
        return self.request.context + self.cursor.ids

    def completion(self) -> Completion:
        return Completion(self.cursor.ids, self.choices, self.cursor.cut_off, self.cursor.closed_by_budget)


class _Branch(NamedTuple):
    """A draft that waits for the model to choose its next token."""

    draft: _Draft
    allowed: Allowed


class TreeSampler:
    """A `Sampler`. All requests advance together, one choice at a time, and forced tokens take no pass of their own.

    In training, `activations` records the forward passes, so that the update need not repeat them.
    """

    def __init__(self, model: LocalModel, activations: Activations | None = None) -> None:
        self.model = model
        self.cache = PrefixCache(model.network, activations)

    @torch.no_grad()
    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        drafts = [self._start(request) for request in requests]
        branches = self._advance(drafts)
        while branches:
            hidden = self.cache.last_hidden([branch.draft.ids for branch in branches])
            # Closed branches need only a few rows of the output layer, so they are scored apart from free ones.
            closed = [row for row, branch in enumerate(branches) if branch.allowed.ids]
            free = [row for row, branch in enumerate(branches) if not branch.allowed.ids]
            for rows in (closed, free):
                if rows:
                    self._choose(hidden[rows], [branches[row] for row in rows], temperature)
            branches = self._advance([branch.draft for branch in branches])
        return [draft.completion() for draft in drafts]

    @torch.no_grad()
    def prefill(self, sequences: Sequence[Sequence[int]]) -> None:
        """Records their activations too. Else a micro-batch with one of them would be computed anew."""
        if sequences and self.cache.activations and self.model.network.shares_prefixes(sequences):
            self.cache.last_hidden(sequences)

    def release(self) -> None:
        self.cache.clear()

    def sync(self) -> None:
        """The sampler reads the learner's own weights, so only what the old ones computed has to go."""
        self.cache.clear()

    def _start(self, request: Request) -> _Draft:
        grammars = self.model.grammars
        if request.schema:
            return _Draft(request, Cursor(grammars.compiled(request.schema), request.max_tokens))
        max_tokens = request.max_tokens or grammars.spec.max_tokens or MIN_TURN_TOKENS
        return _Draft(request, FreeCursor(grammars.any_token, request.end_tokens, max_tokens))

    def _advance(self, drafts: list[_Draft]) -> list[_Branch]:
        """Appends each draft's forced tokens, and returns the next branch of those that have not ended."""
        branches = []
        for draft in drafts:
            allowed = draft.cursor.next_branch()
            if allowed is None:
                continue
            if len(draft.ids) >= self.model.max_positions:
                draft.cursor.cut_off = True
            else:
                branches.append(_Branch(draft, allowed))
        return branches

    def _choose(self, hidden: torch.Tensor, branches: list[_Branch], temperature: float) -> None:
        """Picks a token at each branch. The branches are all closed, or all free."""
        allowed_sets = [branch.allowed for branch in branches]
        table, tokens = self.model.network.log_probs(hidden, allowed_sets, temperature or 1.0)
        table = table.cpu()
        for (draft, allowed), log_probs, probs in zip(branches, table.numpy(), table.exp().numpy(), strict=True):
            draws = draft.request.draws
            column = draws.pick(probs) if temperature and draws else int(log_probs.argmax())
            draft.choices.append(Choice(len(draft.ids), allowed, float(log_probs[column])))
            draft.cursor.choose(tokens[column] if tokens else column)
