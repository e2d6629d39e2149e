"""Walks one reply through a grammar, and ends it at its token budgets. `grammar.py` defines the terms.

    while allowed := cursor.next_branch():
        cursor.choose(a token from allowed)

A budget counts chosen tokens, and not forced ones. Each string has one, and so has the whole turn. Once one is used up,
the cursor writes closing tokens as if they were forced, so that the reply is still valid. With a budget of 3 for
`why`, a model that would write `It is spam, because ...` gets `{"why": "It is spam"}`.
"""

from dataclasses import dataclass, field

from training.prompts.grammar import Allowed, Grammar, Options

LAST_RESORT_BUDGETS = 4  # At this multiple of a budget, a string that cannot be closed yet is steered towards its end.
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
        self._scanner = grammar.syntax.scanner(grammar.schema)
        self._options: Options = {}  # those of the current branch, if it is closed
        self._excluded: tuple[bytes, ...] = ()
        self._choices = 0
        self._closings = 0  # the branches at which only closing tokens were allowed

    def next_branch(self) -> Allowed | None:
        """Writes the forced tokens, and returns those allowed at the next branch, or None if the reply has ended."""
        while not (self.matcher.is_accepting() or self.cut_off):
            if forced := self.grammar.forced_tokens(self.matcher):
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
        self._scanner.string_choices += 1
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
        if self._scanner.in_string:
            return max(used, self._scanner.string_choices / budgets.string(self._scanner.key))
        return used

    def _closing_tokens(self) -> Allowed | None:
        """Returns the tokens that end the current value, if it has to end and the grammar lets it."""
        used = self._budget_used()
        is_over_budget = used >= 1
        if self._scanner.is_escaped or not (is_over_budget or self._scanner.is_long_number()):
            return None

        closers = self._scanner.last_resorts() if used >= LAST_RESORT_BUDGETS else self._scanner.closers()
        spellings = map(self.grammar.tokenizer.tokenize_str, closers)
        tokens = [ids[0] for ids in spellings if self.matcher.validate_tokens(ids) == len(ids)]
        if not tokens:
            return None

        self._closings += 1
        if not is_over_budget:
            return Allowed(ids=tuple(tokens))  # Only a number has to end. The model chooses what follows it.
        self.closed_by_budget = True
        return Allowed(ids=(tokens[0],))

    def _write(self, ids: list[int]) -> None:
        self.matcher.consume_tokens(ids)
        text = self.grammar.token_bytes(ids)
        self.ids += ids
        self.text += text
        self._scanner.read(text)
