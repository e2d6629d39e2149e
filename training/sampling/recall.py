"""Reuses the greedy replies of an earlier run's "before" evaluation.

A greedy reply depends only on the model and the request. So replies are kept by a hash of both, and the episodes are
still played against the live environment. A changed task, prompt or reward therefore never brings back a stale score.
"""

import math
from collections.abc import Sequence

from envs.core.records import canonical
from envs.core.seeds import derive
from training.prompts.grammar import Allowed
from training.sampling.sampler import Choice, Completion, Request, Sampler
from training.store.records import GreedyReply


class RecallingSampler:
    """A `Sampler` for evaluation. It asks `sampler` only for the replies that are not `known`."""

    def __init__(self, sampler: Sampler, known: dict[int, GreedyReply]) -> None:
        self.sampler = sampler
        self.known = known
        self.given: dict[int, GreedyReply] = {}  # every reply so far, recalled or not

    @property
    def recalled(self) -> int:
        """How many distinct replies were recalled."""
        return len(self.given.keys() & self.known.keys())

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        if temperature:
            return self.sampler.sample(requests, temperature)
        keys = [derive(each.context, canonical(each.schema), each.end_tokens, each.max_tokens) for each in requests]
        new = {key: request for key, request in zip(keys, requests, strict=True) if key not in self.known}
        for key, completion in zip(new, self.sampler.sample(list(new.values()), temperature), strict=True):
            self.given[key] = _reply(completion)
        self.given |= {key: self.known[key] for key in keys if key in self.known}
        return [_completion(self.given[key]) for key in keys]

    def prefill(self, sequences: Sequence[Sequence[int]]) -> None:
        self.sampler.prefill(sequences)

    def release(self) -> None:
        self.sampler.release()

    def sync(self) -> None:
        raise NotImplementedError("Recalled replies are those of one set of weights.")


def _reply(completion: Completion) -> GreedyReply:
    log_probs = {choice.position: choice.log_prob for choice in completion.choices if math.isfinite(choice.log_prob)}
    return GreedyReply(
        ids=completion.ids,
        log_probs=log_probs,
        cut_off=completion.cut_off,
        closed_by_budget=completion.closed_by_budget,
    )


def _completion(reply: GreedyReply) -> Completion:
    """Its choices do not say what was allowed, which only training needs."""
    choices = [Choice(position, Allowed(), log_prob) for position, log_prob in reply.log_probs.items()]
    return Completion(list(reply.ids), choices, reply.cut_off, reply.closed_by_budget)
