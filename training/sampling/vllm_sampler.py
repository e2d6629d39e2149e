"""Samples with vLLM in training."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from envs.schema.budgets import Budgets, fit_budgets
from envs.schema.normalise import Schema
from training.prompts.grammar import MAX_CLOSED_TOKENS, Allowed, Grammars
from training.prompts.syntax.annotation import lark_grammar
from training.sampling.sampler import Choice, Completion, Request
from training.sampling.vllm_budgets import has_full_string, with_max_lengths
from training.sampling.vllm_client import Generated, VllmClient


class VllmSampler:
    """A `Sampler`, over TRL's `VLLMGeneration`.

    vLLM samples under the grammar, but does not say which tokens it allowed. The learner needs those, so each
    completion is run through the same grammar again here.
    """

    def __init__(self, generation: Any, grammars: Grammars) -> None:
        self.client = VllmClient(generation)
        self.grammars = grammars

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        return self.sample_share(requests, [True] * len(requests), temperature)

    def prefill(self, sequences: Sequence[Sequence[int]]) -> None:
        """vLLM shares no activations with the update."""

    def release(self) -> None:
        """vLLM keeps its share of the GPU, or with `vllm_enable_sleep_mode` gives it up by itself."""

    def sync(self) -> None:
        self.client.sync_weights()

    def sample_share(self, requests: Sequence[Request], is_own: Sequence[bool], temperature: float) -> list[Completion]:
        """Completes this process's requests. Every process is given all, and so calls vLLM equally often."""
        batches = defaultdict(list)  # One call has one grammar, one set of end tokens, and one limit.
        for index, request in enumerate(requests):
            batches[json.dumps([request.schema, request.end_tokens, request.max_tokens])].append(index)

        completions: dict[int, Completion] = {}
        for indices in batches.values():
            own = [index for index in indices if is_own[index]]
            contexts = [requests[index].context for index in own]
            completions.update(zip(own, self._sample_batch(requests[indices[0]], contexts, temperature), strict=True))
        return [completions[index] for index in sorted(completions)]

    def _sample_batch(self, request: Request, contexts: list[list[int]], temperature: float) -> list[Completion]:
        """Completes each of the contexts, with the schema and the limits of `request`."""
        budgets = fit_budgets(request.schema or {}, self.grammars.spec)
        schema = with_max_lengths(request.schema, budgets) if request.schema else None
        grammar = lark_grammar(schema) if schema else None
        max_tokens = request.max_tokens or budgets.turn
        outputs = self.client.generate(contexts, temperature, max_tokens, request.end_tokens, grammar)

        completions = []
        for context, generated in zip(contexts, outputs, strict=True):
            if schema:
                completions.append(self._json_completion(generated, len(context), schema, budgets))
            else:
                completions.append(self._free_completion(generated, len(context), request.end_tokens))
        return completions

    def _free_completion(self, generated: Generated, start: int, end_tokens: tuple[int, ...]) -> Completion:
        choices = [
            Choice(position, self.grammars.any_token, log_prob)
            for position, log_prob in enumerate(generated.log_probs, start)
        ]
        cut_off = not generated.ids or generated.ids[-1] not in end_tokens
        return Completion(generated.ids, choices, cut_off=cut_off, closed_by_budget=cut_off)

    def _json_completion(self, generated: Generated, start: int, schema: Schema, budgets: Budgets) -> Completion:
        """Keeps the tokens up to the end of the JSON. A token is a choice if the grammar allowed others too."""
        tokenizer = self.grammars.tokenizer
        matcher = self.grammars.compiled(schema).matcher.deep_copy()
        completion = Completion()
        for token, log_prob in zip(generated.ids, generated.log_probs, strict=True):
            if matcher.is_accepting():
                break
            allowed = Allowed(bits=matcher.compute_bitmask())
            allowed_ids = allowed.mask(tokenizer.vocab_size).nonzero()[0]
            if not matcher.consume_token(token):
                break
            if len(allowed_ids) > 1 and token in allowed_ids:
                if len(allowed_ids) <= MAX_CLOSED_TOKENS:
                    allowed = Allowed(ids=tuple(allowed_ids.tolist()))
                completion.choices.append(Choice(start + len(completion.ids), allowed, log_prob))
            completion.ids.append(token)

        if matcher.is_accepting():
            completion.closed_by_budget = has_full_string(self.grammars.compiled(schema).value(completion.ids), budgets)
        else:
            completion.cut_off = True
            completion.closed_by_budget = True
        return completion
