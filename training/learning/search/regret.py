"""Regret: how far the model's own actions fall short of the best that search knows.

A turn's regret is 0 for the best action of its state, and 1 for the worst. With one right label, a step's regret is the
share of wrong answers. A step's tasks are played, and so graded, before the model learns from them.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from envs.core.records import Episode, canonical
from training.learning.search.scouts import Search
from training.learning.search.targets import can_rank_actions, gaps
from training.learning.search.values import Solution

MAX_FINAL_REGRET = 0.01
MIN_FINAL_TASKS = 96
MIN_FINAL_STEPS = 3


class Regret(NamedTuple):
    mean: float | None = None  # None if no turn had a better and a worse action
    is_exhaustive: bool = False  # whether every action has been tried in every state that the turns could lead to


def measure_regret(search: Search, solution: Solution, episodes: Sequence[Episode]) -> Regret:
    table = search.table
    regrets = []
    for episode in episodes:
        for turn, state in zip(episode.turns, search.states.along(episode), strict=False):
            if can_rank_actions(state, table, solution):
                # An action that the table does not list counts as the worst.
                regrets.append(gaps(solution.values[state]).get(canonical(turn.action), 1.0))
    is_exhaustive = not any(table.states[state].untried for state in solution.values)
    return Regret(statistics.fmean(regrets) if regrets else None, is_exhaustive)


def has_mastered(earlier: Sequence[float | None], latest: Regret, tasks_per_step: int) -> bool:
    """Whether more steps have nothing to teach. `earlier` is the regret of each step before the latest.

    While an action is untried, the best that search knows may be a local optimum, so the answer is no.
    """
    steps = max(MIN_FINAL_STEPS, math.ceil(MIN_FINAL_TASKS / tasks_per_step))
    window = [regret for regret in [*earlier, latest.mean][-steps:] if regret is not None]
    if len(window) < steps or not latest.is_exhaustive:
        return False
    return max(statistics.fmean(window), window[-1]) <= MAX_FINAL_REGRET
