"""The forward pass of the update: the log-probability of each choice, over the tokens that the grammar allowed."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from training.learning.learner import Row
from training.models.footprint import FREE_CHOICES_AT_ONCE
from training.models.network import Network
from training.models.plain_path import Activations
from training.prompts.grammar import Allowed

LOG_OF_ZERO = -1e4  # Finite, so that a token that is not allowed adds 0 to the entropy.


class Scores(NamedTuple):
    """Each tensor is rows by choices, padded with 0 on the right."""

    log_probs: Tensor
    entropies: Tensor
    kl_from_uniform: Tensor  # KL(uniform || policy) at a closed choice, and 0 at a free one


def padded(values: Sequence[Sequence[float]], device: torch.device) -> Tensor:
    """One value for each choice of each row, in the shape of `Scores`."""
    width = max(1, *map(len, values))
    return torch.tensor([[*row, *[0.0] * (width - len(row))] for row in values], device=device)


class Scorer(torch.nn.Module):
    """Scores rows. It is a module so that DDP can wrap it: DDP only averages the gradients of what its forward ran."""

    def __init__(self, network: Network, temperature: float, differentiate_entropy: bool = False) -> None:
        super().__init__()
        self.model = network.model
        self.network = network
        self.temperature = temperature
        self.differentiate_entropy = differentiate_entropy  # At free choices, that costs a second backward pass.

    def forward(self, rows: Sequence[Row], activations: Activations | None = None) -> Scores:
        """Equal rows are computed once, and each gets a view of the result, so their gradients add up."""
        distinct: dict[Hashable, tuple[int, Row]] = {}
        numbers = [distinct.setdefault(_identity(row), (len(distinct), row))[0] for row in rows]
        scores = self._score_rows([row for _, row in distinct.values()], activations)
        return Scores(*(tensor[numbers] for tensor in scores))

    def _score_rows(self, rows: Sequence[Row], activations: Activations | None) -> Scores:
        width = max(1, *(len(row.choices) for row in rows))
        table = torch.zeros(len(Scores._fields), len(rows) * width, device=self.network.device)
        with_choices = [row for row in rows if row.choices]
        if not with_choices:
            # The loss has to reach the weights even when it is 0, or DDP would wait for this process for ever.
            table = table + 0 * self.network.hidden([[0]], [[0]]).sum()
            return Scores(*table.view(-1, len(rows), width))

        # The state before a token is the one that predicts it.
        positions = [[choice.position - 1 for choice in row.choices] for row in with_choices]
        hidden = self.network.hidden([row.inputs for row in with_choices], positions, activations)
        cells = [index * width + number for index, row in enumerate(rows) for number in range(len(row.choices))]
        tokens = [row.ids[choice.position] for row in rows for choice in row.choices]
        allowed = [choice.allowed for row in rows for choice in row.choices]
        for chunk in _chunks(allowed):
            score = functools.partial(self._score, [tokens[i] for i in chunk], [allowed[i] for i in chunk])
            is_closed = bool(allowed[chunk[0]].ids)
            if is_closed or not hidden.requires_grad:
                scores = torch.stack(score(hidden[chunk]))
            else:
                scores = _WithoutLogits.apply(hidden[chunk], score, self.differentiate_entropy)
            table = table.index_copy(1, torch.tensor([cells[i] for i in chunk], device=table.device), scores)
        return Scores(*table.view(-1, len(rows), width))

    def _score(self, tokens: list[int], allowed: list[Allowed], hidden: Tensor) -> Scores:
        """Scores choices that are all closed or all free, as vectors."""
        log_probs, columns = self.network.log_probs(hidden, allowed, self.temperature)
        chosen = [columns.index(token) for token in tokens] if columns else tokens
        own = log_probs[range(len(chosen)), chosen]
        entropy = -torch.linalg.vecdot(log_probs.exp(), log_probs.clamp(min=LOG_OF_ZERO))
        if not columns:
            return Scores(own, entropy, torch.zeros_like(entropy))
        is_allowed = log_probs > -torch.inf
        count = is_allowed.sum(-1)
        kl_from_uniform = -log_probs.masked_fill(~is_allowed, 0).sum(-1) / count - count.log()
        return Scores(own, entropy, kl_from_uniform)


def _identity(row: Row) -> Hashable:
    """What a row's scores depend on."""
    return row.inputs, tuple((choice.position, row.ids[choice.position], choice.allowed) for choice in row.choices)


def _chunks(allowed: Sequence[Allowed]) -> list[list[int]]:
    """The indices of all closed choices together, and then those of the free ones, a few at a time."""
    closed = [index for index, each in enumerate(allowed) if each.ids]
    free = [index for index, each in enumerate(allowed) if not each.ids]
    chunks = [free[start : start + FREE_CHOICES_AT_ONCE] for start in range(0, len(free), FREE_CHOICES_AT_ONCE)]
    return [closed, *chunks] if closed else chunks


class _WithoutLogits(torch.autograd.Function):
    """Scores free choices without keeping their logits, a whole vocabulary for each, until the backward pass.

    The output layer is frozen, so a score s_i depends on nothing trainable but its own hidden state h_i. Its gradient

        dL/dh_i = dL/ds_i * ds_i/dh_i

    therefore needs only the vector ds_i/dh_i. That is computed in the forward pass, and the logits are dropped.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, score: Callable[[Tensor], Scores], differentiate_entropy: bool) -> Tensor:
        with torch.enable_grad():
            state = hidden.detach().requires_grad_()
            scores = score(state)
            totals = [scores.log_probs.sum()]
            if differentiate_entropy:
                totals.append(scores.entropies.sum())
        jacobians = [torch.autograd.grad(total, state, retain_graph=True)[0] for total in totals]
        ctx.save_for_backward(torch.stack(jacobians))
        return torch.stack(scores)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (jacobians,) = ctx.saved_tensors
        upstream = gradients[0][: len(jacobians), :, None]
        return (upstream * jacobians).sum(0).to(jacobians.dtype), None, None
