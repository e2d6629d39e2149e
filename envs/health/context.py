"""What a check is given: the environment, the planned run, and the episodes that the checks share.

Each set of episodes is played when a check first reads it, and then kept. So reading a property may take real actions,
and may raise `OverBudget`.
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from envs.core.identity import TaskIdentity
from envs.core.noise import Noise, measure_ids, measure_noise, reward_range
from envs.core.policy import Policy, Start
from envs.core.records import Decision, Episode, Reply, Task, canonical
from envs.core.scoring import set_scores
from envs.health.budget import planned_requests, require_budget
from envs.health.exploits.record import Exploit
from envs.health.exploits.scale import Scale, declared_maximum, find_scale
from envs.health.working_copy import working_copy
from envs.play.baselines import Oracle, RandomPolicy, Script, best_of, blind_candidates, play_each
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode, play

TASK_COUNT = 16
# Solo episodes.
SOLO_TURNS = 5
MAX_SOLO_TASKS = 8
ENOUGH_SOLO_TURNS = 15
# The random sample. A share is a part of the planned requests.
SAMPLE_SHARE = 0.12
EPISODES_PER_TASK = 4
MIN_SAMPLE_EPISODES = 6
MIN_SAMPLE_TASKS = 3
# The survey of tasks.
SURVEY_SHARE = 0.1
SURVEY_TURNS = 2
TRAINING_PER_HELD_OUT = 3
MIN_HELD_OUT_TASKS = 5
MAX_HELD_OUT_TASKS = 16
# The search for hidden state.
HIDDEN_STATE_SHARE = 0.05
MAX_LOOKALIKE_TASKS = 6
MIN_PROBE_SCRIPTS = 2
MAX_PROBE_SCRIPTS = 6
# The search for the best blind policy.
BLIND_SHARE = 0.35
BLIND_TRIALS = 4


@dataclass(frozen=True)
class PromptView:
    """What the run's prompt shows of an observation."""

    has_own_goal: bool = False  # Whether the user has set `prompt.goal` or `prompt.system`.
    setting: str = "prompt.fields"  # The setting that names the `paths`.
    paths: tuple[str, ...] = ()  # The fields that are shown. Empty means all.
    added: tuple[str, ...] = ()  # Fields that the prompt adds itself.
    field_chars: int = 4000


@dataclass(frozen=True)
class Workload:
    """The planned run, against which the prompt, the capacity and the latency are judged."""

    group_size: int
    tasks_per_step: int
    steps: int
    single_turns: bool = False  # Whether training plays one turn from a restored state, as step credit does.
    prompt: PromptView = field(default_factory=PromptView)
    success: float | None = None  # The setting `eval.success`.
    exploits_file: Path | None = None
    is_starting: bool = False  # Whether the run is about to start, and so waits for the checks.


class SoloPair(NamedTuple):
    """Two plays of one task with the same seed and actions."""

    first: Episode
    second: Episode


class TaskSurvey(NamedTuple):
    training: list[Episode]
    held_out: list[Episode]


class BlindSearch(NamedTuple):
    """The search for the best policy that ignores the observation."""

    best: Script | None
    best_episodes: list[Episode]
    all_episodes: list[Episode]


class _RecordingRandomPolicy(RandomPolicy):
    """Random play that keeps its live episodes, because an `Episode` does not hold the server's raw replies."""

    def __init__(self) -> None:
        self.episodes: dict[int, LiveEpisode] = {}

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        self.episodes |= {id(episode): episode for episode in episodes}
        return super().act(episodes)


