"""An exported model's client as a POLICY: `FOLDER/play.py` under transformers, or `FOLDER/play.py@URL` at a server."""

import json
import os
import re
import runpy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import httpx

from envs.core.chat import KEY_VARIABLE, Endpoint
from envs.core.errors import EnvlabError
from envs.core.records import Decision
from envs.core.secrets import redact
from envs.play.episode import LiveEpisode
from training.evaluation.stored import compare
from training.exports import measurements
from training.hub.play_files import CLIENT
from training.sampling.advisors import council
from training.spec.run_spec import RunSpec
from training.spec.settings import differences, flatten, make_spec
from training.store.home import home, is_run, open_run
from training.store.run_store import RunStore

SPELLING = re.compile(rf"(?!https?://)(?P<file>(.*/)?{re.escape(CLIENT)})(@(?P<url>https?://.+))?")
# What the folder has fixed, so that no setting can change it.
CLIENT_SETTINGS = ("model.", "prompt.", "actions.", "eval.temperature", "eval.max_tokens", "eval.backend")
NOT_FROM_THE_RUN = {
    "name": "",
    "model.adapter": None,
    "job.flavor": None,
    "eval.backend": "transformers",  # The client plays, whatever engine the run had.
    "vllm.server_url": None,
}


@dataclass(frozen=True)
class ExportedModel:
    folder: Path
    url: str | None

    @classmethod
    def read(cls, text: str) -> Self | None:
        """None if the text is not spelt like one."""
        match = SPELLING.fullmatch(text)
        if match is None:
            return None
        file = os.path.abspath(os.path.expanduser(match["file"]))  # noqa: PTH100, PTH111 - they never raise
        return cls(Path(file).parent, match["url"])

    def __str__(self) -> str:
        return f"{self.folder / CLIENT}@{self.url}" if self.url else str(self.folder / CLIENT)

    def run(self) -> RunStore:
        """The run that it was exported from."""
        run_id = measurements.run_of(self.folder)
        if run_id is None or not (self.folder / CLIENT).is_file():
            raise EnvlabError(f"{self.folder} holds no model that `envlab export RUN --as model` wrote.")
        if not is_run(run_id):
            raise EnvlabError(
                f"This model is measured against the run {run_id}, which is not in {home()}. "
                "Set ENVLAB_HOME to the folder that holds it."
            )
        return open_run(run_id)

    def spec(self, *layers: Mapping[str, Any]) -> RunSpec:
        """The run's settings, with the layers. The run has searched for exploits already."""
        own = make_spec(flatten(self.run().spec()) | NOT_FROM_THE_RUN)
        spec = make_spec(flatten(own) | {"check.search": "off"}, *layers)
        for key in differences([own, spec]):
            if key.startswith(CLIENT_SETTINGS):
                raise EnvlabError(f"An exported model has its own `{key}`, so that cannot be set.")
        if self.url:
            Endpoint(self.url)  # Raises if the URL is not usable.
        return spec

    def load(self) -> Any:
        """The client's player. It is the folder's own code that runs, so that what is measured is what the user has."""
        with self.explaining_errors():
            load = runpy.run_path(str(self.folder / CLIENT))["load"]
            if not self.url:
                return load(self.folder)
            endpoint = Endpoint(self.url)
            return load(self.folder, endpoint.base, endpoint.model, os.environ.get(KEY_VARIABLE))

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.HTTPError, OSError, ImportError, SyntaxError, LookupError, ValueError) as error:
            raise EnvlabError(redact(f"{self} cannot play ({type(error).__name__}: {error}).")) from None

    def write_into_card(self, evaluation: RunStore) -> None:
        """Sets the finished evaluation against the run's own, and adds the difference to the model's card."""
        report = compare(self.run().id, evaluation.id)
        engine = self._server_name() if self.url else f"transformers {metadata.version('transformers')}"
        measurements.record(self.folder, engine, bool(self.url), report)

    def _server_name(self) -> str:
        """What the server calls itself and the model. Its address stays out of a card that may be handed on."""
        player = self.load()
        route = ", through its chat API" if type(player).__name__ == "ChatPlayer" else ", token by token"
        return f"{player.server.owner or 'a server'} serving {player.server.model.rpartition('/')[2]}{route}"


class ExportedPolicy:
    """Plays through the client, one episode's turn at a time. A greedy model is asked each question only once."""

    def __init__(self, model: ExportedModel, spec: RunSpec) -> None:
        self.model = model
        self.player = model.load()
        self.is_greedy = not spec.eval.temperature
        self._answers: dict[str, Any] = {}
        if advisors := council(spec):
            self.player.prompter.advise = advisors

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision | None]:
        with self.model.explaining_errors():
            return [self._decide(episode) for episode in episodes]

    def _decide(self, episode: LiveEpisode) -> Decision | None:
        conversation = self.player.prompter.conversation(episode.history, episode.observation)
        replies = [turn.completion for turn in conversation.turns]
        schema = self.player.actions.schema_at(episode.observation)
        question = json.dumps([conversation.system, conversation.users, replies, schema])
        if not self.is_greedy or question not in self._answers:
            self._answers[question] = self.player.decide(episode.history, episode.observation)
        answer = self._answers[question]
        return answer and Decision(**dict(answer))  # The client has a `Decision` class of its own.
