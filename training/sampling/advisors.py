"""Advisors: frozen language models that vote on each observation before the policy reads it.

Each advisor is the same model with another role prompt. Together they are the council.
"""

import contextlib
import hashlib
import re
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

from envs.core.chat import MAX_CONCURRENT_REQUESTS, Endpoint
from envs.core.errors import EnvlabError
from envs.core.records import Observation, canonical
from envs.core.rendering import render
from training.prompts.prompt import Conversation
from training.spec.run_spec import RunSpec
from training.store.home import home

ABSTAINS = "abstains"
MAX_VOTE_TOKENS = 1024  # Room for a model that explains itself first.
CACHE_LOCK_SECONDS = 30


class Question(NamedTuple):
    """What one advisor is asked about one observation."""

    system: str
    user: str


def council(spec: RunSpec, model: Any = None) -> "Council | None":
    """The run's advisors, or None if it has none.

    Pass the policy's `model` if it is loaded. With its adapter off it is the frozen base, which saves a second copy.
    """
    return Council(spec, model) if spec.advisors.model else None


class Council:
    """Adds the advisors' votes to observations. Votes are greedy, so each question is asked only once."""

    def __init__(self, spec: RunSpec, model: Any) -> None:
        self.advisors = spec.advisors
        self.field_chars = spec.prompt.field_chars
        schema = {
            "type": "object",
            "properties": {"vote": {"enum": self.advisors.choices}},
            "required": ["vote"],
            "additionalProperties": False,
        }
        self.voter: _BaseModelVoter | _EndpointVoter
        if self.advisors.model == "base":
            self.voter = _BaseModelVoter(spec, model, schema)
        else:
            self.voter = _EndpointVoter(Endpoint(self.advisors.model or ""), schema)

    def __call__(self, observations: Sequence[Observation]) -> list[Observation]:
        """Copies of the observations, with each advisor's vote in the field `advisors.field`."""
        questions = [self._questions(observation) for observation in observations]
        distinct = dict.fromkeys(question for by_advisor in questions for question in by_advisor.values())
        votes = self._votes(list(distinct))
        advised = []
        for observation, by_advisor in zip(observations, questions, strict=True):
            own_votes = {advisor: votes[question] for advisor, question in by_advisor.items()}
            advised.append({**observation, self.advisors.field: own_votes})
        return advised

    def _questions(self, observation: Observation) -> dict[str, Question]:
        """The question for each advisor, by its name. None sees the votes that the environment itself gave."""
        visible = {name: value for name, value in observation.items() if name != self.advisors.field}
        text = render(visible, self.advisors.fields, self.field_chars)
        instruction = f'Reply in JSON, with a "vote" of {"|".join(self.advisors.choices)}.'
        return {name: Question(f"{role}\n{instruction}", text) for name, role in self.advisors.roles.items()}

    def _votes(self, questions: list[Question]) -> dict[Question, str]:
        """The vote on each question, from the cache if it is there, and otherwise from the model."""
        votes = {}
        with _open_cache() as cache:
            for question in questions:
                row = cache.execute("SELECT vote FROM votes WHERE question = ?", [self._key(question)]).fetchone()
                if row:
                    votes[question] = row[0]
            unanswered = [question for question in questions if question not in votes]
            if unanswered:
                new_votes = self._ask(unanswered)
                rows = [(self._key(question), vote) for question, vote in new_votes.items()]
                with cache:
                    cache.executemany("INSERT OR REPLACE INTO votes VALUES (?, ?)", rows)
                votes |= new_votes
        return votes

    def _key(self, question: Question) -> str:
        return hashlib.sha256(canonical([self.voter.identity, question]).encode()).hexdigest()

    def _ask(self, questions: list[Question]) -> dict[Question, str]:
        replies = self.voter.ask(questions)
        votes = [self._parse_vote(reply) for reply in replies]
        # One advisor may well abstain. If a whole council does, the model or the choices are wrong.
        council_size = len(self.advisors.roles)
        if council_size > 1 and len(questions) >= council_size and set(votes) == {ABSTAINS}:
            raise EnvlabError(f"No advisor named one of `advisors.choices`. One said: {replies[0][:120]!r}")
        return dict(zip(questions, votes, strict=True))

    def _parse_vote(self, reply: str) -> str:
        """The choice that a reply names, in JSON or else in prose. One that names none, or several, abstains."""
        longest_first = sorted(self.advisors.choices, key=len, reverse=True)
        any_choice = "|".join(map(re.escape, longest_first))
        in_json = re.findall(rf'"vote"\s*:\s*"({any_choice})"', reply, re.IGNORECASE)
        in_prose = re.findall(rf"\b({any_choice})\b", reply, re.IGNORECASE)
        named = {word.lower() for word in in_json or in_prose}
        found = [choice for choice in self.advisors.choices if choice.lower() in named]
        return found[0] if len(found) == 1 else ABSTAINS


