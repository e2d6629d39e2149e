"""Walks one reply through a grammar, and ends it at its token budgets. `grammar.py` defines the terms.

    while allowed := cursor.next_branch():
        cursor.choose(a token from allowed)

A budget counts chosen tokens, and not forced ones. Each string has one, and so has the whole turn. Once one is used up,
the cursor writes closing tokens as if they were forced, so that the reply is still valid JSON. With a budget of 3 for
`why`, a model that would write `It is spam, because ...` gets `{"why": "It is spam"}`.
"""

import re
from dataclasses import dataclass, field

from training.prompts.grammar import Allowed, Grammar, Options

MAX_NUMBER_CHARS = 16
MAX_SIGNIFICANT_DIGITS = 6
NUMBER_BYTES = b"0123456789.eE+-"
# The bytes that are tried, in order, to end a string and any other value.
STRING_CLOSERS = b'"'
VALUE_CLOSERS = b"}],"
# A string with a pattern or a format may not be closable yet. Far over its budget, it is also steered towards its end.
LAST_RESORT_CLOSERS = b'"}],@.0aA'
LAST_RESORT_BUDGETS = 4
MAX_BUDGETS = 8  # At this multiple of the turn's budget, the reply is cut off.


@dataclass
class FreeCursor:
    """A reply with no grammar. The model chooses every token, the one that ends it included."""

    any_token: Allowed
    end_tokens: tuple[int, ...]
    max_tokens: int
    ids: list[int] = field(default_factory=list)
    cut_off: bool = False
    closed_by_budget: bool = False

    def next_branch(self) -> Allowed | None:
        if self.ids and self.ids[-1] in self.end_tokens:
            return None
        if len(self.ids) >= self.max_tokens:
            self.closed_by_budget = True
            self.cut_off = True
        return None if self.cut_off else self.any_token

    def choose(self, token: int) -> None:
        self.ids.append(token)


class _JsonScanner:
    """Follows JSON byte by byte, to know which string or number is being written."""

    def __init__(self) -> None:
        self.key = ""  # the key of the current value
        self.in_string = False
        self.is_escaped = False  # whether the last byte began an escape
        self.string_choices = 0  # the tokens chosen since the last quote, which the cursor counts
        self.number = b""
        self._string = bytearray()

    def read(self, text: bytes) -> None:
        for byte in text:
            if byte == ord('"') and not self.is_escaped:
                self.in_string = not self.in_string
                self.string_choices = 0
                if self.in_string:
                    self._string.clear()
            elif self.in_string:
                self._string.append(byte)
            elif byte == ord(":"):
                self.key = self._string.decode(errors="replace")
            self.is_escaped = self.in_string and byte == ord("\\") and not self.is_escaped
            if not self.in_string and byte in NUMBER_BYTES:
                self.number += bytes([byte])
            else:
                self.number = b""

    def is_long_number(self) -> bool:
        """Whether the current number has all the digits that it needs. A large amount keeps its two decimals."""
        if len(self.number) >= MAX_NUMBER_CHARS:
            return True
        has_two_decimals = re.fullmatch(rb"-?\d+\.\d{2,}", self.number) is not None
        significant_digits = len(self.number.replace(b".", b"").lstrip(b"-0"))
        return has_two_decimals and significant_digits >= MAX_SIGNIFICANT_DIGITS


class Cursor:
    """A reply that is being written under a grammar."""

    def __init__(self, grammar: Grammar, max_tokens: int | None = None) -> None:
        self.grammar = grammar
        self.max_tokens = max_tokens or grammar.budgets.turn
        self.matcher = grammar.matcher.deep_copy()
        self.ids: list[int] = []
        self.text = b""
        self.cut_off = False
        self.closed_by_budget = False
        self._json = _JsonScanner()
        self._options: Options = {}  # those of the current branch, if it is closed
        self._excluded: tuple[bytes, ...] = ()
        self._choices = 0
        self._closings = 0  # the branches at which only closing tokens were allowed

    def next_branch(self) -> Allowed | None:
        """Writes the forced tokens, and returns those allowed at the next branch, or None if the reply has ended."""
        while not (self.matcher.is_accepting() or self.cut_off):
            if forced := self.matcher.compute_ff_tokens():
                self._write(forced)
                continue
            self._options = {}
            allowed = self._closing_tokens() or self._grammar_tokens()
            if self.matcher.is_error() or self._choices + self._closings > MAX_BUDGETS * self.max_tokens:
                self.cut_off = True
            elif len(allowed.ids) == 1:
                self._write(list(allowed.ids))
            else:
                return allowed
        return None

    def choose(self, token: int) -> None:
        """Writes the token that the model chose at the current branch."""
        # A shorter token excludes the longer options. Of `re` and `request`, `re` stands for `reject` alone: if it
        # could go on to `request`, that option would have two spellings.
        taken = self._options.get(token)
        if taken:
            others = (*self._excluded, *self._options.values())
            self._excluded = tuple(option for option in others if option != taken and option.startswith(taken))
        else:
            self._excluded = ()
        self._choices += 1
        self._json.string_choices += 1
        self._write([token])

    def token_toward(self, text: bytes) -> int | None:
        """Returns the token of the current branch with which the reply goes on to be `text`, if it is a closed one."""
        fitting = {token: option for token, option in self._options.items() if text.startswith(option)}
        return max(fitting, key=lambda token: len(fitting[token]), default=None)

    def _grammar_tokens(self) -> Allowed:
        branch = self.grammar.branch(self.matcher, self.text, self._excluded)
        if isinstance(branch, Allowed):
            return branch
        self._options = branch
        return Allowed(ids=tuple(sorted(branch)))

    def _budget_used(self) -> float:
        """Returns the used share of the turn's budget, or that of the current string's if it is larger."""
        budgets = self.grammar.budgets
        used = self._choices / self.max_tokens
        if self._json.in_string:
            return max(used, self._json.string_choices / budgets.string(self._json.key))
        return used

    def _closing_tokens(self) -> Allowed | None:
        """Returns the tokens that end the current value, if it has to end and the grammar lets it."""
        used = self._budget_used()
        is_over_budget = used >= 1
        if self._json.is_escaped or not (is_over_budget or self._json.is_long_number()):
            return None

        if used >= LAST_RESORT_BUDGETS:
            closers = LAST_RESORT_CLOSERS
        elif self._json.in_string:
            closers = STRING_CLOSERS
        else:
            closers = VALUE_CLOSERS
        spellings = [self.grammar.tokenizer.greedy_tokenize(chr(byte)) for byte in closers]
        tokens = [ids[0] for ids in spellings if len(ids) == 1 and self.matcher.validate_tokens(ids) == 1]
        if not tokens:
            return None

        self._closings += 1
        if not is_over_budget:
            return Allowed(ids=tuple(tokens))  # Only a number has to end. The model chooses what follows it.
        self.closed_by_budget = True
        return Allowed(ids=(tokens[0],))

    def _write(self, ids: list[int]) -> None:
        self.matcher.consume_tokens(ids)
        text = self.grammar.tokenizer.decode_bytes(ids)
        self.ids += ids
        self.text += text
        self._json.read(text)
