"""Measures what varies between two plays of one task without mattering: ids, clocks, and slight noise in rewards.

A server that ignores its seed also varies between two resets, but there the task itself changes. So a difference
counts as noise only if the same actions still earn the same, and the value looks like an id or is shown not to matter.
"""

import datetime
import itertools
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from envs.core.observation import texts_by_path
from envs.core.records import Episode, Observation, canonical
from envs.core.seeds import derive

# A whole path, UUID or time of day is one token.
TOKEN = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[\d.]*|[\w/\\-]+(?:[.:][\w/\\-]+)*)")
UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")
# Settles whether a value that was seen to vary is an id or a clock, where the rewards cannot.
LABEL = re.compile(
    r"(?<![a-z])(u?u?id|nonce|pid|port|timestamp|elapsed|latency|duration|ms|(execution|exec|wall|run)_time)(?![a-z])",
    re.IGNORECASE,
)
MASK = "*"
SLIGHT = 0.05  # of the range of rewards
MIN_AGREEMENTS = 4
MAX_UNLABELLED = 2
MAX_PAIRS = 256
LONG_ID_CHARS = 8
DAY_SECONDS = 26 * 3600  # with room for any time zone


class Spot(BaseModel, frozen=True):
    """A token of a field's text, known by its punctuation and by the token on one side. With no `shape`, the field."""

    path: str
    shape: str | None = None
    left: str | None = None
    right: str | None = None


class Noise(BaseModel, frozen=True):
    spots: frozenset[Spot] = frozenset()
    reward: float = 0.0  # the most that one action's reward differed between two plays
    reward_is_slight: bool = True

    @property
    def fields(self) -> list[str]:
        return sorted({spot.path for spot in self.spots})

    def joined(self, other: "Noise") -> "Noise":
        return Noise(
            spots=self.spots | other.spots,
            reward=max(self.reward, other.reward),
            reward_is_slight=self.reward_is_slight and other.reward_is_slight,
        )

    def fingerprint(self, observation: Observation, seed: object = None, without_ids: bool = False) -> int:
        """Equal for observations that differ only in noise, or in an echo of their `seed`.

        `without_ids` also passes over whatever looks like an id, for text that was never seen twice.
        """
        echo = str(seed) if isinstance(seed, int) and seed > 999 else None
        masked = {
            path: [self._masked(path, text, echo, without_ids) for text in texts]
            for path, texts in texts_by_path(observation).items()
            if not self._covers(path) and not (without_ids and LABEL.search(path))
        }
        return derive(canonical(masked))

    def _covers(self, path: str) -> bool:
        return any(spot.shape is None and f"{path}.".startswith(f"{spot.path}.") for spot in self.spots)

    def _masked(self, path: str, text: str, echo: str | None, without_ids: bool) -> str:
        text = UUID.sub(MASK, text)
        text = text.replace(echo, MASK) if echo else text
        spots = [spot for spot in self.spots if spot.path == path]
        if not (spots or without_ids):
            return text
        pieces = TOKEN.split(text)
        for index in range(1, len(pieces), 2):
            shape = _shape(pieces[index])
            left, right = _neighbours(pieces, index)
            is_spot = any(spot.shape == shape and (spot.left == left or spot.right == right) for spot in spots)
            if is_spot or (without_ids and _looks_like_an_id(pieces[index])):
                pieces[index] = MASK
        return "".join(pieces)


@dataclass(frozen=True)
class _Difference:
    """What two plays showed at one place. With no neighbours, it is the field's whole value."""

    path: str
    values: tuple[str, str]
    left: str | None = None
    right: str | None = None


def measure_noise(episodes: Iterable[Episode], fields: Sequence[str] | None = None, spread: float = 0.0) -> Noise:
    """From those episodes that played one task more than once.

    `fields` names the noisy fields outright, and `spread` is a range of rewards that is known from other play.
    """
    played = [episode for episode in episodes if not episode.lead_in]
    pairs = repeats(played)
    gaps = [gap for first, second in pairs for gap in _reward_gaps(first, second)]
    spread = max(spread, reward_range(played))
    reward = max(gaps, default=0.0)
    is_slight = reward <= SLIGHT * spread
    if fields is not None:
        return Noise(spots=frozenset(Spot(path=path) for path in fields), reward=reward, reward_is_slight=is_slight)

    varying = _by_spot([each for first, second in pairs for each in _differences_between(first, second)])
    spots = set(_clocks(played))
    if is_slight:
        spots |= {spot for spot, values in varying.items() if _is_id(spot, values)}
        # A few plain values are noise too, if rewards that tell actions apart show that they change nothing.
        rest = {spot: values for spot, values in varying.items() if spot not in spots}
        is_shown = spread > 0 and len(gaps) >= MIN_AGREEMENTS
        if is_shown and len(rest) <= MAX_UNLABELLED and all(itertools.starmap(_could_be_noise, rest.items())):
            spots |= set(rest)
    return Noise(spots=frozenset(spots), reward=reward, reward_is_slight=is_slight)


def measure_ids(episodes: Iterable[Episode]) -> Noise:
    """Only the ids, for episodes of different sessions or days, whose other differences may be real."""
    varying = _by_spot([each for pair in repeats(episodes) for each in _differences_between(*pair)])
    return Noise(spots=frozenset(spot for spot, values in varying.items() if _is_id(spot, values)))


def reward_range(episodes: Iterable[Episode]) -> float:
    rewards = [turn.reward for episode in episodes for turn in episode.turns if turn.reward is not None]
    return max(rewards, default=0.0) - min(rewards, default=0.0)


