"""Small OpenEnv servers that envlab does not bundle and has no recipe for, to judge defaults and speed on.

Usage: python -m benchmarks.small_servers NAME PORT SESSIONS
"""

import asyncio
import random
import sys
from typing import Any, ClassVar, Literal, get_args

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import Field

GOODS = {
    "bakery": "bagels baguettes croissants muffins rolls scones doughnuts buns pastries crumpets",
    "produce": "apples carrots lemons onions pears spinach tomatoes grapes leeks peaches",
    "dairy": "milk yoghurt butter cheddar cream mozzarella kefir brie feta ricotta",
    "cleaning": "bleach sponges detergent soap mops polish disinfectant brushes wipes dusters",
}
ASKS = ("Where do you keep the {}?", "I am looking for {}.", "Have you got any {}?", "We ran out of {}.", "I need {}.")
NAMES = ("Ada", "Bo", "Cy", "Dee", "Eli", "Fay", "Gus", "Hal", "Ivy", "Jo", "Kit", "Lou", "Max", "Nia", "Oz", "Pat")
ROUND_TRIP = 0.2
DIGITS = ("one", "two", "three", "four", "five", "six")


class Said(Observation):
    text: str = ""


class Small(Environment[Any, Said, State]):
    goal: ClassVar[str]
    action: ClassVar[type[Action]]
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed: int | None = None, episode_id: str | None = None, **kwargs: Any) -> Said:
        self.rng, self.turn, self.arguments = random.Random(seed), 0, kwargs
        return Said(text=self.deal())

    def deal(self) -> str:
        raise NotImplementedError

    @property
    def state(self) -> State:
        return State()

    def get_metadata(self) -> EnvironmentMetadata:
        return EnvironmentMetadata(name=type(self).__name__.lower(), description=self.goal)


class Direct(Action):
    aisle: Literal["bakery", "produce", "dairy", "cleaning"]


class Shop(Small):
    """One turn, and one choice of four."""

    goal, action = "Send each customer to the right aisle.", Direct

    def deal(self) -> str:
        self.aisle = self.rng.choice(list(GOODS))
        return f"{self.rng.choice(NAMES)}: {self.rng.choice(ASKS).format(self.rng.choice(GOODS[self.aisle].split()))}"

    def step(self, action: Direct, timeout_s: float | None = None, **kwargs: Any) -> Said:
        return Said(reward=float(action.aisle == self.aisle), done=True)


class Seat(Action):
    chairs: int = Field(ge=0, le=9)


class Table(Small):
    """One turn, and a number that the model must work out."""

    goal, action = "Set out a chair for the host and for each guest.", Seat

    def deal(self) -> str:
        self.guests = self.rng.randint(1, 6)
        return f"{self.rng.choice(NAMES)} is hosting {DIGITS[self.guests - 1]} from {self.rng.choice(NAMES)}'s club."

    def step(self, action: Seat, timeout_s: float | None = None, **kwargs: Any) -> Said:
        return Said(reward=float(action.chairs == self.guests + 1), done=True)


class Handle(Action):
    move: Literal["scan", "admit", "refuse"]


class Gate(Small):
    """Paid only at the end, and the deciding fact is hidden until the policy looks."""

    goal, action = "Scan the visitor's ticket, then admit or refuse them.", Handle

    def deal(self) -> str:
        self.valid = self.rng.random() < 0.5
        return f"{self.rng.choice(NAMES)} is at gate {self.rng.randint(1, 99)}."

    def step(self, action: Handle, timeout_s: float | None = None, **kwargs: Any) -> Said:
        self.turn += 1
        if action.move == "scan" and self.turn < 3:
            return Said(text=f"The ticket is {'valid' if self.valid else 'expired'}.")
        return Said(reward=float(action.move == ("admit" if self.valid else "refuse")), done=True)


class Say(Action):
    word: Literal["amber", "birch", "coral", "delta"]


class CodeWord(Small):
    """Needs memory: turn 1 tells a word, and only turn 4 is paid."""

    goal, action = "Talk to the guard, and give the code word when asked.", Say

    def deal(self) -> str:
        self.word = self.rng.choice(get_args(Say.model_fields["word"].annotation))
        return f"{self.rng.choice(NAMES)} whispers that the code word is {self.word}."

    def step(self, action: Say, timeout_s: float | None = None, **kwargs: Any) -> Said:
        self.turn += 1
        lines = ("You cross the yard.", "You climb the stairs.", "The guard asks for the code word.")
        if self.turn <= len(lines):
            return Said(text=lines[self.turn - 1], reward=0.0)
        return Said(reward=float(action.word == self.word), done=True)


class Ledger(Shop):
    """The shop, with as many `turns` and as many `words` of small talk as its reset asks for."""

    def deal(self) -> str:
        return " ".join([*self.rng.choices(DIGITS, k=self.arguments.get("words", 0)), super().deal()])

    def step(self, action: Direct, timeout_s: float | None = None, **kwargs: Any) -> Said:
        self.turn, reward = self.turn + 1, float(action.aisle == self.aisle)
        return Said(text=self.deal(), reward=reward, done=self.turn >= self.arguments.get("turns", 4))


class Far(Ledger):
    """Each reset and each step takes a round trip."""

    async def reset_async(self, seed: int | None = None, episode_id: str | None = None, **kwargs: Any) -> Said:
        await asyncio.sleep(ROUND_TRIP)
        return self.reset(seed)

    async def step_async(self, action: Direct, timeout_s: float | None = None, **kwargs: Any) -> Said:
        await asyncio.sleep(ROUND_TRIP)
        return self.step(action)


class Tell(Action):
    story: str


class Story(Small):
    """One turn of free text, paid by its variety of words."""

    goal, action = "Write a long bedtime story for the child, about the things named.", Tell

    def deal(self) -> str:
        things = [self.rng.choice(goods.split()) for goods in GOODS.values()]
        return f"Tell {self.rng.choice(NAMES)} a story of three hundred words about {', '.join(things)}."

    def step(self, action: Tell, timeout_s: float | None = None, **kwargs: Any) -> Said:
        return Said(reward=len(set(action.story.split())) / 64, done=True)


SERVERS: dict[str, Any] = {kind.__name__.lower(): kind for kind in (Shop, Table, Gate, CodeWord, Ledger, Far, Story)}

if __name__ == "__main__":
    kind = SERVERS[sys.argv[1]]
    app = create_fastapi_app(kind, kind.action, Said, max_concurrent_envs=int(sys.argv[3]))
    uvicorn.run(app, port=int(sys.argv[2]), log_level="critical")
