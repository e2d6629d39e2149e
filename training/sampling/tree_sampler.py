"""Samples from a transformers model, computing each distinct prefix once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from training.models.fast.activation_cache import ActivationCache
from training.prompts.grammar import Allowed, Cursor, FreeCursor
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


class TreeSampler:
    """All requests advance together, one choice at a time. Tokens that the grammar forces take no decoding step.

    In training, `activations` records the forward passes, so that the update need not repeat them.
    """

    def __init__(self, model: LocalModel, activations: ActivationCache | None = None) -> None:
        self.model = model
        self.cache = PrefixCache(model.network, activations)

    @torch.no_grad()
    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        drafts = [self._start(request) for request in requests]
        unfinished = drafts
        while branches := [(draft, allowed) for draft in unfinished if (allowed := self._next_branch(draft))]:
            hidden = self.cache.last_hidden([draft.ids for draft, _ in branches])
            # Closed branches need only a few rows of the output layer, so they are scored apart from free ones.
            for closed in (True, False):
                if chosen := [i for i, (_, allowed) in enumerate(branches) if bool(allowed.ids) == closed]:
                    self._choose(hidden[chosen], [branches[i] for i in chosen], temperature)
            unfinished = [draft for draft, _ in branches]
        return [draft.completion() for draft in drafts]

    def release(self) -> None:
        self.cache.clear()

    def sync(self) -> None:
        """The sampler reads the learner's own weights, so only what the old ones computed has to go."""
        self.cache.clear()

    def _start(self, request: Request) -> _Draft:
        grammars = self.model.grammars
        if request.schema:
            return _Draft(request, grammars.start(request.schema))
        return _Draft(request, grammars.free(request.end_tokens, request.max_tokens))

    def _next_branch(self, draft: _Draft) -> Allowed | None:
        """Appends the forced tokens, and returns those that may follow, or None if the completion has ended."""
        allowed = draft.cursor.next_branch()
        if allowed and len(draft.ids) >= self.model.max_positions:
            draft.cursor.cut_off = True
            return None
        return allowed

    def _choose(self, hidden: torch.Tensor, branches: list[tuple[_Draft, Allowed]], temperature: float) -> None:
        allowed_sets = [allowed for _, allowed in branches]
        table, tokens = self.model.network.log_probs(hidden, allowed_sets, temperature or 1.0)
        table = table.cpu()
        for (draft, allowed), log_probs, probs in zip(branches, table.numpy(), table.exp().numpy(), strict=True):
            draws = draft.request.draws
            column = draws.pick(probs) if temperature and draws else int(log_probs.argmax())
            draft.choices.append(Choice(len(draft.ids), allowed, float(log_probs[column])))
            draft.cursor.choose(tokens[column] if tokens else column)
