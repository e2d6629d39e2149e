"""Other people's games as OpenEnv servers, with their observations in plain words and no hints.

Usage: python -m benchmarks.games NAME PORT SESSIONS. It needs `pip install '.[bench]'`.
"""

import sys
from typing import Any, ClassVar, Literal

import gymnasium
import minigrid  # noqa: F401 - importing it registers its environments
import uvicorn
from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import create_model


class Said(Observation):
    text: str = ""


class Game(Environment[Any, Said, State]):
    """A Gymnasium environment with discrete actions. `moves` names them, in the order of their numbers."""

    id: ClassVar[str]
    options: ClassVar[dict[str, Any]] = {}
    goal: ClassVar[str]
    moves: ClassVar[tuple[str, ...]]
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self) -> None:
        super().__init__()
        self.game: Any = gymnasium.make(self.id, disable_env_checker=True, **self.options)

    def describe(self, observation: Any) -> str:
        raise NotImplementedError

    def reset(self, seed: int | None = None, episode_id: str | None = None, **kwargs: Any) -> Said:
        observation, _ = self.game.reset(seed=seed)
        return Said(text=self.describe(observation))

    def step(self, action: Any, timeout_s: float | None = None, **kwargs: Any) -> Said:
        observation, reward, terminated, truncated, _ = self.game.step(self.moves.index(action.move))
        return Said(text=self.describe(observation), reward=float(reward), done=bool(terminated or truncated))

    @property
    def state(self) -> State:
        return State()

    def get_metadata(self) -> EnvironmentMetadata:
        return EnvironmentMetadata(name=self.id, description=self.goal)


class GoTo(Game):
    """Minigrid's own rules and reward, which falls with the turns used out of 64. An episode ends after 16."""

    id = "BabyAI-GoToObj-v0"
    options: ClassVar = {"max_episode_steps": 16}
    goal = "You are in a room. Carry out the mission."
    moves = ("left", "right", "forward", "pickup", "drop", "toggle", "done")

    def describe(self, observation: Any) -> str:
        view = observation["image"]  # by column and row; the agent is at the bottom, in the middle, and looks up
        middle = len(view) // 2
        bottom = len(view) - 1
        seen = []
        for column, cells in enumerate(view):
            for row, (kind, colour, _) in enumerate(cells):
                if IDX_TO_OBJECT[kind] in ("key", "ball", "box") and (column, row) != (middle, bottom):
                    place = [f"{bottom - row} ahead"] if row != bottom else []
                    if column != middle:
                        place.append(f"{abs(column - middle)} {'left' if column < middle else 'right'}")
                    seen.append(f"a {IDX_TO_COLOR[colour]} {IDX_TO_OBJECT[kind]} {' and '.join(place)}")
        if IDX_TO_OBJECT[view[middle][bottom - 1][0]] == "wall":
            seen.append("a wall in front")
        return f"Mission: {observation['mission']}. You see {', '.join(seen) or 'nothing'}."


class Blackjack(Game):
    id = "Blackjack-v1"
    goal = "Play blackjack against the dealer."
    moves = ("stick", "hit")

    def describe(self, observation: Any) -> str:
        total, dealer, has_usable_ace = observation
        ace = " with a usable ace" if has_usable_ace else ""
        return f"The dealer shows {'an ace' if dealer == 1 else dealer}. You have {total}{ace}."


class Taxi(Game):
    id = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    options: ClassVar = {"max_episode_steps": 20}
    goal = "Drive the taxi to the passenger, pick them up, and drop them off at their destination."
    moves = ("south", "north", "east", "west", "pickup", "dropoff")

    def describe(self, observation: Any) -> str:
        row, column, passenger, destination = self.game.unwrapped.decode(observation)
        places = ("at Red", "at Green", "at Yellow", "at Blue", "in the taxi")
        return (
            f"The passenger is {places[passenger]}. The destination is {places[destination]}. "
            f"The taxi is in row {row}, column {column}."
        )


GAMES: dict[str, type[Game]] = {"goto": GoTo, "blackjack": Blackjack, "taxi": Taxi}

if __name__ == "__main__":
    game = GAMES[sys.argv[1]]
    fields: dict[str, Any] = {"move": Literal[game.moves]}
    action = create_model("Move", __base__=Action, **fields)
    app = create_fastapi_app(game, action, Said, max_concurrent_envs=int(sys.argv[3]))
    uvicorn.run(app, port=int(sys.argv[2]), log_level="critical")
