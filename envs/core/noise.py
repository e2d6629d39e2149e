"""Noise: what varies between two plays of one task without mattering, such as ids, clocks and jitter in rewards.

envlab often has to tell whether two observations are the same: to check that a seed reproduces an episode, to count
distinct tasks, and to pair episodes before and after training. Equality is too strict. Say two resets with seed 7 give:

    {"ticket": "a91f03", "question": "What is 6 times 7?"}
    {"ticket": "5be2c8", "question": "What is 6 times 7?"}

`measure_noise` compares such repeats, and finds that `ticket` varies and looks like an id. `Noise.fingerprint` then
hashes an observation without it, so both get the same fingerprint.

Had `question` varied, the server would be ignoring its seed, and that must not be hidden. So a difference counts as
noise only if the same actions still earned the same rewards, and one of these holds:

- its values look like ids (see ids.py);
- it is one of at most two other differences, each a numeric field or a token that never recurs, and the rewards
  agreed on several turns although they differ between actions.

UUIDs and the present time are always noise. `env.noisy_fields` names the noisy fields instead of measuring them.
"""

from collections.abc import Iterable, Sequence

from pydantic import BaseModel

from envs.core.ids import ID_LABEL, clock_spots, could_be_noise, is_id, looks_like_an_id
from envs.core.observation import texts_by_path
from envs.core.records import Episode, Observation, canonical
from envs.core.repeats import repeats, reward_gaps
from envs.core.seeds import derive
from envs.core.spots import MASK, UUID, SplitText, Spot, shape_of, varying_spots

MAX_SLIGHT_SHARE = 0.05  # Noise in a reward is slight up to this share of the range of rewards.
MIN_AGREEING_TURNS = 4
MAX_OTHER_SPOTS = 2
MIN_ECHOED_SEED = 1000  # A smaller seed may occur in a text by chance.


class Noise(BaseModel, frozen=True):
    """What was found to be noise in an environment. It is stored with a run's check."""

    spots: frozenset[Spot] = frozenset()  # the fields and tokens of observations to ignore
    reward: float = 0.0  # the most that one action's reward differed between two plays
    reward_is_slight: bool = True

    @property
    def fields(self) -> list[str]:
        """The dotted paths of the fields that hold noise."""
        return sorted({spot.path for spot in self.spots})

    def joined(self, other: "Noise") -> "Noise":
        """All that either counts as noise."""
        return Noise(
            spots=self.spots | other.spots,
            reward=max(self.reward, other.reward),
            reward_is_slight=self.reward_is_slight and other.reward_is_slight,
        )

    def fingerprint(self, observation: Observation, seed: object = None, without_ids: bool = False) -> int:
        """A hash that is equal for observations that differ only in noise, or in an echo of their `seed`.

        `without_ids` also ignores whatever looks like an id, for text whose noise was never measured.
        """
        echo = str(seed) if isinstance(seed, int) and seed >= MIN_ECHOED_SEED else None
        masked = {}
        for path, texts in texts_by_path(observation).items():
            if self._is_noisy_field(path) or (without_ids and ID_LABEL.search(path)):
                continue
            masked[path] = [self._masked(path, text, echo, without_ids) for text in texts]
        return derive(canonical(masked))

    def _is_noisy_field(self, path: str) -> bool:
        """Whether this whole field is noise, or one that contains it."""
        return any(spot.shape is None and f"{path}.".startswith(f"{spot.path}.") for spot in self.spots)

    def _masked(self, path: str, text: str, echo: str | None, without_ids: bool) -> str:
        text = UUID.sub(MASK, text)
        if echo:
            text = text.replace(echo, MASK)
        spots = [spot for spot in self.spots if spot.path == path]
        if not spots and not without_ids:
            return text
        split = SplitText(text)
        for index, token in split.tokens():
            shape = shape_of(token)
            left, right = split.neighbours(index)
            is_spot = any(spot.shape == shape and (spot.left == left or spot.right == right) for spot in spots)
            if is_spot or (without_ids and looks_like_an_id(token)):
                split.mask(index)
        return str(split)


def measure_noise(episodes: Iterable[Episode], fields: Sequence[str] | None = None, spread: float = 0.0) -> Noise:
    """Measures noise from those episodes that played one task and seed more than once.

    `fields` names the noisy fields outright, and `spread` is a range of rewards that is known from other play.
    """
    played = [episode for episode in episodes if not episode.lead_in]
    pairs = repeats(played)
    gaps = [gap for first, second in pairs for gap in reward_gaps(first, second)]
    spread = max(spread, reward_range(played))
    largest_gap = max(gaps, default=0.0)
    is_slight = largest_gap <= MAX_SLIGHT_SHARE * spread

    if fields is not None:
        spots = {Spot(path=path) for path in fields}
    else:
        spots = set(clock_spots(played))
        if is_slight:
            varying = varying_spots(pairs)
            spots |= {spot for spot, values in varying.items() if is_id(spot, values)}
            others = {spot: values for spot, values in varying.items() if spot not in spots}
            # Equal rewards show that a value does not matter only if the rewards can differ at all.
            rewards_agree = spread > 0 and len(gaps) >= MIN_AGREEING_TURNS
            are_few = len(others) <= MAX_OTHER_SPOTS
            if rewards_agree and are_few and all(could_be_noise(spot, values) for spot, values in others.items()):
                spots |= set(others)
    return Noise(spots=frozenset(spots), reward=largest_gap, reward_is_slight=is_slight)


def measure_ids(episodes: Iterable[Episode]) -> Noise:
    """Measures only the ids, for episodes of different sessions or days, whose other differences may be real."""
    varying = varying_spots(repeats(episodes))
    return Noise(spots=frozenset(spot for spot, values in varying.items() if is_id(spot, values)))


def reward_range(episodes: Iterable[Episode]) -> float:
    """The highest reward of any turn, minus the lowest."""
    rewards = [turn.reward for episode in episodes for turn in episode.turns if turn.reward is not None]
    return max(rewards, default=0.0) - min(rewards, default=0.0)
