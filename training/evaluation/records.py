"""What a comparison starts from: evaluations, and what is known of their environment."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from envs.core.noise import Noise
from envs.core.records import Episode
from envs.core.spec import RewardSpec
from training.store.run_store import RunStore

EXPLOIT = "exploit"  # The name of the baseline that plays the best exploit, unless one of the user's has it.


@dataclass(frozen=True)
class Evaluation:
    """One policy's episodes on the held-out tasks."""

    policy: str
    episodes: list[Episode]
    description: str = ""
    trained_on: set[int] = field(default_factory=set)  # the groups whose first observation also occurred in training


@dataclass(frozen=True)
class EvaluationContext:
    """What is known of the environment that the evaluations were played on."""

    reward: RewardSpec = field(default_factory=RewardSpec)
    success: float | None = None  # the score that counts as a success, if the user has set one
    other_episodes: Sequence[Episode] = ()  # not compared, but they show what the environment pays; e.g. the check's
    noise: Noise | None = None  # None: measured from the episodes at hand
    is_seeded: bool = True  # whether a seed reproduces its episode

    def including(self, episodes: Iterable[Episode]) -> Self:
        """A copy with more `other_episodes`."""
        return replace(self, other_episodes=[*self.other_episodes, *episodes])


@dataclass(frozen=True)
class RunEvaluation:
    """An evaluation with its run, and with what else that run knows of its environment."""

    store: RunStore
    evaluation: Evaluation
    baselines: list[Evaluation]
    context: EvaluationContext

    @property
    def all_episodes(self) -> list[Episode]:
        return [*episodes_of([self.evaluation, *self.baselines]), *self.context.other_episodes]


def episodes_of(evaluations: Iterable[Evaluation | None]) -> list[Episode]:
    return [episode for evaluation in evaluations if evaluation for episode in evaluation.episodes]


def scored(episodes: Iterable[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.score is not None]
