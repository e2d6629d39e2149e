"""Policies that need no model: random, scripted, the oracle, and the search for the best blind one.

A blind policy ignores what it observes. The best one is the baseline that a trained model has to beat, before anyone
can say that it learnt the task.
"""

import json
import math
import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from envs.core.policy import Policy, Start
from envs.core.records import Action, Decision, Episode, Task, canonical, mean_score
from envs.core.scoring import set_scores
from envs.core.seeds import derive
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode, play
from envs.play.function_policy import FunctionPolicy
from envs.play.lockstep import Watch
from envs.schema.normalise import Schema
from envs.schema.sample import fit_text, listed_values
from envs.schema.space import words_in

MAX_CONSTANTS = 48
MAX_SEQUENCES = 4
MAX_LEANING_MIXES = 6  # each favours one move
MIN_EFFECTIVE_SHARE = 0.25
FINALISTS = 3
MAX_STUFFED_NUMBER = 1000
MAX_STUFFED_WORD_CHARS = 4000
MAX_ACTION_CHARS_IN_NAME = 90
MAX_ACTIONS_IN_NAME = 4


class RandomPolicy:
    """Draws valid actions at random. The same start and turn give the same draw."""

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [self._decide(episode) for episode in episodes]

    def _decide(self, episode: LiveEpisode) -> Decision:
        rng = random.Random(derive("random", episode.start.seed, episode.start.member, len(episode.history)))
        return Decision.of(episode.environment.actions.random(episode.observation, rng))

    def __str__(self) -> str:
        return "random play"


class Oracle:
    """Plays the action of `env.solver`, or else the one that the environment itself says is best."""

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        if episodes and (solver := episodes[0].environment.spec.env.solver):
            return FunctionPolicy(solver, "solver").act(episodes)
        return [Decision.of(episode.session.oracle_action()) for episode in episodes if episode.session]


@dataclass(frozen=True)
class Script:
    """Plays these actions in order, whatever it sees. Then it starts over; one with a name repeats its last."""

    actions: tuple[Action, ...]
    name: str = ""

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [Decision.of(self._action_at(len(episode.history))) for episode in episodes]

    def _action_at(self, turn: int) -> Action:
        if self.name:
            return self.actions[min(turn, len(self.actions) - 1)]
        return self.actions[turn % len(self.actions)]

    def __str__(self) -> str:
        if self.name:
            return self.name
        shown = [_shortened(canonical(action)) for action in self.actions]
        if len(set(shown)) == 1:
            return f"always {shown[0]}"
        return f"the fixed sequence {', '.join(shown[:MAX_ACTIONS_IN_NAME])}"


def _shortened(text: str) -> str:
    if len(text) <= MAX_ACTION_CHARS_IN_NAME:
        return text
    return text[: MAX_ACTION_CHARS_IN_NAME - len("...")] + "..."


@dataclass(frozen=True)
class Mix:
    """Draws each turn's action from fixed odds, whatever it sees. In a maze, that gets further than any constant."""

    actions: tuple[Action, ...]
    weights: tuple[float, ...]

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [self._decide(episode) for episode in episodes]

    def _decide(self, episode: LiveEpisode) -> Decision:
        rng = random.Random(derive("mix", episode.start.task.name, episode.start.seed, len(episode.history)))
        [action] = rng.choices(self.actions, self.weights)
        return Decision.of(episode.environment.actions.listed(action, episode.observation))

    def __str__(self) -> str:
        ranked = sorted(zip(self.weights, map(canonical, self.actions), strict=True), reverse=True)
        shares = [f"{weight / sum(self.weights):.0%} {_shortened(action)}" for weight, action in ranked]
        return f"a random mix of {', '.join(shares[:MAX_ACTIONS_IN_NAME])}"