@contextlib.contextmanager
def _open_cache() -> Iterator[sqlite3.Connection]:
    """Opens the database of votes, which all runs in the home share."""
    path = home() / ".votes.db"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, timeout=CACHE_LOCK_SECONDS)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS votes (question TEXT PRIMARY KEY, vote TEXT)")
            yield cache
    except (sqlite3.Error, OSError) as error:
        raise EnvlabError(f"Cannot use the advisors' cache {path}: {error}. Delete it.") from error


class _EndpointVoter:
    """Answers questions with a chat endpoint."""

    def __init__(self, endpoint: Endpoint, schema: dict[str, Any]) -> None:
        self.endpoint = endpoint
        self.schema = schema
        self.identity = [endpoint.base, endpoint.model]

    def ask(self, questions: list[Question]) -> list[str]:
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
            return list(threads.map(self._ask_one, questions))

    def _ask_one(self, question: Question) -> str:
        messages = [
            {"role": "system", "content": question.system},
            {"role": "user", "content": question.user},
        ]
        reply = self.endpoint.complete(messages, self.schema, temperature=0, max_tokens=MAX_VOTE_TOKENS)
        # A reply that was cut off may be unmarked thinking, and a choice that was only weighed is no vote.
        return "" if reply.cut_off else reply.text


class _BaseModelVoter:
    """Answers questions with the run's base model. Nothing is loaded, not even torch, until one misses the cache."""

    def __init__(self, spec: RunSpec, model: Any, schema: dict[str, Any]) -> None:
        self.spec = spec
        self.policy_model = model
        self.schema = schema
        self.identity = [spec.model.name, spec.model.revision, spec.model.precision]

    def ask(self, questions: list[Question]) -> list[str]:
        from training.sampling.sampler import Request

        conversations = [Conversation(question.system, [question.user], []) for question in questions]
        requests = [Request(self._template.context(conversation, []), self.schema) for conversation in conversations]
        without_adapter = getattr(self._model, "disable_adapter", contextlib.nullcontext)
        sampler = self._sampler
        with without_adapter():
            completions = sampler.sample(requests, 0)
        return [self._tokenizer.decode(completion.ids) for completion in completions]

    @cached_property
    def _model(self) -> Any:
        from training.models.loading import load_model

        return self.policy_model or load_model(self.spec.model)

    @cached_property
    def _tokenizer(self) -> Any:
        from training.models.loading import load_tokenizer

        return load_tokenizer(self.spec.model)

    @cached_property
    def _template(self) -> Any:
        from training.prompts.template import ChatTemplate

        return ChatTemplate(self._tokenizer, self.spec.prompt.template_options)

    @cached_property
    def _sampler(self) -> Any:
        from training.sampling.local_model import LocalModel
        from training.sampling.local_sampler import LocalSampler

        return LocalSampler(LocalModel(self._model, self._tokenizer, self.spec))
