"""A model on this machine as a policy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from envs.core.records import Decision, Token
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode
from training.prompts.dialogue import Dialogue
from training.prompts.prompt import Conversation
from training.sampling.advisors import council
from training.sampling.draws import Draws
from training.sampling.local_model import LocalModel
from training.sampling.sampler import Choice, Completion, Request, Sampler
from training.sampling.tree_sampler import TreeSampler
from training.spec.run_spec import RunSpec


@dataclass(frozen=True)
class Sample:
    """One turn in token ids: what the trainer scores."""

    context: list[int]
    reply: list[int]
    choices: list[Choice]


class LocalPolicy:
    """A temperature of 0 plays greedily. Without a `sampler`, the policy has a `TreeSampler` of its own."""

    def __init__(
        self,
        model: LocalModel,
        environment: Environment,
        spec: RunSpec,
        temperature: float,
        sampler: Sampler | None = None,
    ) -> None:
        tokenizer = model.tokenizer
        self.tokenizer, self.actions, self.temperature = tokenizer, environment.actions, temperature
        self.model = model
        self.sampler = sampler or TreeSampler(model)
        self.dialogue = Dialogue(tokenizer, environment, spec.prompt, council(spec, model.network.model))
        self.template = self.dialogue.template
        stops = getattr(getattr(model.network.model, "generation_config", None), "eos_token_id", None)
        ends = {self.template.end_of_turn[-1], tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])}
        self.ends = tuple(sorted(ends - {None}))
        positions = min(model.max_positions, spec.vllm.context_length or math.inf)
        self.max_tokens = environment.actions.budgets.turn
        self.max_context = min(spec.prompt.max_tokens, max(positions - 2 * self.max_tokens, positions // 2))

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision | None]:
        requests = list(map(self._request, episodes, self.dialogue.prompter.conversations(episodes)))
        written = iter(self.sampler.sample([request for request in requests if request], self.temperature))
        return [self._decision(e, r, next(written)) if r else None for e, r in zip(episodes, requests, strict=True)]

    def _request(self, episode: LiveEpisode, conversation: Conversation) -> Request | None:
        context = self.dialogue.context(conversation)
        if len(context) > self.max_context:
            return None
        schema = self.dialogue.format.schema(self.actions.schema_at(episode.observation))
        context += self.template.call_opening if schema else []
        draws = Draws(episode.start, len(episode.history))
        return Request(context, schema, self.ends, draws, episode.start.group, self.max_tokens)

    def _decision(self, episode: LiveEpisode, request: Request, written: Completion) -> Decision:
        template, decode = self.template, self.tokenizer.decode
        opening, closing = (template.call_opening, template.call_closing) if request.schema else ([], [])
        has_ended = request.schema is None and not written.cut_off
        said = [*opening, *(written.ids[:-1] if has_ended else written.ids), *closing]
        reply = said + (written.ids[-1:] if has_ended else template.end_of_turn)
        sample = Sample(request.context[: len(request.context) - len(opening)], reply, written.choices)

        spell = self.model.grammars.tokenizer.decode_bytes
        body = spell(written.ids[:-1] if has_ended else written.ids).replace(b"\xff", b"").decode(errors="replace")
        decision = self.dialogue.format.parse(body, written.cut_off)
        decision.closed_by_budget = written.closed_by_budget
        decision.completion = decode(opening) + body + decode(closing)
        chances = {c.position - len(sample.context): round(math.exp(c.log_prob), 4) for c in sample.choices}
        pieces = (spell([token]).replace(b"\xff", b"").decode(errors="replace") for token in reply)
        decision.tokens = [Token(text=piece, probability=chances.get(place)) for place, piece in enumerate(pieces)]

        last = episode.turns[-1].sample if episode.turns else None
        earlier = last.context + last.reply if last else []
        shown = len(earlier) if sample.context[: len(earlier)] == earlier else 0
        decision.prompt, decision.continues, decision.sample = decode(sample.context[shown:]), shown > 0, sample
        return decision
