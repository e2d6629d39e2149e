"""One request's reply from vLLM: what to ask of it, and how to read its answer.

vLLM samples under the grammar, but does not say which tokens it allowed. The learner needs those, so each answer is run
through the same grammar again here.

vLLM's limit counts every token, and a turn's budget only the chosen ones. So vLLM is given room for the forced tokens
too, and its answer is kept up to the end of the budget. From there a `Cursor` closes it, as in envlab's own sampler.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from envs.schema.budgets import MIN_TURN_TOKENS, fit_budgets
from envs.schema.normalise import Schema
from training.prompts.cursor import Cursor
from training.prompts.grammar import MAX_CLOSED_TOKENS, Allowed, Grammar, Grammars
from training.prompts.syntax.annotation import lark_grammar
from training.sampling.sampler import Choice, Completion, Request
from training.sampling.vllm_budgets import has_full_string, with_max_lengths
from training.sampling.vllm_client import Generated, Prompt

SEED_BITS = 32
SCHEMA_CHARS_PER_FORCED_TOKEN = 4  # A first guess at how many tokens a schema forces.

# It yields each prompt that it needs, is sent vLLM's answer to that, and returns the completion.
Writing = Generator[Prompt, Generated, Completion]


class Reply:
    def __init__(self, request: Request, grammars: Grammars, temperature: float, max_length: int) -> None:
        self.request = request
        self.grammars = grammars
        self.temperature = temperature if request.draws else 0.0
        self.start = len(request.context)
        self.room = max_length - self.start  # the tokens that vLLM can add

    def write(self) -> Writing:
        if self.room <= 0:
            return Completion(cut_off=True)
        if self.request.schema:
            return (yield from self._json(self.request.schema))
        return (yield from self._free_text())

    def _free_text(self) -> Writing:
        max_tokens = self.request.max_tokens or self.grammars.spec.max_tokens or MIN_TURN_TOKENS
        generated = yield self._prompt([], min(max_tokens, self.room))
        choices = [
            Choice(position, self.grammars.any_token, log_prob)
            for position, log_prob in enumerate(generated.log_probs, self.start)
        ]
        cut_off = not generated.ids or generated.ids[-1] not in self.request.end_tokens
        return Completion(generated.ids, choices, cut_off=cut_off, closed_by_budget=cut_off)

    def _json(self, schema: Schema) -> Writing:
        budgets = fit_budgets(schema, self.grammars.spec)
        budget = self.request.max_tokens or budgets.turn
        bounded = with_max_lengths(schema, budgets)
        grammar = self.grammars.compiled(bounded)
        source = lark_grammar(bounded)
        prompt = self._prompt([], min(budget + len(source) // SCHEMA_CHARS_PER_FORCED_TOKEN, self.room), source)
        while True:
            generated = yield prompt
            completion, chosen = self._replay(generated, grammar, budget)
            is_short_of_room = len(completion.ids) == prompt.max_tokens < self.room
            if not (completion.cut_off and chosen < budget and is_short_of_room):
                break
            # With the same seed, vLLM writes the same beginning again. A new draw would favour short replies.
            prompt = replace(prompt, max_tokens=min(2 * prompt.max_tokens, self.room))

        if completion.cut_off and chosen >= budget:
            completion = yield from self._closed(completion, grammar)
        if completion.cut_off:
            completion.closed_by_budget = True
        elif not completion.closed_by_budget:
            completion.closed_by_budget = has_full_string(grammar.value(completion.ids), budgets)
        return completion

    def _replay(self, generated: Generated, grammar: Grammar, budget: int) -> tuple[Completion, int]:
        """Keeps the tokens up to the end of the JSON or of the budget. Also returns how much of the budget they use.

        Each token that had an alternative is a choice, since vLLM drew it. But a choice between the spellings of one
        option uses no budget, since envlab's own sampler does not make it.
        """
        matcher = grammar.matcher.deep_copy()
        completion = Completion()
        text = b""
        chosen = 0
        for token, log_prob in zip(generated.ids, generated.log_probs, strict=True):
            if matcher.is_accepting() or chosen >= budget:
                break
            allowed = Allowed(bits=matcher.compute_bitmask())
            mask = allowed.mask(grammar.tokenizer.vocab_size)
            allowed_ids = np.flatnonzero(mask)
            if len(allowed_ids) > 1 and mask[token]:
                if len(allowed_ids) <= MAX_CLOSED_TOKENS:
                    allowed = Allowed(ids=tuple(allowed_ids.tolist()))
                    options = grammar.branch(matcher, text, ())
                    chosen += isinstance(options, Allowed) or len(options) > 1
                else:
                    chosen += 1
                choices = [Choice(self.start + len(completion.ids), allowed, log_prob)]
            else:
                choices = []
            if not matcher.consume_token(token):
                break
            completion.choices += choices
            completion.ids.append(token)
            text += grammar.token_bytes([token])
        completion.cut_off = not matcher.is_accepting()
        return completion, chosen

    def _closed(self, begun: Completion, grammar: Grammar) -> Writing:
        """Ends a reply whose budget is used up. Each choice that is left, such as an enum's, is one more prompt."""
        cursor = Cursor(grammar, max_tokens=len(begun.ids))
        for token in begun.ids:
            cursor.choose(token)
        choices = list(begun.choices)
        while (allowed := cursor.next_branch()) and len(cursor.ids) < self.room:
            ids = np.flatnonzero(allowed.mask(grammar.tokenizer.vocab_size))
            generated = yield self._prompt(cursor.ids, 1, _one_token_of(ids))
            choices.append(Choice(self.start + len(cursor.ids), allowed, generated.log_probs[0]))
            cursor.choose(generated.ids[0])
        return Completion(cursor.ids, choices, cursor.cut_off or allowed is not None, cursor.closed_by_budget)

    def _prompt(self, written: list[int], max_tokens: int, grammar: str | None = None) -> Prompt:
        """Its seed comes from the request's draws, and so depends on the run's seed and the episode alone."""
        request = self.request
        seed = request.draws.rng.getrandbits(SEED_BITS) if request.draws else 0
        return Prompt(request.context + written, max_tokens, self.temperature, seed, request.end_tokens, grammar)


def _one_token_of(ids: np.ndarray) -> str:
    """A grammar of one token among these, which are sorted. vLLM's own `allowed_token_ids` takes at most 1,024.

    A server that picks its own backend first rewrites a grammar for xgrammar, in place, and so would spoil this one.
    The unused rule with a lone quote makes it give that up.
    """
    runs = np.split(ids, np.flatnonzero(np.diff(ids) > 1) + 1)
    ranges = ",".join(f"{run[0]}-{run[-1]}" for run in runs)
    return f"""start: <[{ranges}]>\nunused: "'" """
