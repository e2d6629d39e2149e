"""Recognises ids and clocks in observations, by their look and by how their values recur."""

import datetime
import re
import time
from collections import Counter
from collections.abc import Iterator

from envs.core.observation import texts_by_path
from envs.core.records import Episode
from envs.core.spots import TOKEN, SplitText, Spot, ValuePair, shape_of

NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")
DATE_AND_MINUTE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
# A field's name, or the word beside a value, that marks the value as an id or a timing.
ID_LABEL = re.compile(
    r"(?<![a-z])(u?u?id|nonce|pid|port|timestamp|elapsed|latency|duration|ms|(execution|exec|wall|run)_time)(?![a-z])",
    re.IGNORECASE,
)
MIN_ID_CHARS = 4
MIN_LONG_ID_CHARS = 8
MAX_CLOCK_OFFSET_SECONDS = 26 * 3600  # enough for any two time zones

# A clock shows in nearly every observation, so a small sample finds it.
MAX_CLOCK_EPISODES = 8
MAX_CLOCK_OBSERVATIONS = 3
MAX_CLOCK_CHARS = 10_000


def looks_like_an_id(token: str) -> bool:
    """Whether the token mixes letters and digits, as "a7f3" does, and is no number such as "1e-5"."""
    if len(token) < MIN_ID_CHARS or NUMBER.fullmatch(token):
        return False
    return bool(re.search(r"\d", token) and re.search(r"[A-Za-z]", token))


def is_id(spot: Spot, pairs: list[ValuePair]) -> bool:
    """Whether the values that varied at a spot are ids: labelled as such, or mostly looking and behaving like them."""
    values = {value for pair in pairs for value in pair}
    if not all(TOKEN.fullmatch(value) for value in values):
        return False
    if ID_LABEL.search(_label(spot)):
        return True
    if sum(looks_like_an_id(value) for value in values) <= len(values) / 2:
        return False
    # A long id may belong to the session, and so recur. A short one that recurs is a word, as a chess move is.
    return min(len(value) for value in values) >= MIN_LONG_ID_CHARS or _never_recurs(pairs)


def could_be_noise(spot: Spot, pairs: list[ValuePair]) -> bool:
    """A weaker test than `is_id`: the values are numbers, or tokens that are mostly long and never recur."""
    values = {value for pair in pairs for value in pair}
    if spot.shape is None and all(NUMBER.fullmatch(value) for value in values):
        return True
    are_mostly_long = sum(len(value) >= MIN_ID_CHARS for value in values) > len(values) / 2
    return are_mostly_long and all(TOKEN.fullmatch(value) for value in values) and _never_recurs(pairs)


def _label(spot: Spot) -> str:
    if spot.shape is None:
        return spot.path.rpartition(".")[2]
    return spot.left or spot.right or ""


def _never_recurs(pairs: list[ValuePair]) -> bool:
    """Whether each value is paired with at most two others.

    Each play is paired with the one before it and the one after it, so a value that only one play shows has two
    partners at most. A word that is drawn from a list has more.
    """
    partners = Counter(value for pair in set(pairs) for value in pair)
    return max(partners.values()) <= 2


def clock_spots(episodes: list[Episode]) -> Iterator[Spot]:
    """The spots that show the present time. Comparing two plays would miss them if both fell in one second."""
    for episode in episodes[:MAX_CLOCK_EPISODES]:
        for observation in episode.observations[:MAX_CLOCK_OBSERVATIONS]:
            for path, texts in texts_by_path(observation).items():
                yield from _clocks_in(path, texts[0])


def _clocks_in(path: str, text: str) -> Iterator[Spot]:
    split = SplitText(text[:MAX_CLOCK_CHARS])
    for index, token in split.tokens():
        if not any(abs(moment - time.time()) < MAX_CLOCK_OFFSET_SECONDS for moment in _as_unix_times(token)):
            continue
        if token == text:
            yield Spot(path=path)
        else:
            yield Spot(path=path, shape=shape_of(token), left=split.neighbours(index).left)


def _as_unix_times(token: str) -> list[float]:
    """The moments that a token can stand for: as seconds or milliseconds since 1970, or as an ISO date and time."""
    if NUMBER.fullmatch(token):
        return [float(token), float(token) / 1000]
    date = DATE_AND_MINUTE.match(token)
    if date is None:
        return []
    try:
        return [datetime.datetime.fromisoformat(date[0]).timestamp()]
    except ValueError:
        return []
