"""A model on this machine as a policy: from episodes to a sampler's requests, and from its completions to actions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from envs.core.records import Action, Decision, Token, Turn
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode
from training.prompts.cursor import Cursor
from training.prompts.dialogue import Dialogue
from training.prompts.thinking import Thinking
from training.sampling.advisors import council
from training.sampling.draws import Draws
from training.sampling.local_model import LocalModel
from training.sampling.local_sampler import LocalSampler
from training.sampling.sampler import Choice, Completion, Request, Sample, Sampler
from training.spec.run_spec import RunSpec

SPECIAL_TOKEN_MARKER = b"\xff"  # llguidance puts it before the bytes of a special token.
PROBABILITY_DECIMALS = 4


@dataclass
class _Draft:
    """A turn before its action is sampled."""

    episode: LiveEpisode
    context: list[int]
    thought: list[int] = field(default_factory=list)  # with its markup
    thought_text: str = ""
    choices: list[Choice] = field(default_factory=list)  # those made in the thought


class LocalPolicy:
    """A `Policy`. A temperature of 0 plays greedily. Without a `sampler`, it has a `LocalSampler` of its own."""

    def __init__(
        self,
        model: LocalModel,
        environment: Environment,
        spec: RunSpec,
        temperature: float,
        sampler: Sampler | None = None,
    ) -> None:
        self.model = model
        self.tokenizer = model.tokenizer
        self.actions = environment.actions
        self.temperature = temperature
        self.sampler = sampler or LocalSampler(model)
        self.dialogue = Dialogue(model.tokenizer, environment, spec.prompt, council(spec, model.network.model))
        self.template = self.dialogue.template
        self.end_tokens = self._end_tokens()
        self.max_tokens = environment.actions.budgets.turn
        # A context leaves room for two replies, but may always take half of the model's positions.
        positions = min(model.max_positions, spec.vllm.context_length or math.inf)
        reply_tokens = self.max_tokens + spec.actions.think_tokens
        self.max_context = min(spec.prompt.max_tokens, max(positions - 2 * reply_tokens, positions // 2))

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision | None]:
        """Returns the next decision of each episode, or None for one whose context is full."""
        contexts = list(map(self.dialogue.context, self.dialogue.prompter.conversations(episodes)))
        drafts = {
            index: _Draft(episode, context)
            for index, (episode, context) in enumerate(zip(episodes, contexts, strict=True))
            if len(context) <= self.max_context
        }
        if self.dialogue.thinking:
            self._think(list(drafts.values()), self.dialogue.thinking)
        requests = list(map(self._request, drafts.values()))
        completions = self.sampler.sample(requests, self.temperature)
        decisions = dict(zip(drafts, map(self._decision, drafts.values(), requests, completions), strict=True))
        return [decisions.get(index) for index in range(len(episodes))]

    def spell(self, turns: Sequence[Turn], action: Action) -> Sample | None:
        """The tokens with which the model would have taken `action` at the last turn, or None if it could not have.

        Another policy may have played the turns. The log-probabilities of the choices are not known, and are NaN.
        """
        *history, turn = turns
        context = turn.sample.context if turn.sample else self.dialogue.context_at(history, turn.observation)
        if len(context) > self.max_context:
            return None
        schema = self.dialogue.format.schema(self.actions.schema_at(turn.observation))
        if schema is None:
            reply = self.dialogue.action_reply(action)
            any_token = self.model.grammars.any_token
            return Sample(context, reply, [Choice(len(context) + at, any_token, math.nan) for at in range(len(reply))])

        cursor = Cursor(self.model.grammars.compiled(schema))
        text = cursor.grammar.text_bytes(self.dialogue.format.serialise(action))
        start = len(context) + len(self.template.call_opening)
        choices = []
        while allowed := cursor.next_branch():
            token = cursor.token_toward(text)
            if token is None:
                return None
            choices.append(Choice(start + len(cursor.ids), allowed, math.nan))
            cursor.choose(token)
        reply = [*self.template.call_opening, *cursor.ids, *self.template.call_closing, *self.template.end_of_call]
        return Sample(context, reply, choices) if cursor.text == text else None

    def _end_tokens(self) -> tuple[int, ...]:
        """Returns every token that ends a free reply, according to the template, the tokenizer or the model."""
        generation_config = getattr(self.model.network.model, "generation_config", None)
        configured = getattr(generation_config, "eos_token_id", None)
        if not isinstance(configured, list):
            configured = [configured]
        template = self.template
        tokens = {template.end_of_turn[-1], template.end_of_call[-1], self.tokenizer.eos_token_id, *configured}
        return tuple(sorted(tokens - {None}))

    def _think(self, drafts: list[_Draft], thinking: Thinking) -> None:
        """Lets the model write freely in each draft, until it ends its thought or the budget does."""
        end_tokens = tuple(sorted({*self.end_tokens, thinking.end[-1]}))
        requests = []
        for draft in drafts:
            start = draft.episode.start
            draws = Draws(start, -1 - len(draft.episode.history))  # apart from those of the turn's action
            context = draft.context + thinking.opening
            requests.append(Request(context, None, end_tokens, draws, start.group, self.actions.spec.think_tokens))
        for draft, thought in zip(drafts, self.sampler.sample(requests, self.temperature), strict=True):
            draft.thought = thinking.closed(thought.ids)
            draft.thought_text = self._text(thought.ids if thought.cut_off else thought.ids[:-1]).strip()
            draft.choices = thought.choices

    def _request(self, draft: _Draft) -> Request:
        episode = draft.episode
        context = draft.context + draft.thought
        schema = self.dialogue.format.schema(self.actions.schema_at(episode.observation))
        if schema:
            context += self.template.call_opening  # The grammar covers only the call itself.
        start = episode.start
        draws = Draws(start, len(episode.history))
        return Request(context, schema, self.end_tokens, draws, start.group, start.max_tokens or self.max_tokens)

    def _decision(self, draft: _Draft, request: Request, completion: Completion) -> Decision:
        opening = self.template.call_opening if request.schema else []
        closing = self.template.call_closing if request.schema else []
        if request.schema is None and not completion.cut_off:  # The model chose its own end token.
            body = completion.ids[:-1]
            end = completion.ids[-1:]
        else:
            body = completion.ids
            end = self.template.end_of_call if request.schema else self.template.end_of_turn
        context = draft.context
        sample = Sample(context, [*draft.thought, *opening, *body, *closing, *end], draft.choices + completion.choices)

        text = self._text(body)
        decision = self.dialogue.format.parse(text, completion.cut_off)
        decision.closed_by_budget = completion.closed_by_budget
        decision.completion = self.tokenizer.decode(opening) + text + self.tokenizer.decode(closing)
        decision.thinking = draft.thought_text
        decision.tokens = self._tokens(sample)
        decision.sample = sample
        # The log keeps only the part of the prompt that is new.
        repeated = _repeated_tokens(draft.episode, context)
        decision.prompt = self.tokenizer.decode(context[repeated:])
        decision.continues = repeated > 0
        return decision

    def _text(self, ids: list[int]) -> str:
        """Decodes ids byte for byte, as the grammar read them."""
        encoded = self.model.grammars.tokenizer.decode_bytes(ids)
        return encoded.replace(SPECIAL_TOKEN_MARKER, b"").decode(errors="replace")

    def _tokens(self, sample: Sample) -> list[Token]:
        """Returns the reply's tokens for display. Only those that the model chose have a probability."""
        probs = {choice.position: round(math.exp(choice.log_prob), PROBABILITY_DECIMALS) for choice in sample.choices}
        return [
            Token(text=self._text([token]), probability=probs.get(position))
            for position, token in enumerate(sample.reply, len(sample.context))
        ]


def _repeated_tokens(episode: LiveEpisode, context: list[int]) -> int:
    """Returns the length of the last turn's context and reply if `context` begins with those, and otherwise 0."""
    last = episode.turns[-1].sample if episode.turns else None
    if last is None:
        return 0
    earlier = last.context + last.reply
    return len(earlier) if context[: len(earlier)] == earlier else 0
