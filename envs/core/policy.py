"""What a policy is: something that looks at episodes in progress, and decides the next action of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from envs.core.records import Decision, Observation, Task, Turn


@dataclass(frozen=True)
class Start:
    """Where an episode begins, and the seed that its policy samples with."""

    task: Task
    seed: int = 0
    group: int = 0  # episodes whose rewards are compared with each other share this number
    member: int = 0  # the episode's index within its group
    group_size: int = 1
    lead_in: tuple[Turn, ...] = ()  # turns that are replayed first, to begin in the middle of an episode
    max_turns: int | None = None  # None: `env.max_turns`
    max_tokens: int | None = None  # of a model's action; None: the action's own budget


class EpisodeView(Protocol):
    """What every policy can read of an episode in progress."""

    start: Start
    observation: Observation

    @property
    def history(self) -> list[Turn]:
        """The turns so far, the lead-in included."""


View = TypeVar("View", bound=EpisodeView, contravariant=True)


class Policy(Protocol[View]):
    """A model, a script or a person.

    The episodes that it is given are `envs.play.episode.LiveEpisode`s, which also offer their environment.
    """

    def act(self, episodes: Sequence[View]) -> Sequence[Decision | None]:
        """Returns one decision for each episode, or None where the episode no longer fits the policy's context."""


@dataclass(frozen=True)
class Decided:
    """The policy for one turn whose decision was made elsewhere, as by TRL or by a server's client."""

    decision: Decision

    def act(self, episodes: Sequence[EpisodeView]) -> list[Decision]:
        return [self.decision for _ in episodes]