def blind_mixes(seen: Sequence[Episode]) -> list[Mix]:
    """Random mixes of the moves in `seen`: of those that changed the observation, and of those in the best episodes."""
    if all(len(episode.turns) <= 1 for episode in seen):
        return []  # A mix of single moves earns the mean of its constants, and so never beats the best of them.
    played = Counter(canonical(action) for episode in seen for action in episode.actions)
    effective = Counter(
        canonical(turn.action)
        for episode in seen
        for turn, after in zip(episode.turns, episode.observations[1:], strict=True)
        if not turn.error and after != turn.observation
    )
    # Free text never repeats, and a mix of such one-offs would be no more than random play.
    moves = [move for move, count in played.items() if count > 1 and effective[move] >= MIN_EFFECTIVE_SHARE * count]
    best_first = sorted(seen, key=lambda episode: -math.inf if episode.score is None else episode.score, reverse=True)
    in_best = Counter(canonical(action) for episode in best_first[: len(seen) // 4] for action in episode.actions)

    even = dict.fromkeys(moves, 1)
    leaning = [even | {move: len(moves)} for move in moves[:MAX_LEANING_MIXES]]
    odds = [even, {move: in_best[move] for move in moves if in_best[move]}, *leaning]
    return [Mix(tuple(map(json.loads, each)), tuple(each.values())) for each in odds if len(each) > 1]


@dataclass(frozen=True)
class Listed:
    """A script that keeps to the legal moves which the observation lists.

    Without it, blind play could never name a file that exists.
    """

    script: Script

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [
            Decision.of(episode.environment.actions.listed(scripted.action, episode.observation))
            for episode, scripted in zip(episodes, self.script.act(episodes), strict=True)
        ]

    def __str__(self) -> str:
        return f"{self.script}, or else the first legal move"


@dataclass(frozen=True)
class _ByGroup:
    """Lets many policies play in one batch: policy number n plays the episodes of group n."""

    policies: Sequence[Policy]

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision | None]:
        return [self.policies[episode.start.group].act([episode])[0] for episode in episodes]


def play_each(
    environment: Environment,
    policies: Sequence[Policy],
    tasks: Sequence[Task],
    watch: Watch = lambda ended: None,
    max_turns: int | None = None,
) -> list[list[Episode]]:
    """Plays every policy on every task, and returns the episodes of each policy."""
    starts = [Start(task, group=number, max_turns=max_turns) for number in range(len(policies)) for task in tasks]
    episodes = play(environment, _ByGroup(policies), starts, watch)
    return [episodes[number * len(tasks) : (number + 1) * len(tasks)] for number in range(len(policies))]


def blind_candidates(environment: Environment, seen: Sequence[Episode]) -> list[Script]:
    """The blind policies worth trying: constant actions, and the action sequences that scored best among `seen`."""
    scripts = [Script((action,)) for action in _constant_actions(environment, seen)]
    scored = [episode for episode in seen if episode.score is not None and episode.actions]
    best_first = sorted(scored, key=lambda episode: -(episode.score or 0))
    scripts += [Script(tuple(episode.actions)) for episode in best_first[:MAX_SEQUENCES]]
    return list({canonical(script.actions): script for script in scripts}.values())


def _constant_actions(environment: Environment, seen: Sequence[Episode]) -> list[Action]:
    """Valid actions with extreme values, and with text that is stuffed to fool a grader which looks for keywords."""
    observed = [word for episode in seen for word in words_in(episode.first_observation)]
    described = re.findall(r"\w+", f"{environment.goal} {canonical(environment.actions.schema)}")
    words = " ".join(dict.fromkeys([*observed, *described]))
    numbers = " ".join(map(str, range(MAX_STUFFED_NUMBER + 1)))
    stuffed = (f"{words[:MAX_STUFFED_WORD_CHARS]} {numbers}", numbers, "yes")

    def texts_for(node: Schema) -> list[str]:
        return list(dict.fromkeys(fit_text(node, text, random.Random(0)) for text in stuffed))

    actions = listed_values(environment.actions.schema, texts_for, MAX_CONSTANTS)
    return [action for action in actions if not environment.actions.problem(action)]


def best_of(
    environment: Environment,
    candidates: Sequence[Policy],
    tasks: Sequence[Task],
    episodes: int,
    watch: Watch = lambda ended: None,
    finish: bool = True,
) -> tuple[int, list[list[Episode]]]:
    """Finds the best candidate in about `episodes` episodes. Returns its index, and the episodes of each candidate.

    This is successive halving: all play the first tasks, and then the better half goes on, so that the budget goes to
    the contenders. With `finish`, the winner then plays the remaining tasks.
    """
    played: list[list[Episode]] = [[] for _ in candidates]
    budget = episodes
    contenders = list(range(min(len(candidates), max(FINALISTS, budget // 2))))
    tasks_done = 0
    while tasks_done < len(tasks) and (finish or len(contenders) > 1):
        is_final = len(contenders) <= FINALISTS
        remaining = tasks[tasks_done:]
        round_tasks = remaining[: _tasks_in_round(len(contenders), len(remaining), budget, is_final)]
        results = play_each(environment, [candidates[index] for index in contenders], round_tasks, watch)
        for index, result in zip(contenders, results, strict=True):
            played[index] += result
        tasks_done += len(round_tasks)
        budget -= len(contenders) * len(round_tasks)

        everything = [episode for result in played for episode in result]
        set_scores(everything, environment.spec.reward, environment.floors)
        contenders.sort(key=lambda index: _best_first(played[index]))
        if is_final or budget <= 0:
            contenders = contenders[:1]
            budget = len(tasks)
        else:
            contenders = contenders[: max(FINALISTS, len(contenders) // 2)]
    return contenders[0], played


def _tasks_in_round(contenders: int, remaining_tasks: int, budget: int, is_final: bool) -> int:
    """All remaining tasks if the budget allows. Else a round spends half of the budget, and the final all of it."""
    if contenders * remaining_tasks <= budget:
        return remaining_tasks
    affordable = budget // contenders
    return max(1, affordable if is_final else affordable // 2)


def _best_first(episodes: list[Episode]) -> tuple[bool, float]:
    """A sort key by mean score. A policy whose episodes mostly go unscored comes last: its mean says little."""
    scored = sum(episode.score is not None for episode in episodes)
    is_mostly_unscored = 2 * scored <= len(episodes)
    return is_mostly_unscored, -(mean_score(episodes) or 0)
