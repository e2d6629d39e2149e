"""Finds the spots at which two plays of one task showed different text.

A spot is a whole field, or one token of a field's text. A token is located by its neighbour and not by its offset,
since the text around it changes from task to task. If two plays show these:

    note: "Request 9f3a61c2 has been filed."
    note: "Request 07bd44e1 has been filed."

then the spot is `Spot(path="note", shape="w", left="Request ")`, and its values are ("9f3a61c2", "07bd44e1").
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from envs.core.observation import texts_by_path
from envs.core.records import Episode, Observation
from envs.core.repeats import shared_turns

# A whole path, UUID or time of day is one token.
TOKEN = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[\d.]*|[\w/\\-]+(?:[.:][\w/\\-]+)*)")
UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
MASK = "*"

ValuePair = tuple[str, str]  # what two plays showed at one spot


class Spot(BaseModel, frozen=True):
    """A token of a field's text, known by its shape and by its neighbour on one side. With no `shape`, the field."""

    path: str
    shape: str | None = None
    left: str | None = None
    right: str | None = None


class Neighbours(NamedTuple):
    """The token on each side of another, with the punctuation and spaces between them."""

    left: str
    right: str


class SplitText:
    """A text as tokens and the separators around them. `pieces` alternates the two, and begins with a separator."""

    def __init__(self, text: str) -> None:
        self.pieces = TOKEN.split(text)

    @property
    def separators(self) -> list[str]:
        return self.pieces[::2]

    def tokens(self) -> Iterator[tuple[int, str]]:
        """Each token, with its index in `pieces`."""
        for index in range(1, len(self.pieces), 2):
            yield index, self.pieces[index]

    def neighbours(self, index: int) -> Neighbours:
        left = "".join(self.pieces[max(0, index - 2) : index])
        right = "".join(self.pieces[index + 1 : index + 3])
        return Neighbours(left, right)

    def mask(self, index: int) -> None:
        self.pieces[index] = MASK

    def __str__(self) -> str:
        return "".join(self.pieces)


def shape_of(token: str) -> str:
    """The token's punctuation, with "w" for each word: "/tmp/x1/data.csv" has the shape "/w/w/w.w"."""
    return re.sub(r"\w+", "w", token)


@dataclass(frozen=True)
class _Difference:
    path: str
    values: ValuePair
    neighbours: Neighbours | None = None  # None if the values are those of the whole field


def varying_spots(pairs: Iterable[tuple[Episode, Episode]]) -> dict[Spot, list[ValuePair]]:
    """Each spot at which a pair of episodes differed while their actions were the same, with the values seen there."""
    differences = [difference for first, second in pairs for difference in _episode_differences(first, second)]
    lefts = Counter((each.path, each.neighbours.left) for each in differences if each.neighbours)
    rights = Counter((each.path, each.neighbours.right) for each in differences if each.neighbours)

    def spot_of(difference: _Difference) -> Spot:
        path = difference.path
        if difference.neighbours is None:
            return Spot(path=path)
        left, right = difference.neighbours
        shape = shape_of(difference.values[0])
        # The neighbour that recurs more locates the spot, since the other may be the task's own text.
        if (lefts[path, left], bool(left)) >= (rights[path, right], bool(right)):
            return Spot(path=path, shape=shape, left=left)
        return Spot(path=path, shape=shape, right=right)

    values = defaultdict(list)
    for difference in differences:
        values[spot_of(difference)].append(difference.values)
    return values


def _episode_differences(first: Episode, second: Episode) -> Iterator[_Difference]:
    comparable = shared_turns(first, second) + 1  # The reset's observation comes before any action.
    for one, other in zip(first.observations[:comparable], second.observations, strict=False):
        if one != other:
            yield from _observation_differences(one, other)


def _observation_differences(one: Observation, other: Observation) -> Iterator[_Difference]:
    fields = texts_by_path(one)
    other_fields = texts_by_path(other)
    for path in fields.keys() | other_fields.keys():
        texts = fields.get(path, [])
        other_texts = other_fields.get(path, [])
        if len(texts) != len(other_texts):
            yield _Difference(path, (str(texts), str(other_texts)))
            continue
        for text, other_text in zip(texts, other_texts, strict=True):
            yield from _text_differences(path, UUID.sub(MASK, text), UUID.sub(MASK, other_text))


def _text_differences(path: str, text: str, other_text: str) -> Iterator[_Difference]:
    """The tokens that differ if the two texts line up token by token, and else the whole field."""
    if text == other_text:
        return
    split = SplitText(text)
    other = SplitText(other_text)
    if TOKEN.fullmatch(text) or split.separators != other.separators:
        yield _Difference(path, (text, other_text))
        return
    for index, token in split.tokens():
        if token != other.pieces[index]:
            yield _Difference(path, (token, other.pieces[index]), split.neighbours(index))
            split.mask(index)  # As the next token's neighbour, it must read the same in every play.