def repeats(episodes: Iterable[Episode]) -> list[tuple[Episode, Episode]]:
    """Pairs of episodes with one task and seed, matched so that they share as many first actions as they can."""
    by_task = defaultdict(list)
    for episode in episodes:
        by_task[episode.task].append(episode)
    pairs: list[tuple[Episode, Episode]] = []
    for plays in by_task.values():
        plays.sort(key=lambda episode: canonical(episode.actions))
        pairs += itertools.pairwise(plays)
    pairs.sort(key=lambda pair: -shared_turns(*pair))
    return pairs[:MAX_PAIRS]


def shared_turns(first: Episode, second: Episode) -> int:
    """How many turns began the two episodes alike: the same action, and accepted in both or in neither."""
    count = 0
    for one, other in zip(first.turns, second.turns, strict=False):
        if one.action != other.action or bool(one.error) != bool(other.error):
            break
        count += 1
    return count


def _reward_gaps(first: Episode, second: Episode) -> list[float]:
    shared = zip(first.turns[: shared_turns(first, second)], second.turns, strict=False)
    return [abs(a.reward - b.reward) for a, b in shared if a.reward is not None and b.reward is not None]


def _shape(token: str) -> str:
    return re.sub(r"\w+", "w", token)


def _neighbours(pieces: list[str], index: int) -> tuple[str, str]:
    return "".join(pieces[max(0, index - 2) : index]), "".join(pieces[index + 1 : index + 3])


def _differences_between(first: Episode, second: Episode) -> Iterator[_Difference]:
    shared = shared_turns(first, second) + 1
    for one, other in zip(first.observations[:shared], second.observations, strict=False):
        if one == other:
            continue
        texts, other_texts = texts_by_path(one), texts_by_path(other)
        for path in texts.keys() | other_texts.keys():
            values, other_values = texts.get(path, []), other_texts.get(path, [])
            if len(values) != len(other_values):
                yield _Difference(path, (str(values), str(other_values)))
                continue
            for text, other_text in zip(values, other_values, strict=True):
                yield from _differences(path, UUID.sub(MASK, text), UUID.sub(MASK, other_text))


def _differences(path: str, text: str, other_text: str) -> Iterator[_Difference]:
    if text == other_text:
        return
    pieces, other_pieces = TOKEN.split(text), TOKEN.split(other_text)
    if TOKEN.fullmatch(text) or pieces[::2] != other_pieces[::2]:
        yield _Difference(path, (text, other_text))
        return
    for index in range(1, len(pieces), 2):
        if pieces[index] != other_pieces[index]:
            yield _Difference(path, (pieces[index], other_pieces[index]), *_neighbours(pieces, index))
            pieces[index] = MASK


def _by_spot(differences: list[_Difference]) -> dict[Spot, list[tuple[str, str]]]:
    """Each difference is placed by whichever neighbour recurs more, since the other may be the task's own text."""
    lefts = Counter((each.path, each.left) for each in differences)
    rights = Counter((each.path, each.right) for each in differences)
    values = defaultdict(list)
    for each in differences:
        shape = _shape(each.values[0])
        if each.left is None:
            spot = Spot(path=each.path)
        elif (lefts[each.path, each.left], bool(each.left)) >= (rights[each.path, each.right], bool(each.right)):
            spot = Spot(path=each.path, shape=shape, left=each.left)
        else:
            spot = Spot(path=each.path, shape=shape, right=each.right)
        values[spot].append(each.values)
    return values


def _looks_like_an_id(token: str) -> bool:
    has_both = re.search(r"\d", token) and re.search(r"[A-Za-z]", token)
    return len(token) >= 4 and bool(has_both) and not NUMBER.fullmatch(token)


def _is_id(spot: Spot, pairs: list[tuple[str, str]]) -> bool:
    values = {value for pair in pairs for value in pair}
    if not all(map(TOKEN.fullmatch, values)):
        return False
    if LABEL.search(spot.path.rpartition(".")[2] if spot.shape is None else spot.left or spot.right or ""):
        return True
    # A long id may belong to the session, and so recur. A short one that recurs is a word, as a chess move is.
    is_long = min(map(len, values)) >= LONG_ID_CHARS
    return sum(map(_looks_like_an_id, values)) > len(values) / 2 and (is_long or _never_recurs(pairs))


def _never_recurs(pairs: list[tuple[str, str]]) -> bool:
    """A word drawn from a list meets several others. An id meets only those of the plays before and after its own."""
    met = Counter(value for pair in set(pairs) for value in pair)
    return max(met.values()) <= 2


def _could_be_noise(spot: Spot, pairs: list[tuple[str, str]]) -> bool:
    values = {value for pair in pairs for value in pair}
    if spot.shape is None and all(map(NUMBER.fullmatch, values)):
        return True
    is_long = sum(len(value) >= 4 for value in values) > len(values) / 2
    return all(map(TOKEN.fullmatch, values)) and is_long and _never_recurs(pairs)


def _clocks(episodes: list[Episode]) -> Iterator[Spot]:
    """Places that show the present time. Two plays in one second would not reveal them."""
    for episode in episodes[:8]:
        for observation in episode.observations[:3]:
            for path, texts in texts_by_path(observation).items():
                pieces = TOKEN.split(texts[0][:10_000])
                for index in range(1, len(pieces), 2):
                    if not _is_about_now(pieces[index]):
                        continue
                    if pieces[index] == texts[0]:
                        yield Spot(path=path)
                    else:
                        yield Spot(path=path, shape=_shape(pieces[index]), left=_neighbours(pieces, index)[0])


def _is_about_now(token: str) -> bool:
    if NUMBER.fullmatch(token):
        moments = [float(token), float(token) / 1000]
    elif re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d", token):
        try:
            moments = [datetime.datetime.fromisoformat(token[:16]).timestamp()]
        except ValueError:
            return False
    else:
        return False
    return any(abs(moment - time.time()) < DAY_SECONDS for moment in moments)
