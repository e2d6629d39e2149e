"""A transformers model as a policy: it writes actions under the grammar, a batch at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from envs.connect.environment import Environment
from envs.episode import LiveEpisode
from envs.records import Decision, Token, Turn
from training.actions.grammar import Allowed, Cursor, Grammars
from training.actions.parse import parse_reply
from training.actions.prompt import Prompter
from training.actions.template import ChatTemplate
from training.policies.cache import PrefixCache
from training.policies.network import Network
from training.policies.sampling import Draws
from training.spec import RunSpec


@dataclass(frozen=True)
class Choice:
    """A token that the model chose. `place` counts from the start of the context."""

    place: int
    allowed: Allowed
    log_probability: float


@dataclass
class Sample:
    """One turn in token ids: what the trainer scores."""

    context: list[int]
    reply: list[int] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)


@dataclass
class _Row:
    sample: Sample
    cursor: Cursor
    draws: Draws
    already_shown: int


class LocalPolicy:
    """A temperature of 0 plays greedily."""

    def __init__(self, model: Any, tokenizer: Any, environment: Environment, spec: RunSpec, temperature: float) -> None:
        self.tokenizer, self.actions, self.temperature = tokenizer, environment.actions, temperature
        self.network = Network(model)
        self.cache = PrefixCache(self.network)
        self.prompter, self.template = Prompter(environment, spec.prompt), ChatTemplate(tokenizer)
        self.grammars = Grammars(tokenizer, self.network.vocabulary, spec.actions)
        positions = getattr(self.network.config, "max_position_embeddings", None) or math.inf
        self.most_context = min(spec.prompt.max_tokens, max(positions - 2 * spec.actions.max_tokens, positions // 2))
        self.most_tokens = positions

    @torch.no_grad()
    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision | None]:
        rows = [self._row(episode) for episode in episodes]
        writing = [row for row in rows if row]
        while branches := [(row, allowed) for row in writing if (allowed := self._next_branch(row))]:
            hidden = self.cache.last_hidden([row.sample.context + row.cursor.ids for row, _ in branches])
            for closed in (True, False):
                if chosen := [i for i, (_, allowed) in enumerate(branches) if bool(allowed.ids) == closed]:
                    self._choose(hidden[chosen], [branches[i] for i in chosen])
            writing = [row for row, _ in branches]
        return [self._decision(row) if row else None for row in rows]

    def _row(self, episode: LiveEpisode) -> _Row | None:
        conversation = self.prompter.conversation(episode.history, episode.observation)
        context = self.template.context(conversation, [self._reply(turn) for turn in conversation.turns])
        if len(context) > self.most_context:
            return None
        last = episode.turns[-1].sample if episode.turns else None
        earlier = last.context + last.reply if last else []
        return _Row(
            Sample(context),
            self.grammars.start(self.actions.schema_at(episode.observation)),
            Draws(episode.start, len(episode.history)),
            already_shown=len(earlier) if context[: len(earlier)] == earlier else 0,
        )

    def _reply(self, turn: Turn) -> list[int]:
        """The ids as sampled. Only a turn that someone else played is tokenised."""
        return turn.sample.reply if turn.sample else self.template.text(turn.completion) + self.template.end_of_turn

    def _next_branch(self, row: _Row) -> Allowed | None:
        allowed = row.cursor.next_branch()
        if allowed and len(row.sample.context) + len(row.cursor.ids) >= self.most_tokens:
            row.cursor.cut_off = True
            return None
        return allowed

    def _choose(self, hidden: torch.Tensor, branches: list[tuple[_Row, Allowed]]) -> None:
        table, tokens = self.network.log_probabilities(hidden, [a for _, a in branches], self.temperature or 1.0)
        for (row, allowed), logs in zip(branches, table.cpu(), strict=True):
            column = row.draws.pick(logs.exp().numpy()) if self.temperature else int(logs.argmax())
            place = len(row.sample.context) + len(row.cursor.ids)
            row.sample.choices.append(Choice(place, allowed, float(logs[column])))
            row.cursor.choose(tokens[column] if tokens else column)

    def _decision(self, row: _Row) -> Decision:
        sample, cursor = row.sample, row.cursor
        sample.reply = cursor.ids + self.template.end_of_turn
        chances = {c.place - len(sample.context): round(math.exp(c.log_probability), 4) for c in sample.choices}
        decision = parse_reply(cursor.text.decode(errors="replace"), self.actions, cursor.cut_off)
        spell = self.grammars.tokenizer.decode_str
        decision.tokens = [Token(text=spell([token]), probability=chances.get(i)) for i, token in enumerate(cursor.ids)]
        decision.tokens.append(Token(text=self.tokenizer.decode(self.template.end_of_turn)))
        decision.prompt = self.tokenizer.decode(sample.context[row.already_shown :])
        decision.continues, decision.sample = row.already_shown > 0, sample
        return decision
