"""A model on this machine as a policy: from episodes to a sampler's requests, and from its completions to actions."""

import math
from collections.abc import Sequence

from envs.core.records import Action, Decision, Token, Turn
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode
from training.prompts.cursor import Cursor
from training.prompts.dialogue import Dialogue
from training.prompts.prompt import Conversation
from training.sampling.advisors import council
from training.sampling.draws import Draws
from training.sampling.local_model import LocalModel
from training.sampling.sampler import Choice, Completion, Request, Sample, Sampler
from training.sampling.tree_sampler import TreeSampler
from training.spec.run_spec import RunSpec

SPECIAL_TOKEN_MARKER = b"\xff"  # llguidance puts it before the bytes of a special token.
PROBABILITY_DECIMALS = 4


class LocalPolicy:
    """A `Policy`. A temperature of 0 plays greedily. Without a `sampler`, it has a `TreeSampler` of its own."""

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
        self.sampler = sampler or TreeSampler(model)
        self.dialogue = Dialogue(model.tokenizer, environment, spec.prompt, council(spec, model.network.model))
        self.template = self.dialogue.template
        self.end_tokens = self._end_tokens()
        self.max_tokens = environment.actions.budgets.turn
        # A context leaves room for two replies, but may always take half of the model's positions.
        positions = min(model.max_positions, spec.vllm.context_length or math.inf)
        self.max_context = min(spec.prompt.max_tokens, max(positions - 2 * self.max_tokens, positions // 2))

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision | None]:
        """Returns the next decision of each episode, or None for one whose context is full."""
        conversations = self.dialogue.prompter.conversations(episodes)
        requests = list(map(self._request, episodes, conversations))
        completions = iter(self.sampler.sample([request for request in requests if request], self.temperature))
        return [
            self._decision(episode, request, next(completions)) if request else None
            for episode, request in zip(episodes, requests, strict=True)
        ]

    def spell(self, turns: Sequence[Turn], action: Action) -> Sample | None:
        """The tokens with which the model would have taken `action` at the last turn, or None if it could not have.

        Another policy may have played the turns. The log-probabilities of the choices are not known, and are NaN.
        """
        *history, turn = turns
        context = turn.sample.context if turn.sample else self.dialogue.context_at(history, turn.observation)
        if len(context) > self.max_context:
            return None
        text = self.dialogue.format.serialise(action)
        schema = self.dialogue.format.schema(self.actions.schema_at(turn.observation))
        if schema is None:
            reply = self.template.reply(text)
            any_token = self.model.grammars.any_token
            return Sample(context, reply, [Choice(len(context) + at, any_token, math.nan) for at in range(len(reply))])

        cursor = Cursor(self.model.grammars.compiled(schema))
        start = len(context) + len(self.template.call_opening)
        choices = []
        while allowed := cursor.next_branch():
            token = cursor.token_toward(text.encode())
            if token is None:
                return None
            choices.append(Choice(start + len(cursor.ids), allowed, math.nan))
            cursor.choose(token)
        reply = [*self.template.call_opening, *cursor.ids, *self.template.call_closing, *self.template.end_of_turn]
        return Sample(context, reply, choices) if cursor.text == text.encode() else None

    def _end_tokens(self) -> tuple[int, ...]:
        """Returns every token that ends a free reply, according to the template, the tokenizer or the model."""
        generation_config = getattr(self.model.network.model, "generation_config", None)
        configured = getattr(generation_config, "eos_token_id", None)
        if not isinstance(configured, list):
            configured = [configured]
        tokens = {self.template.end_of_turn[-1], self.tokenizer.eos_token_id, *configured}
        return tuple(sorted(tokens - {None}))

    def _request(self, episode: LiveEpisode, conversation: Conversation) -> Request | None:
        context = self.dialogue.context(conversation)
        if len(context) > self.max_context:
            return None
        schema = self.dialogue.format.schema(self.actions.schema_at(episode.observation))
        if schema:
            context += self.template.call_opening  # The grammar covers only the JSON of a tool call.
        draws = Draws(episode.start, len(episode.history))
        return Request(context, schema, self.end_tokens, draws, episode.start.group, self.max_tokens)

    def _decision(self, episode: LiveEpisode, request: Request, completion: Completion) -> Decision:
        opening = self.template.call_opening if request.schema else []
        closing = self.template.call_closing if request.schema else []
        if request.schema is None and not completion.cut_off:  # The model chose its own end token.
            body = completion.ids[:-1]
            end = completion.ids[-1:]
        else:
            body = completion.ids
            end = self.template.end_of_turn
        context = request.context[: len(request.context) - len(opening)]
        sample = Sample(context, [*opening, *body, *closing, *end], completion.choices)

        text = self._text(body)
        decision = self.dialogue.format.parse(text, completion.cut_off)
        decision.closed_by_budget = completion.closed_by_budget
        decision.completion = self.tokenizer.decode(opening) + text + self.tokenizer.decode(closing)
        decision.tokens = self._tokens(sample)
        decision.sample = sample
        # The log keeps only the part of the prompt that is new.
        repeated = _repeated_tokens(episode, context)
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
