"""Any environment as a standard OpenEnv server. Its episodes go through the one episode loop, hooks and all."""

import random
import sys
from typing import Any

from fastapi import FastAPI
from openenv.core import env_server
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import ConfigDict

from envs.core.errors import EnvlabError
from envs.core.policy import Decided, Start
from envs.core.records import Decision
from envs.core.seeds import FIRST_HELD_OUT_SEED
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode, final_records


class ServedObservation(env_server.Observation):
    model_config = ConfigDict(extra="allow")


def create_app(environment: Environment) -> FastAPI:
    """OpenEnv's app, with one more route, `/tasks`, that lists the tasks and says which are held out."""

    class ServedAction(env_server.Action):
        """Takes any fields. The environment itself refuses what does not fit its schema."""

        model_config = ConfigDict(extra="allow")

        @classmethod
        def model_json_schema(cls, *arguments: Any, **options: Any) -> dict[str, Any]:
            return environment.actions.original

    class Served(_ServedEnvironment):
        def __init__(self) -> None:
            super().__init__(environment)

    app = env_server.create_fastapi_app(
        Served, ServedAction, ServedObservation, max_concurrent_envs=environment.pool.capacity
    )
    tasks = environment.tasks

    @app.get("/tasks")
    def list_tasks() -> list[dict[str, Any]] | dict[str, Any]:
        if tasks.test_rows != tasks.train_rows:
            return {"train": tasks.train_rows, "test": tasks.test_rows}
        return [row for row in tasks.train_rows if row]

    return app


class _ServedEnvironment(env_server.Environment[Any, Any, Any]):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, environment: Environment) -> None:
        super().__init__()
        self.environment = environment
        self.live: LiveEpisode | None = None

    def reset(self, seed: int | None = None, episode_id: str | None = None, **arguments: Any) -> ServedObservation:
        """Without arguments, the seed picks a training task."""
        self.close()
        tasks = self.environment.tasks
        seed = random.randrange(FIRST_HELD_OUT_SEED) if seed is None else seed
        task = tasks.task(arguments or random.Random(seed).choice(tasks.train_rows), seed)
        self.live = LiveEpisode(self.environment, Start(task, max_turns=sys.maxsize))  # The client has its own limit.
        self.live.play_turn(None, self.environment.spec.env.patience)
        if self.live.end_reason == "lost":
            raise EnvlabError(self.live.detail)
        return ServedObservation(**self.live.observation | {"done": self.live.is_over})

    def step(self, action: Any, timeout_s: float | None = None, **kwargs: Any) -> ServedObservation:
        live = self.live
        if live is None or live.is_over:
            raise EnvlabError("The episode is over. Reset to play another.")
        live.play_turn(Decided(Decision.of(action.model_dump(exclude_unset=True))), self.environment.spec.env.patience)
        turn = live.turns[-1] if live.turns else None
        if turn and turn.error and live.end_reason != "lost":
            raise EnvlabError(turn.error)

        parts = dict(turn.parts) if turn else {}
        reward = turn.reward if turn else None
        if live.is_over:
            [episode] = final_records(self.environment, [live])
            parts |= episode.extra
            # A failure ends the episode with no reward, since a client would blame an error on the action.
            reward = None if episode.score is None else (reward or 0.0) + sum(episode.extra.values())
        fields = {"reward": reward, "done": live.is_over} | ({"reward_parts": parts} if parts else {})
        return ServedObservation(**live.observation | fields)

    @property
    def state(self) -> env_server.State:
        return env_server.State(step_count=len(self.live.turns) if self.live else 0)

    def get_metadata(self) -> EnvironmentMetadata:
        return EnvironmentMetadata(name=self.environment.name, description=self.environment.goal)

    def close(self) -> None:
        if self.live:
            self.live.release()
