"""Other people's games as OpenEnv servers, with their observations in plain words and no hints.

Usage: python -m benchmarks.games NAME PORT SESSIONS. It needs `pip install '.[bench]'`.
"""

import random
import sys
import threading
from typing import Any, ClassVar, Literal

import gymnasium
import minigrid  # noqa: F401 - importing it registers its environments
import numpy as np
import uvicorn
from gym_sokoban.envs import CHANGE_COORDINATES, SokobanEnv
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
        self.game = self.make_game()

    def make_game(self) -> Any:
        return gymnasium.make(self.id, disable_env_checker=True, **self.options)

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


class SeededSokoban:
    """gym-sokoban with Gymnasium's `reset` and `step`. Its observation is the game itself."""

    generating = threading.Lock()  # Rooms are drawn from the global random generators.

    def __init__(self, **options: Any) -> None:
        self.game = SokobanEnv(reset=False, **options)
        self.game.render = lambda mode: None  # It would draw a picture at every turn.

    def reset(self, seed: int | None) -> tuple[SokobanEnv, dict[str, Any]]:
        with self.generating:
            random.seed(seed)
            np.random.seed(random.getrandbits(32))
            self.game.reset()
        return self.game, {}

    def step(self, action: int) -> tuple[SokobanEnv, float, bool, bool, dict[str, Any]]:
        _, reward, done, info = self.game.step(action + 1)  # Its action 0 does nothing.
        return self.game, reward, done, False, info


class Sokoban(Game):
    """gym-sokoban's own rules and rewards, with 10 moves. Only a solved room scores above 0."""

    id = "Sokoban"
    goal = "Push the box onto the target."
    moves = ("up", "down", "left", "right")

    def make_game(self) -> Any:
        return SeededSokoban(dim_room=(6, 6), num_boxes=1, max_steps=10)

    def describe(self, observation: Any) -> str:
        room = observation.room_fixed  # 0 is a wall, and 2 the target
        player = observation.player_position
        box = np.argwhere(np.isin(observation.room_state, (3, 4)))[0]
        target = np.argwhere(room == 2)[0]
        walls = [move for number, move in enumerate(self.moves) if not room[*(player + CHANGE_COORDINATES[number])]]
        return (
            f"The box is {self._direction(*(box - player))}. The target is {self._direction(*(target - player))}. "
            f"Walls beside you: {', '.join(walls) or 'none'}."
        )

    @staticmethod
    def _direction(down: int, right: int) -> str:
        vertical = [f"{abs(down)} {'down' if down > 0 else 'up'}"] if down else []
        horizontal = [f"{abs(right)} {'right' if right > 0 else 'left'}"] if right else []
        return " and ".join(vertical + horizontal) or "under you"


GAMES: dict[str, type[Game]] = {"goto": GoTo, "blackjack": Blackjack, "taxi": Taxi, "sokoban": Sokoban}

if __name__ == "__main__":
    game = GAMES[sys.argv[1]]
    fields: dict[str, Any] = {"move": Literal[game.moves]}
    action = create_model("Move", __base__=Action, **fields)
    app = create_fastapi_app(game, action, Said, max_concurrent_envs=int(sys.argv[3]))
    uvicorn.run(app, port=int(sys.argv[2]), log_level="critical")
