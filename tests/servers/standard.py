"""Servers built on OpenEnv's own classes."""

import uuid
from typing import Literal

from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import BaseModel, ConfigDict

from tests.servers.quiz import Quiz

Kind = Literal["animal", "fruit", "vehicle"]


class QuizAction(Action):
    kind: Kind


class QuizObservation(Observation):
    model_config = ConfigDict(extra="allow")
    word: str
    turn: int


def standard(sessions=16, action=QuizAction, game=None, methods=None, **switches):
    """The quiz as an OpenEnv app. `methods` are added to the environment's class, and `switches` go to `Quiz`."""

    class QuizEnvironment(Environment):
        SUPPORTS_CONCURRENT_SESSIONS = True

        def __init__(self):
            super().__init__()
            self.game = game or Quiz(**switches)
            self._state = State(episode_id=str(uuid.uuid4()))

        def reset(self, seed=None, episode_id=None, **arguments):
            self._state = State(episode_id=str(uuid.uuid4()))
            return QuizObservation(**self.game.reset(seed, **arguments))

        def step(self, action, **kwargs):
            seen, reward, done = self.game.step(action.model_dump())
            self._state.step_count += 1
            return QuizObservation(**seen, reward=reward, done=done)

        @property
        def state(self):
            return self._state

        def get_metadata(self):
            return EnvironmentMetadata(name="quiz", description="Name the kind of each word.")

    for name, method in (methods or {}).items():
        setattr(QuizEnvironment, name, method)
    return create_fastapi_app(QuizEnvironment, action, QuizObservation, sessions, env_name="quiz")


def without_socket(app):
    app.router.routes = [route for route in app.router.routes if route.path != "/ws"]
    return app


class ToolQuiz(MCPEnvironment):
    """The quiz with tools as its only actions."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        tools = FastMCP("quiz")
        self.game = Quiz(turns=1)
        self.reward = None
        self.done = False

        @tools.tool
        def look() -> str:
            """Read the word."""
            self.reward = 0.0
            return self.seen["word"]

        @tools.tool
        def answer(kind: Kind) -> str:
            """Name its kind."""
            _, self.reward, self.done = self.game.step({"kind": kind})
            return "Noted."

        super().__init__(tools)

    def reset(self, seed=None, episode_id=None, **kwargs):
        self.seen = self.game.reset(seed)
        return Observation(metadata={"task": f"Sort the word on shelf {self.seen['shelf']}."})

    def _step_impl(self, action, **kwargs):
        raise ValueError("Only tools are offered.")

    async def step_async(self, action, **kwargs):
        self.reward = None
        self.done = False
        observation = await super().step_async(action, **kwargs)
        observation.reward = self.reward
        observation.done = self.done
        return observation

    @property
    def state(self):
        return State()


def tools(sessions=8):
    return create_fastapi_app(ToolQuiz, CallToolAction, CallToolObservation, sessions)


class Place(BaseModel):
    shelf: int
    above: "Place | None" = None


class TypedToolQuiz(MCPEnvironment):
    """Answers are a typed action. The word is read with a tool, whose schema keeps its references."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        tools = FastMCP("quiz")
        self.game = Quiz(turns=1)

        @tools.tool
        def look(place: Place) -> str:
            """Read the word on a shelf."""
            return self.seen["word"] if place.shelf == self.seen["shelf"] else "nothing"

        super().__init__(tools)

    def reset(self, seed=None, episode_id=None, **kwargs):
        self.seen = self.game.reset(seed)
        return QuizObservation(word="hidden", turn=0, shelf=self.seen["shelf"])

    def _step_impl(self, action, **kwargs):
        seen, reward, done = self.game.step(action.model_dump())
        return QuizObservation(**seen, reward=reward, done=done)

    @property
    def state(self):
        return State()


def typed_tools(action=QuizAction):
    return create_fastapi_app(TypedToolQuiz, action, QuizObservation, 8)
