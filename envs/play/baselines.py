"""Policies that need no model: random, scripted, the oracle, and the search for the best blind one."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from envs.core.records import Action, Decision, Episode, Task, canonical, mean_score
from envs.core.scoring import set_scores
from envs.core.seeds import derive
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode, Policy, Start, play
from envs.schema.normalise import Schema
from envs.schema.sample import fit_text, listed_values
from envs.schema.space import words_in

MAX_CONSTANTS = 48
MAX_SEQUENCES = 4
FINALISTS = 3


class RandomPolicy:
    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [self._decide(episode) for episode in episodes]

    def _decide(self, episode: LiveEpisode) -> Decision:
        rng = random.Random(derive("random", episode.start.seed, episode.start.member, len(episode.history)))
        return Decision.of(episode.environment.actions.random(episode.observation, rng))

    def __str__(self) -> str:
        return "random play"


class Oracle:
    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [Decision.of(episode.session.oracle_action()) for episode in episodes if episode.session]


@dataclass(frozen=True)
class Script:
    """Plays these actions in turn, whatever it sees. Then it starts over; one with a name repeats its last."""

    actions: tuple[Action, ...]
    name: str = ""

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        turns, count = [len(episode.history) for episode in episodes], len(self.actions)
        return [Decision.of(self.actions[min(turn, count - 1) if self.name else turn % count]) for turn in turns]

    def __str__(self) -> str:
        if self.name:
            return self.name
        shown = [text if len(text := canonical(action)) <= 90 else f"{text[:87]}..." for action in self.actions]
        return f"always {shown[0]}" if len(set(shown)) == 1 else f"the fixed sequence {', '.join(shown[:4])}"


@dataclass(frozen=True)
class Listed:
    """A script that keeps to the legal moves. Without it, blind play could never name a file that exists."""

    script: Script

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        decisions = zip(episodes, self.script.act(episodes), strict=True)
        return [Decision.of(e.environment.actions.listed(d.action, e.observation)) for e, d in decisions]

    def __str__(self) -> str:
        return f"{self.script}, or else the first legal move"


@dataclass(frozen=True)
class _ByGroup:
    """Lets many policies play in one lockstep, each in the group of its number."""

    policies: Sequence[Policy]

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision | None]:
        return [self.policies[episode.start.group].act([episode])[0] for episode in episodes]


def play_each(
    environment: Environment,
    policies: Sequence[Policy],
    tasks: Sequence[Task],
    watch: Callable[[int], None] = lambda ended: None,
    max_turns: int | None = None,
) -> list[list[Episode]]:
    """For each policy, its episodes on all the tasks."""
    starts = [Start(task, group=number, max_turns=max_turns) for number in range(len(policies)) for task in tasks]
    episodes = play(environment, _ByGroup(policies), starts, watch)
    return [episodes[number * len(tasks) : (number + 1) * len(tasks)] for number in range(len(policies))]


def blind_candidates(environment: Environment, seen: Sequence[Episode]) -> list[Script]:
    """Constant actions, with extreme values and stuffed text, and the best sequences among `seen`."""
    observed = [word for episode in seen for word in words_in(episode.first_observation)]
    about = re.findall(r"\w+", f"{environment.goal} {canonical(environment.actions.schema)}")
    numbers, words = " ".join(map(str, range(1001))), " ".join(dict.fromkeys([*observed, *about]))

    def texts(node: Schema) -> list[str]:
        stuffed = (f"{words[:4000]} {numbers}", numbers, "yes")
        return list(dict.fromkeys(fit_text(node, text, random.Random(0)) for text in stuffed))

    constants = listed_values(environment.actions.schema, texts, MAX_CONSTANTS)
    best = sorted((e for e in seen if e.score is not None and e.actions), key=lambda e: -(e.score or 0))
    scripts = [Script(tuple(episode.actions)) for episode in best[:MAX_SEQUENCES]]
    scripts = [*(Script((action,)) for action in constants if not environment.actions.problem(action)), *scripts]
    return list({canonical(script.actions): script for script in scripts}.values())


def best_of(
    environment: Environment,
    candidates: Sequence[Policy],
    tasks: Sequence[Task],
    episodes: int,
    watch: Callable[[int], None] = lambda ended: None,
    finish: bool = True,
) -> tuple[int, list[list[Episode]]]:
    """The number of the best candidate, and what each played, in about `episodes` episodes.

    All play the first tasks; then the better half goes on, so that the budget goes to the contenders.
    With `finish`, the winner then plays the remaining tasks.
    """
    played: list[list[Episode]] = [[] for _ in candidates]
    racing, done = list(range(min(len(candidates), max(FINALISTS, episodes // 2)))), 0
    while done < len(tasks) and (finish or len(racing) > 1):
        last = len(racing) <= FINALISTS
        count = max(1, episodes // len(racing) // (1 if last else 2))
        if len(racing) * (len(tasks) - done) <= episodes:
            count = len(tasks)
        round_tasks = tasks[done : done + count]
        results = play_each(environment, [candidates[number] for number in racing], round_tasks, watch)
        for number, result in zip(racing, results, strict=True):
            played[number] += result
        done, episodes = done + len(round_tasks), episodes - len(racing) * len(round_tasks)
        set_scores([e for episodes in played for e in episodes], environment.spec.reward, environment.floors)
        racing.sort(key=lambda number: _rank(played[number]))
        racing = racing[: max(FINALISTS, len(racing) // 2)] if episodes > 0 and not last else racing[:1]
        if len(racing) == 1:
            episodes = len(tasks)
    return racing[0], played


def _rank(episodes: list[Episode]) -> tuple[bool, float]:
    """A policy whose episodes mostly go unscored comes last: its mean speaks only of the rest."""
    scored = sum(episode.score is not None for episode in episodes)
    return 2 * scored <= len(episodes), -(mean_score(episodes) or 0)
