"""Episodes as rows for TRL, and the log-probabilities of their chosen tokens."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from envs.core.records import Episode
from training.prompts.grammar import Allowed
from training.models.network import Network
from training.models.prefix_tree import PrefixTree
from training.sampling.sampler import Choice

FREE_BRANCHES_AT_ONCE = 64
LOG_OF_NOTHING = -1e4  # Finite, so that a token that is not allowed adds 0 to the entropy.


@dataclass(frozen=True)
class Row:
    """One token sequence. Only `choices` carry loss: not forced tokens, and not the environment's."""

    ids: list[int]
    prompt_length: int
    choices: list[Choice]

    @classmethod
    def of(cls, episode: Episode, end_of_turn: list[int]) -> "Row":
        samples = [turn.sample for turn in episode.turns]
        if episode.score is None or not samples:
            return cls(end_of_turn * 2, len(end_of_turn), [])
        choices = [choice for sample in samples for choice in sample.choices]
        ids = samples[-1].context + samples[-1].reply
        # TRL takes a row without an end token for cut off.
        is_cut = episode.turns[-1].fault == "cut_off" and len(samples[-1].reply) > len(end_of_turn)
        return cls(ids[: -len(end_of_turn)] if is_cut else ids, len(samples[0].context), choices)

    @property
    def needed(self) -> list[int]:
        """What must be computed: nothing depends on the last choice or on what follows it."""
        return self.ids[: self.choices[-1].place] if self.choices else []

    def per_token(self, values: Sequence[float]) -> list[float]:
        """One value for each completion token: those given at the choices, and 0 elsewhere."""
        at = {choice.place: value for choice, value in zip(self.choices, values, strict=True)}
        return [at.get(place, 0) for place in range(self.prompt_length, len(self.ids))]


@dataclass(frozen=True)
class Scores:
    """Each is rows by completion tokens, and 0 where a token was not chosen."""

    log_probabilities: Tensor
    entropies: Tensor
    spreads: Tensor  # at closed choices, minus the divergence of the policy from an even choice


def score_rows(
    network: Network, rows: Sequence[Row], width: int, temperature: float, pay_entropy: bool = False
) -> Scores:
    """Free choices have no gradient of their entropy, unless `pay_entropy`."""
    table = torch.zeros(3, len(rows) * width, device=network.device)
    scored = [row for row in rows if row.choices]
    if not scored:
        # A loss must reach the weights even when it is nothing.
        table = table + 0 * network.hidden([[0]], [[0]]).sum()
        return Scores(*table.view(3, len(rows), width))
    hidden = network.hidden([r.needed for r in scored], [[c.place - 1 for c in r.choices] for r in scored])
    cells = [
        (index * width + choice.place - row.prompt_length, row.ids[choice.place], choice.allowed)
        for index, row in enumerate(rows)
        for choice in row.choices
    ]
    closed = [i for i, (_, _, allowed) in enumerate(cells) if allowed.ids]
    free = [i for i, (_, _, allowed) in enumerate(cells) if not allowed.ids]
    chunks = [closed, *(free[i : i + FREE_BRANCHES_AT_ONCE] for i in range(0, len(free), FREE_BRANCHES_AT_ONCE))]
    for chunk in filter(None, chunks):
        places, tokens, branches = zip(*(cells[i] for i in chunk), strict=True)
        score = functools.partial(_score, network, tokens, branches, temperature)
        scores = score(hidden[chunk]) if chunk is closed else _linearised(score, hidden[chunk], 1 + pay_entropy)
        table = table.index_copy(1, torch.tensor(places, device=network.device), torch.stack(scores))
    return Scores(*table.view(3, len(rows), width))


def _linearised(score: Callable[[Tensor], list[Tensor]], hidden: Tensor, with_gradient: int) -> list[Tensor]:
    """The same scores, and the same gradient for the first few, without keeping a vocabulary of logits a token.

    Each depends on one hidden state and on the frozen head, so its gradient is one vector that is known at once.
    """
    if not hidden.requires_grad:
        return score(hidden)
    scores = score(state := hidden.detach().requires_grad_())
    slopes = [torch.autograd.grad(each.sum(), state, retain_graph=True)[0] for each in scores[:with_gradient]]
    nothing = (hidden - hidden.detach()).float()
    moving = [each.detach() + (nothing * slope).sum(-1) for each, slope in zip(scores, slopes, strict=False)]
    return moving + [each.detach() for each in scores[with_gradient:]]


def _score(
    network: Network, tokens: Sequence[int], branches: Sequence[Allowed], temperature: float, hidden: Tensor
) -> list[Tensor]:
    logs, columns = network.log_probabilities(hidden, branches, temperature)
    chosen = [columns.index(token) for token in tokens] if columns else list(tokens)
    own = logs[range(len(chosen)), chosen]
    entropy = -torch.linalg.vecdot(logs.exp(), logs.clamp(min=LOG_OF_NOTHING))
    if not columns:
        return [own, entropy, torch.zeros_like(entropy)]
    allowed = logs > -torch.inf
    count = allowed.sum(-1)
    return [own, entropy, logs.masked_fill(~allowed, 0).sum(-1) / count + count.log()]


def micro_batches(network: Network, rows: Sequence[Row], groups: Sequence[range], max_tokens: int) -> list[list[int]]:
    """Row numbers in batches of about `max_tokens`. A group is split only if it alone is too large."""
    shared = network.shares_prefixes([row.needed for row in rows])

    def cost(batch: list[int]) -> int:
        sequences = {tuple(rows[index].needed) for index in batch}
        if not shared:
            return len(sequences) * max(map(len, sequences))
        return len(PrefixTree.of(sequences))

    batches: list[list[int]] = [[]]
    for group in map(list, groups):
        # Rows that share the most stay neighbours when a group has to be split.
        pieces = [group] if cost(group) <= max_tokens else [[i] for i in sorted(group, key=lambda i: rows[i].ids)]
        for piece in pieces:
            if batches[-1] and cost(batches[-1] + piece) > max(max_tokens, 1.25 * cost(piece)):
                batches.append([])
            batches[-1] += piece
    return batches if groups else []
