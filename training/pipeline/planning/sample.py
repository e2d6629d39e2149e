"""A few episodes of random play, and what they show of an environment."""

import re
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from envs.core.noise import Noise
from envs.core.observation import texts_by_path
from envs.core.policy import Start
from envs.core.records import Episode, Task, canonical
from envs.play.baselines import RandomPolicy, Script, play_each
from envs.play.environment import Environment
from envs.play.episode import play
from envs.play.lockstep import Watch
from envs.schema.closed import closed_actions
from envs.schema.nodes import variants, without

TASKS = 4
TRIES = 4  # of each task
SLOW_SECONDS = 3.0  # If the first task's tries take longer, they are the whole sample.
MAX_REPLAYS = 8
WORD_TASKS = 48
WORD = re.compile(r"\b[^\W\d_]+\b")
COMMENTARY = re.compile(r"reason(ing)?|rationale|thoughts?|thinking|explanation|justification", re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    environment: Environment
    noise: Noise
    groups: list[list[Episode]]  # the tries of each task that have a turn
    calls_per_second: float

    @classmethod
    def play(cls, environment: Environment, noise: Noise, watch: Watch) -> Self:
        def play_tasks(numbers: range) -> tuple[list[Episode], float]:
            starts = [
                Start(environment.tasks.training("plan", number), seed=number, group=number, member=member)
                for number in numbers
                for member in range(TRIES)
            ]
            began = time.perf_counter()
            return play(environment, RandomPolicy(), starts, watch), time.perf_counter() - began

        episodes, seconds = play_tasks(range(1))
        timed = episodes
        if seconds < SLOW_SECONDS:
            timed, seconds = play_tasks(range(1, TASKS))
            episodes = [*episodes, *timed]
        groups = defaultdict(list)
        for episode in episodes:
            if episode.turns:
                groups[episode.group].append(episode)
        calls = sum(1 + len(episode.turns) for episode in timed)
        return cls(environment, noise, list(groups.values()), calls / seconds)

    @property
    def episodes(self) -> list[Episode]:
        return [episode for group in self.groups for episode in group]

    @property
    def mean_turns(self) -> float:
        return statistics.fmean(len(episode.turns) for episode in self.episodes)

    def closed_action_count(self) -> int | None:
        """The most actions that a turn had, or None if those of some turn cannot be listed."""
        actions = self.environment.actions
        observations = [turn.observation for episode in self.episodes for turn in episode.turns]
        counts = [
            len(closed_actions(actions.schema_at(observation)) or ())
            for observation in (observations if actions.has_legal_moves else observations[:1])
        ]
        return max(counts) if all(counts) else None

    def distinct_words(self, watch: Watch) -> int:
        """How many different words the observations of more tasks have. Numbers and ids are not words."""
        starts = [Start(self.environment.tasks.training("words", number), seed=number) for number in range(WORD_TASKS)]
        episodes = play(self.environment, RandomPolicy(), starts, watch)
        fields = (texts_by_path(observation) for episode in episodes for observation in episode.observations)
        texts = {text for each in fields for values in each.values() for text in values}
        return len({word for text in texts for word in WORD.findall(text.lower())})

    def pays_along_the_way(self) -> bool:
        """Whether turns before the last were paid different amounts. A fixed cost of each turn does not count."""
        turns = [turn for episode in self.episodes for turn in episode.turns[:-1] if not turn.error]
        return len({turn.reward or 0.0 for turn in turns}) > 1

    def has_independent_turns(self) -> bool:
        """Whether each turn is paid for its own action, and no action changed a later observation or reward."""
        rewards = defaultdict(set)
        for group in self.groups:
            courses = {tuple(self.noise.fingerprint(turn.observation) for turn in each.turns) for each in group}
            if len(courses) > 1:
                return False
            for episode in group:
                for number, turn in enumerate(episode.turns):
                    rewards[episode.group, number, canonical(turn.action)].add(turn.reward)
        return self.pays_along_the_way() and all(len(paid) == 1 for paid in rewards.values())

    def idle_commentary(self, watch: Watch) -> list[str]:
        """Optional fields such as `reasoning`, if only they keep the actions from being listed and they change nothing.

        The name is not enough, and neither is the replay: random text is no more right than none in an `answer` either.
        """
        kinds = variants(self.environment.actions.schema)
        names = {name for kind in kinds for name in kind["properties"] if COMMENTARY.fullmatch(name)}
        names -= {name for kind in kinds for name in kind["required"]}
        reduced = [kind | {"properties": without(kind["properties"], *names)} for kind in kinds]
        if not names or closed_actions({"anyOf": reduced}) is None:
            return []
        with_commentary = [
            episode
            for episode in self.episodes
            if any(names & action.keys() for action in episode.actions) and not any(t.error for t in episode.turns)
        ]
        for episode in with_commentary[:MAX_REPLAYS]:
            script = Script(tuple(without(action, *names) for action in episode.actions))
            [[replayed]] = play_each(self.environment, [script], [Task(episode.reset)], watch, len(episode.turns))
            if self._course(replayed) != self._course(episode):
                return []
        return sorted(names) if with_commentary else []

    def _course(self, episode: Episode) -> list[tuple[float | None, int]]:
        """Each turn's reward and the observation after it."""
        after = map(self.noise.fingerprint, episode.observations[1:])
        return list(zip((turn.reward for turn in episode.turns), after, strict=True))
