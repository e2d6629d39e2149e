"""The action schema as a grammar: which tokens may come next, and which must. llguidance does the matching.

Take a schema with a `verdict` of approve or reject, and a free string `why`. A reply then has three kinds of token:

    {"verdict": "reject", "why": "It is spam."}
    -------------CCCCCC-----------FFFFFFFFFFFF-

- A forced token (-) is the only way to go on. It is appended without asking the model, and carries no loss.
- At a closed choice (C), a few tokens are allowed: here one for `approve` and one for `reject`.
- At a free choice (F), as inside a string, more than `MAX_CLOSED_TOKENS` are.

A point with a choice is a branch. There the policy is the model's softmax over the allowed set S alone, both in
sampling and in the update, at temperature T:

    p(t) = exp(logit_t / T) / sum over u in S of exp(logit_u / T)

So no probability goes to invalid JSON, and the gradient is spent on the decisions. `cursor.py` walks one reply through
a grammar, and ends it at its token budgets. `syntax/` has the grammars of tool calls that are not JSON.
"""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from envs.core.errors import SchemaError
from envs.core.spec import ActionSpec
from envs.schema.budgets import fit_budgets
from envs.schema.normalise import Schema
from training.prompts.syntax.annotation import split_syntax
from training.prompts.syntax.base import QUOTE_BYTE, parameters_by_tool
from training.prompts.syntax.lark import literal

MAX_CLOSED_TOKENS = 256
MAX_CACHED_GRAMMARS = 256
MAX_CACHED_BRANCHES = 10_000
BYTE_VALUES = 256

# For each token of a closed choice, the text that it commits to: the reply so far, the token, and what is then forced.
Options = dict[int, bytes]


@dataclass(frozen=True)
class Allowed:
    """The tokens that are allowed at a branch: `ids` at a closed one, and `bits` over the vocabulary at a free one."""

    ids: tuple[int, ...] = ()
    bits: bytes = b""

    def mask(self, size: int) -> np.ndarray:
        """Returns one boolean for each of `size` tokens."""
        if self.ids:
            return np.isin(np.arange(size), self.ids)
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=size, bitorder="little").astype(bool)


@lru_cache(2)
def _llguidance_tokenizer(tokenizer: Any, vocab_size: int) -> LLTokenizer:
    """Cached, since it takes seconds and each phase of a run needs it."""
    from llguidance.hf import from_tokenizer  # It imports transformers, which the dashboard does without.

    return from_tokenizer(tokenizer, n_vocab=vocab_size)


