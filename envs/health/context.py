"""The episodes that the checks share, played once each and within a budget of requests."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from envs.core.identity import TaskIdentity
from envs.core.noise import Noise, measure_ids, measure_noise, reward_range
from envs.core.records import Decision, Episode, Reply, Task, canonical
from envs.core.scoring import set_scores
from envs.play.baselines import Oracle, RandomPolicy, Script, best_of, blind_candidates
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode, Policy, Start, play

MAX_REQUESTS = 4000
MIN_REQUESTS = 400
TARGET_SECONDS = 8.0
TASKS = 16
SOLO_TURNS = 5
MAX_PROBE_SCRIPTS = 6


class OverBudget(Exception):
    pass


@dataclass(frozen=True)
class PromptView:
    """What the run's prompt shows of an observation."""

    has_own_goal: bool = False
    setting: str = "prompt.fields"  # the one that names the `paths`
    paths: tuple[str, ...] = ()  # empty: all
    added: tuple[str, ...] = ()  # fields that the prompt adds itself
    field_chars: int = 4000


@dataclass(frozen=True)
class Workload:
    """The run that the prompt, capacity and latency are judged against."""

    group_size: int
    tasks_per_step: int
    steps: int
    single_turns: bool = False
    prompt: PromptView = field(default_factory=PromptView)


class _Watched(RandomPolicy):
    """Random play that keeps hold of its episodes, for their raw replies."""

    def __init__(self) -> None:
        self.episodes: dict[int, LiveEpisode] = {}

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        self.episodes |= {id(episode): episode for episode in episodes}
        return super().act(episodes)


class CheckContext:
    def __init__(
        self, environment: Environment, workload: Workload, example: Episode | None, watch: Callable[[], None]
    ) -> None:
        self.environment, self.workload, self.example, self._watch = environment, workload, example, watch
        self.tasks = [environment.tasks.training("check", index) for index in range(TASKS)]
        self.random = _Watched()
        self.played: list[Episode] = []

    def watch(self, ended: int = 0) -> None:
        self._watch()
        if self.environment.pool.requests + 2 * self.environment.pool.width > MAX_REQUESTS:
            raise OverBudget

    def play(self, policy: Policy, starts: Sequence[Start]) -> list[Episode]:
        return play(self.environment, policy, starts, self.watch)

    def affordable(self, share: float, turns: float | None = None) -> int:
        """Episodes that fit in a share of the budget. A slow server is asked less."""
        pool = self.environment.pool
        seconds = statistics.median(pool.step_seconds or [0]) / self.environment.parallelism
        budget = max(MIN_REQUESTS, min(MAX_REQUESTS, TARGET_SECONDS / max(seconds, 1e-6)))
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
    def noise(self) -> Noise:
        """Episodes that were played side by side may have disturbed each other, so they show only ids."""
        alone = [episode for pair in self.solos for episode in pair]
        named = self.environment.spec.env.noisy_fields
        noise = measure_noise(alone, named, reward_range(self.sample))
        return noise.joined(measure_ids(self.sample)) if named is None and noise.reward_is_slight else noise

    @cached_property
    def irreproducible(self) -> tuple[Episode, Episode] | None:
        return TaskIdentity(self.noise).irreproducible(episode for pair in self.solos for episode in pair)

    @property
    def tolerance(self) -> float:
        return TaskIdentity(self.noise).tolerance(self.sample)

    @cached_property
    def across_tasks(self) -> tuple[list[Episode], list[Episode]]:
        """One short script on many training tasks, and on some held-out ones."""
        tasks = self.environment.tasks
        script = Script(tuple(next(first.actions for first, _ in self.solos if first.actions)))
        count = min(16, max(5, self.affordable(0.1, turns=2) // 4))
        chosen = [*(tasks.training("check", index) for index in range(3 * count)), *tasks.held_out(count)]
        episodes = self.play(script, [Start(task, group=n, max_turns=2) for n, task in enumerate(chosen)])
        return episodes[: 3 * count], episodes[3 * count :]

    @cached_property
    def behind_equal_openings(self) -> list[Episode]:
        """Where tasks open alike, several scripts on each, since few actions may show that they differ."""
        identity, episodes = TaskIdentity(self.noise), self.across_tasks[0]
        if 2 * identity.count(episodes) > len(episodes):
            return []
        usual = statistics.mode(map(identity.opening, episodes))
        tasks = [self.task_of(episode) for episode in episodes if identity.opening(episode) == usual][:6]
        best_first = sorted((e for e in self.sample if e.actions), key=lambda e: -(e.score or 0))
        scripts = {canonical(e.actions[0]): Script(tuple(e.actions[:SOLO_TURNS])) for e in reversed(best_first)}
        count = max(2, min(MAX_PROBE_SCRIPTS, self.affordable(0.05, turns=2) // len(tasks)))
        return [
            episode
            for script in list(scripts.values())[-count:]
            for episode in self.play(script, [Start(task, max_turns=len(script.actions)) for task in tasks])
        ]

    @cached_property
    def probes(self) -> list[Episode]:
        """The play from which a run knows its environment: its noise, its tasks and the worst that it pays."""
        alone = [episode for pair in self.solos for episode in pair]
        return [*alone, *self.sample, *self.across_tasks[0], *self.behind_equal_openings]

    @cached_property
    def identity(self) -> TaskIdentity:
        return TaskIdentity.measure(self.probes, self.noise)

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
        """Every scored episode that was played to its end by any policy, each scored against the others."""
        episodes = [*self.sample, *self.race[2], *self.oracle, *filter(None, [self.example])]
        set_scores(episodes, self.environment.spec.reward, self.environment.floors)
        return [episode for episode in episodes if episode.score is not None]

    def task_of(self, episode: Episode) -> Task:
        return Task(episode.reset)
