"""A small sound game, with a switch for each way in which a reward or an episode can go wrong."""

import random
from dataclasses import dataclass
from typing import Any

KINDS = {
    "animal": ["tiger", "rabbit", "horse", "eagle", "shark", "mouse", "whale", "sheep"],
    "fruit": ["apple", "mango", "cherry", "lemon", "peach", "grape", "melon", "plum"],
    "vehicle": ["truck", "tram", "ferry", "jeep", "bus", "taxi", "canoe", "van"],
}
ACTION_SCHEMA = {"type": "object", "properties": {"kind": {"enum": list(KINDS)}}, "required": ["kind"]}


@dataclass
class Quiz:
    """Name the kind of each word."""

    turns: float = 2
    seeded: bool = True  # whether the seed and `level` decide the words
    pay: Any = None  # `pay(quiz, action, right)` replaces the reward
    show: Any = None  # `show(quiz)` gives more fields for each observation
    start: Any = None  # `start(quiz)` is called at each reset

    def reset(self, seed=None, **arguments):
        self.seed = seed
        self.arguments = arguments
        self.turn = 0
        self.rng = random.Random(f"{seed} {arguments.get('level')}" if self.seeded else None)
        if self.start:
            self.start(self)
        return self.deal()

    def deal(self):
        """Draws the next word, and returns the observation."""
        self.answer = self.rng.choice(list(KINDS))
        seen = {"word": self.rng.choice(KINDS[self.answer]), "shelf": self.rng.randrange(1000), "turn": self.turn}
        return seen | (self.show(self) if self.show else {})

    def step(self, action):
        """Returns the observation, the reward and `done`. A game that was never reset starts at random."""
        if not hasattr(self, "rng"):
            self.reset(random.random())
        right = action.get("kind") == self.answer
        reward = self.pay(self, action, right) if self.pay else float(right)
        self.turn += 1
        return self.deal(), reward, self.turn >= self.turns


def best_action(observation):
    return {"kind": next(kind for kind, words in KINDS.items() if observation["word"] in words)}


def wrong_action(observation):
    return {"kind": next(kind for kind, words in KINDS.items() if observation["word"] not in words)}


def one_question(quiz):
    """As a `start`: every seed deals the same words."""
    quiz.rng.seed(0)
