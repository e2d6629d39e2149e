"""The action schema as a grammar: which tokens may come next, and which must."""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from envs.core.errors import SchemaError
from envs.core.spec import ActionSpec
from envs.schema.budgets import MIN_TURN_TOKENS, fit_budgets
from envs.schema.normalise import Schema

SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
MAX_CLOSED_TOKENS = 256
MAX_NUMBER_CHARS = 16
MAX_SIGNIFICANT_DIGITS = 6
MAX_REMEMBERED = 10_000
# The bytes tried, in order, to bring an action that is far over its budget to an end.
WAYS_OUT = b'"}],@.0aA'


@dataclass(frozen=True)
class Allowed:
    """The tokens open at a branch: `ids` for a closed choice, else `bits` over the vocabulary."""

    ids: tuple[int, ...] = ()
    bits: bytes = b""

    def mask(self, size: int) -> np.ndarray:
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=size, bitorder="little").astype(bool)


@lru_cache(2)
def _vocabulary(tokenizer: Any, size: int) -> LLTokenizer:
    """Takes seconds, and each phase of a run needs it."""
    return from_tokenizer(tokenizer, n_vocab=size)


class Grammars:
    """Compiles each schema once for one tokenizer."""

    def __init__(self, tokenizer: Any, vocabulary: int, spec: ActionSpec) -> None:
        self.spec = spec
        self.tokenizer = _vocabulary(tokenizer, max(vocabulary, len(tokenizer)))
        self.bytes = LLTokenizer("byte")
        self.everything = Allowed(bits=b"\xff" * (self.tokenizer.vocab_size // 8 + 1))
        self._compile = lru_cache(256)(lambda schema: Grammar(self, schema))

    def start(self, schema: Schema) -> "Cursor":
        return Cursor(self.compiled(schema))

    def compiled(self, schema: Schema) -> "Grammar":
        return self._compile(json.dumps(schema))

    def free(self, ends: tuple[int, ...], max_tokens: int | None = None) -> "FreeCursor":
        return FreeCursor(self.everything, ends, max_tokens or self.spec.max_tokens or MIN_TURN_TOKENS)


@dataclass
class FreeCursor:
    """A reply with no grammar. The model chooses every token, the one that ends it included."""

    everything: Allowed
    ends: tuple[int, ...]
    most: int
    ids: list[int] = field(default_factory=list)
    cut_off: bool = False
    closed_by_budget: bool = False

    def next_branch(self) -> Allowed | None:
        if self.ids and self.ids[-1] in self.ends:
            return None
        self.closed_by_budget = len(self.ids) >= self.most
        self.cut_off = self.cut_off or self.closed_by_budget
        return None if self.cut_off else self.everything

    def choose(self, token: int) -> None:
        self.ids.append(token)


class Grammar:
    def __init__(self, grammars: Grammars, schema: str) -> None:
        self.tokenizer = grammars.tokenizer
        self.budgets = fit_budgets(json.loads(schema), grammars.spec)
        text = LLMatcher.grammar_from_json_schema(schema, overrides=SPACING)
        self.matcher = LLMatcher(self.tokenizer, text, log_level=0)
        self.speller = LLMatcher(grammars.bytes, text, log_level=0)
        if self.matcher.is_error():
            raise SchemaError(f"The action schema cannot be a grammar: {self.matcher.get_error().splitlines()[0]}")
        self._closed: dict[tuple[bytes, ...], dict[int, bytes]] = {}

    def branch(self, matcher: LLMatcher, text: bytes, passed: tuple[bytes, ...]) -> dict[int, bytes] | bytes:
        """At a closed choice, the whole text that each token commits to; else the vocabulary's bitmask.

        `passed` holds texts that had a token of their own at an earlier branch, and were not taken.
        """
        key = (text, *passed)
        if key not in self._closed:
            free = Allowed(bits=matcher.compute_bitmask())
            ids = np.flatnonzero(free.mask(self.tokenizer.vocab_size))
            if len(ids) > MAX_CLOSED_TOKENS:
                return free.bits
            if len(self._closed) > MAX_REMEMBERED:
                self._closed.clear()
            ways = self._one_spelling_each(text, ids.tolist())
            self._closed[key] = {token: way for token, way in ways.items() if not way.startswith(passed)} or ways
        return self._closed[key]

    def _one_spelling_each(self, text: bytes, ids: list[int]) -> dict[int, bytes]:
        """Keeps one token for each real choice.

        The grammar allows every prefix of a word: `l`, `la` and `label`. Left in, they would take
        exploration and probability from the choices themselves.
        """
        here = self.speller.deep_copy()
        here.consume_tokens(list(text))
        token_for: dict[bytes, int] = {}
        for token in sorted(ids, key=lambda token: len(self.tokenizer.decode_bytes([token]))):
            token_for[_committed(here, self.tokenizer.decode_bytes([token]))] = token

        def covered(spelling: bytes) -> bool:
            """Whether every way on from `spelling` has a token of its own."""
            if not any(other != spelling and other.startswith(spelling) for other in token_for):
                return False
            after = here.deep_copy()
            after.consume_tokens(list(spelling))
            steps = [bytes([byte]) for byte, bias in enumerate(after.compute_logit_bias()[:256]) if bias]
            ways = (spelling + _committed(after, step) for step in steps)
            return all(way in token_for or covered(way) for way in ways)

        return {token: text + spelling for spelling, token in token_for.items() if not covered(spelling)}


def _committed(speller: LLMatcher, piece: bytes) -> bytes:
    """The piece, and all that the grammar then forces."""
    after = speller.deep_copy()
    after.consume_tokens(list(piece))
    return piece + after.compute_ff_bytes()


def _is_long(number: bytes) -> bool:
    """Whether a number has all the digits that it needs. A large amount keeps its two decimals."""
    has_decimals = re.fullmatch(rb"-?\d+\.\d{2,}", number) is not None
    significant = len(number.replace(b".", b"").lstrip(b"-0"))
    return len(number) >= MAX_NUMBER_CHARS or (has_decimals and significant >= MAX_SIGNIFICANT_DIGITS)


class Cursor:
    """One reply being written."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar, self.matcher = grammar, grammar.matcher.deep_copy()
        self.ids: list[int] = []
        self.text = b""
        self.cut_off = False
        self.closed_by_budget = False
        self._key = ""  # the key of the value being written
        self._string = bytearray()
        self._number = b""
        self._ways: dict[int, bytes] = {}
        self._passed: tuple[bytes, ...] = ()
        self._in_string = self._escaped = False
        self._chosen = self._chosen_in_string = self._steered = 0

    def next_branch(self) -> Allowed | None:
        """Writes what is forced, and returns the next real choice, or None at the end."""
        while not (self.matcher.is_accepting() or self.cut_off):
            if forced := self.matcher.compute_ff_tokens():
                self._write(forced)
                continue
            self._ways = {}
            allowed = self._closing() or self._branch()
            if self.matcher.is_error() or self._chosen + self._steered > 8 * self.grammar.budgets.turn:
                self.cut_off = True
            elif len(allowed.ids) == 1:
                self._write(list(allowed.ids))
            else:
                return allowed
        return None

    def _branch(self) -> Allowed:
        branch = self.grammar.branch(self.matcher, self.text, self._passed)
        if isinstance(branch, bytes):
            return Allowed(bits=branch)
        self._ways = branch
        return Allowed(tuple(sorted(branch)))

    def choose(self, token: int) -> None:
        # Who takes `re` where `request` was on offer means `reject`, and cannot go on to `request`.
        taken = self._ways.get(token)
        others = (*self._passed, *self._ways.values())
        self._passed = tuple(way for way in others if taken and way != taken and way.startswith(taken))
        self._chosen += 1
        self._chosen_in_string += 1
        self._write([token])

    def _closing(self) -> Allowed | None:
        """The tokens that end a string, number or action that has used its budget."""
        budgets = self.grammar.budgets
        spent = self._chosen / budgets.turn
        if self._in_string:
            spent = max(spent, self._chosen_in_string / budgets.string(self._key))
        if self._escaped or (spent < 1 and not _is_long(self._number)):
            return None
        ways = WAYS_OUT if spent >= 4 else b'"' if self._in_string else b"}],"
        spellings = (self.grammar.tokenizer.greedy_tokenize(chr(byte)) for byte in ways)
        open_ways = [ids[0] for ids in spellings if self.matcher.validate_tokens(ids) == len(ids) == 1]
        self._steered += bool(open_ways)
        if open_ways and spent >= 1:
            self.closed_by_budget = True
        return Allowed(tuple(open_ways[:1] if spent >= 1 else open_ways)) if open_ways else None

    def _write(self, ids: list[int]) -> None:
        self.matcher.consume_tokens(ids)
        piece = self.grammar.tokenizer.decode_bytes(ids)
        self.ids += ids
        self.text += piece
        for byte in piece:
            if byte == ord('"') and not self._escaped:
                self._in_string, self._chosen_in_string = not self._in_string, 0
                if self._in_string:
                    self._string.clear()
            elif self._in_string:
                self._string.append(byte)
            elif byte == ord(":"):
                self._key = self._string.decode(errors="replace")
            self._escaped = self._in_string and byte == ord("\\") and not self._escaped
            in_number = not self._in_string and byte in b"0123456789.eE+-"
            self._number = self._number + bytes([byte]) if in_number else b""