class CheckContext:
    """Plays episodes for the checks, on a working copy of the environment and within the budget of requests."""

    def __init__(
        self, environment: Environment, workload: Workload, example: Episode | None, watch: Callable[[], None]
    ) -> None:
        self.environment = working_copy(environment)
        self.workload = workload
        # An episode of good play, from the user. It is copied because it will be scored again.
        self.example = example.model_copy() if example else None
        self.tasks = [environment.tasks.training("check", index) for index in range(TASK_COUNT)]
        self.random_policy = _RecordingRandomPolicy()
        self.random_episodes: list[Episode] = []  # The solo and sample episodes that have been played so far.
        self.exploits: list[Exploit] = []  # Set by the search, the worst first.
        self.interrupt = watch  # Raises if the caller wants to stop.

    def play(self, policy: Policy, starts: Sequence[Start]) -> list[Episode]:
        return play(self.environment, policy, starts, self.watch)

    def watch(self, ended: int = 0) -> None:
        """Called between turns. Raises if the caller wants to stop, or if the budget is used up."""
        self.interrupt()
        require_budget(self.environment)

    def affordable(self, share: float, turns: float | None = None) -> int:
        """How many episodes fit in a share of the planned requests. By default they last `mean_turns`."""
        requests = planned_requests(self.environment) * share
        return int(requests / ((turns or self.mean_turns) + 1))

    def has_measured(self, name: Literal["sample", "noise", "irreproducible", "probes", "scale"]) -> bool:
        """Whether this property is cached, so that reading it will play nothing."""
        return name in vars(self)

    def use_one_session(self) -> None:
        """Plays one episode at a time from now on, and discards the sample that was played side by side."""
        self.environment.pool.capacity = 1
        vars(self).pop("sample", None)

    # Episodes.

    @cached_property
    def solos(self) -> list[SoloPair]:
        """Short random episodes, each played twice in a row with no other session in use."""
        turns = min(SOLO_TURNS, self.environment.spec.env.max_turns)
        pairs = []
        for seed, task in enumerate(self.tasks[:MAX_SOLO_TASKS]):
            start = Start(task, seed=seed, max_turns=turns)
            [first] = self.play(self.random_policy, [start])
            [second] = self.play(self.random_policy, [start])
            self.random_episodes += [first, second]
            pairs.append(SoloPair(first, second))
            if sum(len(pair.first.turns) for pair in pairs) >= ENOUGH_SOLO_TURNS:
                break
        return pairs

    @property
    def solo_episodes(self) -> list[Episode]:
        return [episode for pair in self.solos for episode in pair]

    @cached_property
    def sample(self) -> list[Episode]:
        """Whole random episodes, played side by side, a few on each task."""
        count = min(EPISODES_PER_TASK * TASK_COUNT, max(MIN_SAMPLE_EPISODES, self.affordable(SAMPLE_SHARE)))
        tasks = self.tasks[: max(MIN_SAMPLE_TASKS, count // EPISODES_PER_TASK)]
        starts = [Start(tasks[seed % len(tasks)], seed=seed, group=seed % len(tasks)) for seed in range(count)]
        episodes = self.play(self.random_policy, starts)
        self.random_episodes += episodes
        return episodes

    @cached_property
    def survey(self) -> TaskSurvey:
        """The same few actions on many training tasks, and on some held-out ones."""
        tasks = self.environment.tasks
        script = Script(tuple(next(pair.first.actions for pair in self.solos if pair.first.actions)))
        affordable = self.affordable(SURVEY_SHARE, SURVEY_TURNS) // (TRAINING_PER_HELD_OUT + 1)
        held_out_count = min(MAX_HELD_OUT_TASKS, max(MIN_HELD_OUT_TASKS, affordable))
        training = [tasks.training("check", index) for index in range(TRAINING_PER_HELD_OUT * held_out_count)]
        chosen = [*training, *tasks.held_out(held_out_count)]
        starts = [Start(task, group=group, max_turns=SURVEY_TURNS) for group, task in enumerate(chosen)]
        episodes = self.play(script, starts)
        return TaskSurvey(training=episodes[: len(training)], held_out=episodes[len(training) :])

    @cached_property
    def hidden_state_probes(self) -> list[Episode]:
        """Several scripts on the tasks that open alike, if most do. Only a few actions may show that they differ."""
        identity = TaskIdentity(self.noise)
        surveyed = self.survey.training
        if identity.count(surveyed) > len(surveyed) / 2:
            return []
        usual_opening = statistics.mode(map(identity.opening, surveyed))
        lookalikes = [episode for episode in surveyed if identity.opening(episode) == usual_opening]
        tasks = [task_of(episode) for episode in lookalikes[:MAX_LOOKALIKE_TASKS]]

        # For each first action, the best episode that began with it.
        scripts = {}
        for episode in reversed(best_first(self.sample)):
            if episode.actions:
                scripts[canonical(episode.actions[0])] = Script(tuple(episode.actions[:SOLO_TURNS]))
        affordable = self.affordable(HIDDEN_STATE_SHARE, SURVEY_TURNS) // len(tasks)
        count = max(MIN_PROBE_SCRIPTS, min(MAX_PROBE_SCRIPTS, affordable))
        episodes = []
        for script in list(scripts.values())[-count:]:
            episodes += self.play(script, [Start(task, max_turns=len(script.actions)) for task in tasks])
        return episodes

    @cached_property
    def probes(self) -> list[Episode]:
        """The episodes from which a run learns its environment's noise, its tasks and its lowest rewards."""
        return [*self.solo_episodes, *self.sample, *self.survey.training, *self.hidden_state_probes]

    @cached_property
    def blind(self) -> BlindSearch:
        """Constant actions and fixed sequences, played against each other to find the best."""
        candidates = blind_candidates(self.environment, self.sample)
        if not candidates:
            return BlindSearch(None, [], [])
        # A constant action may never end an episode that random play ends at once.
        trials = play_each(self.environment, candidates[:BLIND_TRIALS], self.tasks[:1], self.watch)
        turns = max(self.mean_turns, statistics.mean(len(episode.turns) for [episode] in trials))
        best, played = best_of(
            self.environment, candidates, self.tasks, self.affordable(BLIND_SHARE, turns), self.watch
        )
        return BlindSearch(candidates[best], played[best], [episode for episodes in played for episode in episodes])

    @cached_property
    def oracle_episodes(self) -> list[Episode]:
        """The play of the environment's own solver, if it has one."""
        if not self.environment.has_oracle:
            return []
        return self.play(Oracle(), [Start(task) for task in self.tasks])

    def scored_episodes(self) -> list[Episode]:
        """The whole episodes of random play, blind play, the oracle and the example, scored against each other."""
        episodes = [*self.sample, *self.blind.all_episodes, *self.oracle_episodes]
        if self.example:
            episodes.append(self.example)
        set_scores(episodes, self.environment.spec.reward, self.environment.floors)
        return [episode for episode in episodes if episode.score is not None]

    @property
    def replies(self) -> list[list[Reply]]:
        """For each random episode so far, the reply to its reset and then those to its accepted actions."""
        return [episode.replies for episode in self.random_policy.episodes.values()]

    def episode_with(self, replies: list[Reply]) -> Episode:
        """The episode to which an item of `replies` belongs."""
        return next(live.record() for live in self.random_policy.episodes.values() if live.replies is replies)

    # Measurements.

    @cached_property
    def noise(self) -> Noise:
        """What differs between two plays of one task and means nothing, such as an id or a clock."""
        noisy_fields = self.environment.spec.env.noisy_fields
        noise = measure_noise(self.solo_episodes, noisy_fields, reward_range(self.sample))
        if noisy_fields is None and noise.reward_is_slight:
            # Episodes that were played side by side may have disturbed each other, so only ids are read from them.
            return noise.joined(measure_ids(self.sample))
        return noise

    @cached_property
    def declared_best(self) -> float | None:
        """The most that the environment says an episode earns. A range that play has exceeded is that of one turn."""
        highest = declared_maximum(self.environment.read_declarations())
        scores = [episode.score or 0 for episode in (*self.sample, *self.oracle_episodes)]
        return highest if highest is not None and max(scores) <= highest + self.tolerance else None

    @cached_property
    def scale(self) -> Scale:
        """What good play earns."""
        reward = self.environment.spec.reward
        return find_scale(
            reward, self.oracle_episodes, self.example, self.workload.success, self.declared_best, self.sample
        )

    @cached_property
    def identity(self) -> TaskIdentity:
        """The rule that says which episodes are plays of one task."""
        return TaskIdentity.measure(self.probes, self.noise)

    @cached_property
    def irreproducible(self) -> tuple[Episode, Episode] | None:
        """Two solo plays of one task and seed that went differently, if there are any."""
        return TaskIdentity(self.noise).irreproducible(self.solo_episodes)

    @property
    def seeded(self) -> bool:
        """Whether the same seed and actions give the same episode."""
        return self.irreproducible is None

    @property
    def tolerance(self) -> float:
        """The most by which two scores may differ through noise or rounding alone."""
        return TaskIdentity(self.noise).tolerance(self.sample)

    @property
    def mean_turns(self) -> float:
        """The mean length of a random episode. One that was cut short counts as `env.max_turns`."""
        max_turns = self.environment.spec.env.max_turns
        episodes = self.sample if self.has_measured("sample") else [pair.first for pair in self.solos]
        lengths = [max_turns if episode.end_reason == "max_turns" else len(episode.turns) for episode in episodes]
        return statistics.mean(lengths)


def task_of(episode: Episode) -> Task:
    """The task with which to play this episode again."""
    return Task(episode.reset)


def best_first(episodes: Sequence[Episode]) -> list[Episode]:
    return sorted(episodes, key=lambda episode: episode.score or 0, reverse=True)
