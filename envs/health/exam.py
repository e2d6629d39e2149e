"""The episodes that the checks share, played once each and within a budget of requests."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from envs.baselines import Oracle, RandomPolicy, Script, best_of, blind_candidates
from envs.connect.environment import Environment
from envs.episode import LiveEpisode, Policy, Start, play
from envs.records import Decision, Episode, Reply, Task
from envs.variety import trace

MOST_REQUESTS = 4000
FEWEST_REQUESTS = 400
TARGET_SECONDS = 8.0
TASKS = 16
SOLO_TURNS = 5


class OverBudget(Exception):
    pass


@dataclass(frozen=True)
class Workload:
    """The run that capacity and latency are judged against."""

    group_size: int
    tasks_per_step: int
    steps: int
    single_turns: bool = False


class _Watched(RandomPolicy):
    """Random play that keeps hold of its episodes, for their raw replies."""

    def __init__(self) -> None:
        self.episodes: dict[int, LiveEpisode] = {}

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        self.episodes |= {id(episode): episode for episode in episodes}
        return super().act(episodes)


class Exam:
    def __init__(
        self, environment: Environment, workload: Workload, example: Episode | None, watch: Callable[[], None]
    ) -> None:
        self.environment, self.workload, self.example, self._watch = environment, workload, example, watch
        self.tasks = [environment.tasks.training("check", index) for index in range(TASKS)]
        self.random = _Watched()
        self.played: list[Episode] = []

    def watch(self, ended: int = 0) -> None:
        self._watch()
        if self.environment.pool.requests + 2 * self.environment.pool.width > MOST_REQUESTS:
            raise OverBudget

    def play(self, policy: Policy, starts: Sequence[Start]) -> list[Episode]:
        return play(self.environment, policy, starts, self.watch)

    def affordable(self, share: float, turns: float | None = None) -> int:
        """Episodes that fit in a share of the budget. A slow server is asked less."""
        pool = self.environment.pool
        seconds = statistics.median(pool.step_seconds or [0]) / self.environment.parallelism
        budget = max(FEWEST_REQUESTS, min(MOST_REQUESTS, TARGET_SECONDS / max(seconds, 1e-6)))
        return int(budget * share / ((turns or self.mean_turns) + 1))

    @cached_property
    def solos(self) -> list[tuple[Episode, Episode]]:
        """Short random episodes, each played twice in a row with no other session in use."""
        turns = min(SOLO_TURNS, self.environment.spec.env.max_turns)
        pairs = []
        for number, task in enumerate(self.tasks[:8]):
            start = Start(task, seed=number, max_turns=turns)
            first, second = (self.play(self.random, [start])[0] for _ in range(2))
            self.played += [first, second]
            pairs.append((first, second))
            if sum(len(episode.turns) for episode, _ in pairs) >= 3 * SOLO_TURNS:
                break
        return pairs

    @cached_property
    def irreproducible(self) -> tuple[Episode, Episode] | None:
        whole = (pair for pair in self.solos if all(episode.end_reason != "lost" for episode in pair))
        return next((pair for pair in whole if trace(pair[0]) != trace(pair[1])), None)

    @property
    def seeded(self) -> bool:
        return self.irreproducible is None

    @property
    def mean_turns(self) -> float:
        most = self.environment.spec.env.max_turns
        episodes = self.__dict__.get("sample") or [first for first, _ in self.solos]
        return statistics.mean(most if e.end_reason == "max_turns" else len(e.turns) for e in episodes)

    @cached_property
    def sample(self) -> list[Episode]:
        """Whole random episodes, played side by side, a few on each task."""
        count = min(4 * TASKS, max(6, self.affordable(0.12)))
        tasks = self.tasks[: max(3, count // 4)]
        starts = [Start(tasks[n % len(tasks)], seed=n, group=n % len(tasks)) for n in range(count)]
        episodes = self.play(self.random, starts)
        self.played += episodes
        return episodes

    @property
    def replies(self) -> list[list[Reply]]:
        """For each random episode, the reset's reply and then those of its accepted steps."""
        return [episode.replies for episode in self.random.episodes.values()]

    def episode_with(self, replies: list[Reply]) -> Episode:
        return next(live.record() for live in self.random.episodes.values() if live.replies is replies)

    @cached_property
    def oracle(self) -> list[Episode]:
        return self.play(Oracle(), [Start(task) for task in self.tasks]) if self.environment.has_oracle else []

    @cached_property
    def race(self) -> tuple[Script | None, list[Episode], list[Episode]]:
        """The best blind policy, its episodes, and those of every candidate."""
        candidates = blind_candidates(self.environment, self.sample)
        if not candidates:
            return None, [], []
        best, played = best_of(self.environment, candidates, self.tasks, self.affordable(0.35), self.watch)
        return candidates[best], played[best], [episode for episodes in played for episode in episodes]

    @property
    def whole_episodes(self) -> list[Episode]:
        """Every scored episode that was played to its end, by any policy."""
        episodes = [*self.sample, *self.race[2], *self.oracle, *filter(None, [self.example])]
        return [episode for episode in episodes if episode.score is not None]

    def task_of(self, episode: Episode) -> Task:
        return Task(episode.reset)
