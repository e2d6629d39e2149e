"""Turn credit: each turn is a row, with an advantage of its own.

    advantage = (the turn's return - the mean return of the turns that it is compared with) / spread

A turn is compared with all visits to its state in this step, in any group, as in GiGPO (Feng et al., 2025). If its
state was visited only once, it is compared with the turns of the same number in its group, and failing those, with all
turns of its group. The spread is the root mean square of the step's numerators.

For example, three episodes pass the same junction. Two turn left, with returns of 0.9 and 0.6, and one turns right,
with 0. The numerators are +0.4, +0.1 and -0.5, wherever the episodes began and whatever they had earned before.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from envs.core.records import ROUNDING, Episode, Turn
from envs.core.spec import RewardSpec
from training.learning.advantages import Scale
from training.learning.learner import Row
from training.learning.returns import discounted_returns
from training.learning.states import States


@dataclass(frozen=True)
class _Visit:
    turn: Turn
    group: int
    discounted_return: float
    peers: tuple[Hashable, ...]  # keys of the sets of turns that it may be compared with, the best first


def credit_turns(
    episodes: Sequence[Episode], states: States, spec: RewardSpec, discount: float, scale: Scale = "group"
) -> list[Row]:
    """Returns one row for each turn of the scored episodes, and notes returns and advantages for the log."""
    scored = [episode for episode in episodes if episode.score is not None]
    visits = []
    for episode, returns in zip(scored, discounted_returns(scored, spec, discount), strict=True):
        for number, (turn, state) in enumerate(zip(episode.turns, states.along(episode), strict=False)):
            peers = (("state", state), ("turn", episode.group, number), ("group", episode.group))
            visits.append(_Visit(turn, episode.group, returns[number], peers))

    for visit, advantage in zip(visits, _advantages(visits, scale), strict=True):
        visit.turn.discounted_return = visit.discounted_return
        visit.turn.advantage = advantage
    for episode in scored:
        episode.advantage = statistics.fmean(turn.advantage or 0.0 for turn in episode.turns)
    return _rows(visits)


def _advantages(visits: Sequence[_Visit], scale: Scale) -> list[float]:
    returns: dict[Hashable, list[float]] = defaultdict(list)
    for visit in visits:
        for key in visit.peers:
            returns[key].append(visit.discounted_return)
    means = {key: statistics.fmean(values) for key, values in returns.items() if len(values) > 1}

    rounding = ROUNDING * max((abs(visit.discounted_return) for visit in visits), default=0.0)
    gaps = []
    for visit in visits:
        baseline = next((means[key] for key in visit.peers if key in means), visit.discounted_return)
        gap = visit.discounted_return - baseline
        gaps.append(gap if abs(gap) > rounding else 0.0)
    if scale == "none" or not any(gaps):
        return gaps
    spread = math.hypot(*gaps) / math.sqrt(len(gaps))
    return [gap / spread for gap in gaps]


def _rows(visits: Sequence[_Visit]) -> list[Row]:
    """Turns with the same context join the group that met it first, so that one micro-batch computes it once."""
    group_of_context: dict[tuple[int, ...], int] = {}
    rows = []
    for visit in visits:
        turn = visit.turn
        sample = turn.sample
        group = group_of_context.setdefault(tuple(sample.context), visit.group)
        ids = sample.context + sample.reply
        rows.append(Row(ids, sample.choices, turn.advantage or 0.0, group, is_truncated=turn.fault == "cut_off"))
    return rows
