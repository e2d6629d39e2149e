"""Samples from a transformers model under a grammar: in a prefix tree where the model allows it, else in batches."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from envs.schema.budgets import MIN_TURN_TOKENS
from training.models.footprint import FREE_CHOICES_AT_ONCE
from training.models.plain_path import Activations
from training.prompts.cursor import Cursor, FreeCursor
from training.prompts.grammar import Allowed
from training.sampling.batch_cache import BatchCache, NoCache, batch_cache
from training.sampling.local_model import LocalModel
from training.sampling.prefix_cache import PrefixCache
from training.sampling.sampler import Choice, Completion, Request
from training.sampling.waves import Growing, in_waves, last_hidden


class _Draft(Growing):
    """A completion in progress, whose `ids` begin with its context."""

    def __init__(self, request: Request, cursor: Cursor | FreeCursor) -> None:
        super().__init__(list(request.context))
        self.request = request
        self.cursor = cursor
        self.choices: list[Choice] = []
        self.allowed = Allowed()  # at the branch where it waits for the model

    def advance(self, max_positions: float) -> bool:
        """Appends the forced tokens, and returns whether the model has to choose the next one."""
        allowed = self.cursor.next_branch()
        self.ids += self.cursor.ids[len(self.ids) - len(self.request.context) :]
        if allowed is None:
            return False
        if len(self.ids) >= max_positions:
            self.cursor.cut_off = True
            return False
        self.allowed = allowed
        return True

    def completion(self) -> Completion:
        return Completion(self.cursor.ids, self.choices, self.cursor.cut_off, self.cursor.closed_by_budget)


class LocalSampler:
    """A `Sampler`. The requests of a wave advance together, and forced tokens are read along with the chosen ones.

    In training, `activations` records the forward passes, so that the update need not repeat them.
    """

    def __init__(self, model: LocalModel, activations: Activations | None = None) -> None:
        self.model = model
        self.network = model.network
        self.tree_cache = PrefixCache(model.network, model.cache_bytes, activations)

    @cached_property
    def batch_cache(self) -> BatchCache | NoCache:
        return batch_cache(self.network, self.model.cache_bytes)

    @torch.no_grad()
    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        drafts = [self._start(request) for request in requests]
        beyond_the_tree: list[_Draft] = []

        def grow(ready: list[_Draft], hidden: Tensor) -> list[_Draft]:
            self._choose(ready, hidden, temperature)
            return [draft for draft in ready if draft.advance(self.model.max_positions)]

        def fitting_the_tree(unfinished: list[_Draft]) -> list[_Draft]:
            beyond_the_tree.extend(draft for draft in unfinished if len(draft.ids) > self.network.max_tree_depth)
            return [draft for draft in unfinished if len(draft.ids) <= self.network.max_tree_depth]

        unfinished = [draft for draft in drafts if draft.advance(self.model.max_positions)]
        in_waves(self.tree_cache, fitting_the_tree(unfinished), lambda *ready: fitting_the_tree(grow(*ready)))
        if beyond_the_tree:
            self.tree_cache.clear()  # Each cache may take the whole budget.
            in_waves(self.batch_cache, beyond_the_tree, grow)
            self.batch_cache.clear()
        return [draft.completion() for draft in drafts]

    @torch.no_grad()
    def prefill(self, sequences: Sequence[Sequence[int]]) -> None:
        """Records their activations too. Else a micro-batch with one of them would be computed anew."""
        if sequences and self.tree_cache.activations and self.network.shares_prefixes(sequences):
            last_hidden(self.tree_cache, sequences)

    def release(self) -> None:
        self.tree_cache.clear()

    def sync(self) -> None:
        """The sampler reads the learner's own weights, so only what the old ones computed has to go."""
        self.tree_cache.clear()

    def _start(self, request: Request) -> _Draft:
        grammars = self.model.grammars
        if request.schema:
            return _Draft(request, Cursor(grammars.compiled(request.schema), request.max_tokens))
        max_tokens = request.max_tokens or grammars.spec.max_tokens or MIN_TURN_TOKENS
        return _Draft(request, FreeCursor(grammars.any_token, request.end_tokens, max_tokens))

    def _choose(self, drafts: list[_Draft], hidden: Tensor, temperature: float) -> None:
        """Picks each draft's next token. Closed branches need only a few rows of the output layer, so they go apart."""
        closed = [row for row, draft in enumerate(drafts) if draft.allowed.ids]
        free = [row for row, draft in enumerate(drafts) if not draft.allowed.ids]
        chunks = [free[start : start + FREE_CHOICES_AT_ONCE] for start in range(0, len(free), FREE_CHOICES_AT_ONCE)]
        for rows in filter(None, [closed, *chunks]):
            table, tokens = self.network.log_probs(
                hidden[rows], [drafts[row].allowed for row in rows], temperature or 1
            )
            table = table.cpu()
            for row, log_probs, probs in zip(rows, table.numpy(), table.exp().numpy(), strict=True):
                draft = drafts[row]
                draws = draft.request.draws
                column = draws.pick(probs) if temperature and draws else int(log_probs.argmax())
                draft.choices.append(Choice(len(draft.ids), draft.allowed, float(log_probs[column])))
                draft.cursor.choose(tokens[column] if tokens else column)