class Grammars:
    """Compiles each schema once for one tokenizer."""

    def __init__(self, tokenizer: Any, vocab_size: int, spec: ActionSpec) -> None:
        self.spec = spec
        self.tokenizer = _llguidance_tokenizer(tokenizer, max(vocab_size, len(tokenizer)))
        self.byte_tokenizer = LLTokenizer("byte")
        self.any_token = Allowed(bits=b"\xff" * (self.tokenizer.vocab_size // 8 + 1))
        self._compile = lru_cache(MAX_CACHED_GRAMMARS)(lambda schema_json: Grammar(self, schema_json))

    def compiled(self, schema: Schema) -> "Grammar":
        return self._compile(json.dumps(schema))


class Grammar:
    """One compiled schema. Its matchers stay at the start, so advance only copies of them."""

    def __init__(self, grammars: Grammars, schema_json: str) -> None:
        self.tokenizer = grammars.tokenizer
        self.schema, self.syntax = split_syntax(json.loads(schema_json))
        self.budgets = fit_budgets(self.schema, grammars.spec)
        self.matcher = LLMatcher(self.tokenizer, self.syntax.lark(self.schema), log_level=0)
        in_bytes = self.syntax.lark(self.schema, quote=literal(QUOTE_BYTE.decode()))
        self.byte_matcher = LLMatcher(grammars.byte_tokenizer, in_bytes, log_level=0)
        if self.matcher.is_error():
            raise SchemaError(f"The action schema cannot be a grammar: {self.matcher.get_error().splitlines()[0]}")
        self._quote = self.tokenizer.tokenize_str(self.syntax.quote)
        self._closed_branches: dict[tuple[bytes, ...], Options] = {}

    def text_bytes(self, text: str) -> bytes:
        """Returns the text as the byte matcher and the scanner read it."""
        quote = self.syntax.quote
        return text.encode().replace(quote.encode(), QUOTE_BYTE) if quote else text.encode()

    def token_bytes(self, ids: list[int]) -> bytes:
        """Returns the tokens as the byte matcher and the scanner read them."""
        return b"".join(QUOTE_BYTE if [token] == self._quote else self.tokenizer.decode_bytes([token]) for token in ids)

    def value(self, ids: list[int]) -> Any:
        """Returns what a whole reply stands for: the JSON value that fits the schema."""
        return next(iter(self.syntax.read(self.tokenizer.decode_str(ids), parameters_by_tool(self.schema))), None)

    def forced_tokens(self, matcher: LLMatcher) -> list[int]:
        """Returns the tokens that are the only way to go on."""
        forced = matcher.compute_ff_tokens()
        valid = matcher.validate_tokens(forced) if any(map(self.tokenizer.is_special_token, forced)) else len(forced)
        if valid == len(forced):
            return forced
        # A choice spells a control token, and the tokenizer has taken it for that token.
        return forced[:valid] + self.tokenizer.greedy_tokenize(self.tokenizer.decode_str([forced[valid]]))

    def branch(self, matcher: LLMatcher, text: bytes, excluded: tuple[bytes, ...]) -> Options | Allowed:
        """Returns what may follow `text`, which `matcher` has consumed: a closed choice's options, or else a mask.

        `excluded` holds texts that had a token of their own at an earlier branch, and were not taken.
        """
        key = (text, *excluded)
        if key in self._closed_branches:
            return self._closed_branches[key]
        allowed = Allowed(bits=matcher.compute_bitmask())
        ids = np.flatnonzero(allowed.mask(self.tokenizer.vocab_size))
        if len(ids) > MAX_CLOSED_TOKENS:
            return allowed

        options = self._one_spelling_each(text, ids.tolist())
        remaining = {token: option for token, option in options.items() if not option.startswith(excluded)}
        if len(self._closed_branches) > MAX_CACHED_BRANCHES:
            self._closed_branches.clear()
        self._closed_branches[key] = remaining or options
        return self._closed_branches[key]

    def _one_spelling_each(self, text: bytes, ids: list[int]) -> Options:
        """Keeps one token for each real option: the longest that commits to it.

        The grammar allows every prefix of a word: `l`, `la` and `label`. Left in, they would take exploration and
        probability from the options themselves.
        """
        matcher = _advanced(self.byte_matcher, text)
        token_for: dict[bytes, int] = {}
        for token in sorted(ids, key=self._preference):
            token_for[_with_forced_bytes(matcher, self.token_bytes([token]))] = token

        def is_redundant(prefix: bytes) -> bool:
            """Whether every continuation of `prefix` has a token of its own."""
            if not any(other != prefix and other.startswith(prefix) for other in token_for):
                return False
            after = _advanced(matcher, prefix)
            is_allowed = after.compute_logit_bias()[:BYTE_VALUES]
            next_bytes = [bytes([byte]) for byte, allowed in enumerate(is_allowed) if allowed]
            continuations = (prefix + _with_forced_bytes(after, byte) for byte in next_bytes)
            return all(longer in token_for or is_redundant(longer) for longer in continuations)

        return {token: text + spelling for spelling, token in token_for.items() if not is_redundant(spelling)}

    def _preference(self, token: int) -> tuple[int, bool]:
        """Longer is better. SentencePiece has a byte token beside each character's own, which is the one it writes."""
        text = self.token_bytes([token])
        return len(text), len(text) == 1 and self.tokenizer.tokenize_bytes(text) == [token]


def _advanced(byte_matcher: LLMatcher, text: bytes) -> LLMatcher:
    """Returns a copy of the matcher that has consumed the text."""
    matcher = byte_matcher.deep_copy()
    matcher.consume_tokens(list(text))
    return matcher


def _with_forced_bytes(byte_matcher: LLMatcher, text: bytes) -> bytes:
    """Returns the text, followed by all that the grammar then forces."""
    return text + _advanced(byte_matcher, text).compute_ff_bytes()
