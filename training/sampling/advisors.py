"""Frozen language models that vote on each observation before the policy reads it."""

import contextlib
import hashlib
import re
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from envs.core.chat import REQUESTS_AT_ONCE, Endpoint
from envs.core.errors import EnvlabError
from envs.core.records import Observation, canonical
from envs.core.rendering import render
from training.prompts.prompt import Conversation
from training.spec.run_spec import RunSpec
from training.store.home import home

ABSTAINS = "abstains"
MAX_VOTE_TOKENS = 1024  # Room for a model that thinks first.
Ask = Callable[[list[Conversation]], list[str]]


def council(spec: RunSpec, model: Any = None) -> "Council | None":
    """`model` is the policy's, where it is local: with its adapter off, it is the frozen base."""
    return Council(spec, model) if spec.advisors.model else None


class Council:
    def __init__(self, spec: RunSpec, model: Any) -> None:
        self.spec, self.advisors, self.model = spec, spec.advisors, model
        self.endpoint = None if self.advisors.model == "base" else Endpoint(self.advisors.model or "")
        self.schema = {
            "type": "object",
            "properties": {"vote": {"enum": self.advisors.choices}},
            "required": ["vote"],
            "additionalProperties": False,
        }

    def __call__(self, observations: Sequence[Observation]) -> list[Observation]:
        """The observations with the votes in them."""
        advisors = self.advisors
        instruction = f'Reply in JSON, with a "vote" of {"|".join(advisors.choices)}.'
        questions = [
            [(f"{role}\n{instruction}", self._render(seen)) for role in advisors.roles.values()]
            for seen in observations
        ]
        votes = self._votes(list(dict.fromkeys(question for each in questions for question in each)))
        return [
            {**seen, advisors.field: {name: votes[q] for name, q in zip(advisors.roles, asked, strict=True)}}
            for seen, asked in zip(observations, questions, strict=True)
        ]

    def _render(self, observation: Observation) -> str:
        others = {name: value for name, value in observation.items() if name != self.advisors.field}
        return render(others, self.advisors.fields, self.spec.prompt.field_chars)

    def _votes(self, questions: list[tuple[str, str]]) -> dict[tuple[str, str], str]:
        """From the cache on disk, which every run shares, or else from the advisor."""
        model = self.spec.model
        voter = (
            [self.endpoint.base, self.endpoint.model]
            if self.endpoint
            else [model.name, model.revision, model.precision]
        )
        keys = {q: hashlib.sha256(canonical([voter, q]).encode()).hexdigest() for q in questions}
        try:
            home().mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(home() / ".votes.db", timeout=30)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS votes (question TEXT PRIMARY KEY, vote TEXT)")
                query = "SELECT vote FROM votes WHERE question = ?"
                votes = {q: row[0] for q, key in keys.items() if (row := cache.execute(query, (key,)).fetchone())}
                if new := [question for question in questions if question not in votes]:
                    replies = self._ask([Conversation(system, [user], []) for system, user in new])
                    votes |= {question: self._read(reply) for question, reply in zip(new, replies, strict=True)}
                    if (
                        all(votes[question] == ABSTAINS for question in new)
                        and len(new) >= len(self.advisors.roles) > 1
                    ):
                        raise EnvlabError(f"No advisor named one of `advisors.choices`. One said: {replies[0][:120]!r}")
                    with cache:
                        cache.executemany(
                            "INSERT OR REPLACE INTO votes VALUES (?, ?)", [(keys[q], votes[q]) for q in new]
                        )
        except (sqlite3.Error, OSError) as error:
            raise EnvlabError(f"Cannot use the advisors' cache {home() / '.votes.db'}: {error}. Delete it.") from error
        return votes

    def _read(self, reply: str) -> str:
        """A reply that names no choice, or several, is no vote."""
        choices = "|".join(map(re.escape, sorted(self.advisors.choices, key=len, reverse=True)))
        named = re.findall(rf'"vote"\s*:\s*"({choices})"', reply, re.I) or re.findall(rf"\b({choices})\b", reply, re.I)
        found = [choice for choice in self.advisors.choices if choice.lower() in map(str.lower, named)]
        return found[0] if len(found) == 1 else ABSTAINS

    @cached_property
    def _ask(self) -> Ask:
        return self._ask_endpoint(self.endpoint) if self.endpoint else self._ask_base()

    def _ask_endpoint(self, endpoint: Endpoint) -> Ask:
        def one(conversation: Conversation) -> str:
            messages = [
                {"role": "system", "content": conversation.system},
                {"role": "user", "content": conversation.users[0]},
            ]
            completion = endpoint.complete(messages, self.schema, 0, MAX_VOTE_TOKENS)
            return "" if completion.cut_off else completion.text.rpartition("</think>")[2]

        def ask(conversations: list[Conversation]) -> list[str]:
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
                return list(threads.map(one, conversations))

        return ask

    def _ask_base(self) -> Ask:
        from training.models.loading import load_model, load_tokenizer
        from training.prompts.template import ChatTemplate
        from training.sampling.local_model import LocalModel
        from training.sampling.sampler import Request
        from training.sampling.tree_sampler import TreeSampler

        model, tokenizer = self.model or load_model(self.spec.model), load_tokenizer(self.spec.model)
        frozen = getattr(model, "disable_adapter", contextlib.nullcontext)
        writer, template = (
            TreeSampler(LocalModel(model, tokenizer, self.spec.actions)),
            ChatTemplate(tokenizer, self.spec.prompt.template_options),
        )

        def ask(conversations: list[Conversation]) -> list[str]:
            with frozen():
                replies = writer.sample([Request(template.context(each, []), self.schema) for each in conversations], 0)
            return [tokenizer.decode(reply.ids) for reply in replies]

        return ask
