"""From the values at a state to a target for the model.

Each action gets a utility u, which is 1 for the best and 0 for the worst, and the loss of the state is

    weight * -log(sum over actions of u * the model's probability of that action)

With one right label this is its cross-entropy, so the gradient is largest where the model is most wrong. Where several
actions are equally good, the model may take any of them.

Utility falls off as exp(-(gap / softness)^2), where the gap to the best value is a share of the state's range. It
does not fall at once, because search can find what the model could not have known. Say a ticket is valid half of the
time, and can be scanned before it is judged. In each single task, guessing right beats scanning first. But scanning
keeps a utility of 0.9, which beats a guess's mean of 0.5, so the model learns to scan. The more tasks a state has been
seen in, the less such luck is left in its values, and the smaller is the softness.
"""

import json
import math
import statistics
from collections.abc import Callable, Sequence

from envs.core.records import Action, Turn
from training.learning.learner import Row, Target
from training.learning.search.scouts import Root, is_level
from training.learning.search.values import Solution, ValueTable
from training.learning.states import StateId
from training.sampling.sampler import Sample

SOFTNESS = 0.15  # for a state that was seen in one task
MIN_UTILITY = 0.02  # Less is taken for 0, which saves computing that action's tokens.
MAX_WEIGHT = 2.0

# The tokens with which the model would have taken another action at the last of these turns, if it could have.
Spell = Callable[[Sequence[Turn], Action], Sample | None]


def targets(roots: Sequence[Root], table: ValueTable, solution: Solution, spell: Spell) -> list[Target]:
    """A target for each root at which every action has been tried, and some were better than others.

    Its weight is its range of values over the mean range, so that a choice counts as much as it matters.
    """
    ranges = {}
    for root in roots:
        if can_rank_actions(root.state, table, solution):
            values = solution.values[root.state].values()
            ranges[root.state] = max(values) - min(values)

    found = []
    for root in roots:
        if root.state not in ranges:
            continue
        softness = SOFTNESS / math.sqrt(len(table.states[root.state].tasks))
        rows = []
        own_utilities = []
        for action, utility in utilities(solution.values[root.state], softness).items():
            sample = spell(root.episode.turns[: root.turn + 1], json.loads(action))
            if sample and sample.choices:
                rows.append(Row(sample.context + sample.reply, sample.choices, group=root.episode.group))
                own_utilities.append(utility)
        if rows:
            weight = min(MAX_WEIGHT, ranges[root.state] / statistics.fmean(ranges.values()))
            found.append(Target(rows, own_utilities, weight, root.episode.group))
    return found


def can_rank_actions(state: StateId, table: ValueTable, solution: Solution) -> bool:
    """Whether every action has been tried in the state, and some were better than others."""
    values = list(solution.values.get(state, {}).values())
    return bool(values) and not table.states[state].untried and not is_level(values)


def gaps(values: dict[str, float]) -> dict[str, float]:
    """How far each action falls short of the best, from 0 to 1 for the worst. The values are not all equal."""
    best = max(values.values())
    worst = min(values.values())
    return {action: (best - value) / (best - worst) for action, value in values.items()}


def utilities(values: dict[str, float], softness: float) -> dict[str, float]:
    """The utility of each action that has any. The values are not all equal."""
    found = {}
    for action, gap in gaps(values).items():
        utility = math.exp(-((gap / softness) ** 2))
        if utility >= MIN_UTILITY:
            found[action] = utility
    return found
