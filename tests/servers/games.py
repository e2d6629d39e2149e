"""Small games of several turns that pay only at the end. Each has the quiz's three actions, and its interface."""

import random

from tests.servers.quiz import KINDS

MOVES = list(KINDS)


class Corridor:
    """Each door opens only to the move that its sign names. A wrong move stays put, and the last door pays 1."""

    def __init__(self, doors=3, seeded=True):
        self.doors = doors
        self.seeded = seeded

    def reset(self, seed=None, **arguments):
        self.seed = seed
        rng = random.Random(seed if self.seeded else None)
        self.signs = [rng.choice(MOVES) for _ in range(self.doors)]
        return self.observe()

    def observe(self):
        return {"signs": " ".join(self.signs)}

    def step(self, action):
        if action["kind"] == self.signs[0]:
            self.signs = self.signs[1:]
        return self.observe(), float(not self.signs), not self.signs


class CodeWord:
    """Turn 1 tells a word, and turn 4 asks for it. The moves in between change nothing."""

    def reset(self, seed=None, **arguments):
        self.seed = seed
        self.word = random.Random(seed).choice(MOVES)
        self.lines = ["Wait.", "Wait a little more.", "What was the code word?", "Goodbye."]
        return {"text": f"The code word is {self.word}."}

    def step(self, action):
        text = self.lines.pop(0)
        is_over = not self.lines
        return {"text": text}, float(is_over and action["kind"] == self.word), is_over


class Gamble:
    """`fruit` leaves with a sure 0.3. `animal` goes to a table where `vehicle` wins 1 six times in ten. All else is 0.

    Random play earns 0.2 at the table, so a learner that follows its own averages settles on leaving.
    """

    def reset(self, seed=None, **arguments):
        self.seed = seed
        self.is_lucky = random.Random(seed).random() < 0.6
        self.place = "door"
        return {"place": self.place}

    def step(self, action):
        move = (self.place, action["kind"])
        if move == ("door", "animal"):
            self.place = "table"
            return {"place": self.place}, 0.0, False
        rewards = {("door", "fruit"): 0.3, ("table", "vehicle"): float(self.is_lucky)}
        return {"place": "outside"}, rewards.get(move, 0.0), True
