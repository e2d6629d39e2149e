"""Shaping, and episode and step credit: each episode is one row, with the advantage that it has in its group.

With step credit, an episode is one turn long.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from envs.core.records import Episode, valid_rate
from envs.core.scoring import earned, keep_ranks
from envs.core.spec import RewardSpec
from envs.user_code.rewards import RewardFunctions
from training.learning.advantages import Scale, group_advantages
from training.learning.learner import Row
from training.learning.returns import invalid_turn_reward


def add_shaping(episodes: Sequence[Episode], spec: RewardSpec, functions: RewardFunctions | None = None) -> None:
    """Sets each scored episode's `shaping`: what training adds to its score, and evaluation does not.

    No shaping lifts an invalid or unfinished episode above a finished one of its group.
    """
    scored = [episode for episode in episodes if episode.score is not None]
    invalid_turn = invalid_turn_reward(scored, spec)
    groups = defaultdict(list)
    paid = functions.pay(spec.shaping, scored, spec) if functions else [{} for _ in scored]
    for episode, own in zip(scored, paid, strict=True):
        built_in = {
            "invalid_penalty": _invalid_penalty(episode, spec, invalid_turn),
            "format_bonus": spec.format_bonus * (valid_rate([episode]) or 0.0),
        }
        episode.shaping = {name: value for name, value in (built_in | own).items() if value and math.isfinite(value)}
        groups[episode.group].append(episode)
    for group in groups.values():
        shaped = [episode.training_reward or 0.0 for episode in group]
        for episode, before, after in zip(group, shaped, keep_ranks(group, shaped, spec), strict=True):
            if after != before:
                episode.shaping["unfinished"] = after - before


def _invalid_penalty(episode: Episode, spec: RewardSpec, invalid_turn: float) -> float:
    """What the episode loses when each of its invalid turns is paid `invalid_turn`."""
    if not any(turn.error for turn in episode.turns):
        return 0.0
    uncapped = episode.score if episode.capped_from is None else episode.capped_from
    return min(0.0, earned(episode, spec, invalid_turn) - (uncapped or 0.0))


def credit_episodes(episodes: Sequence[Episode], scale: Scale = "group") -> list[Row]:
    """Returns one row for each episode, and notes its advantage in each scored episode for the log."""
    rewards = [episode.training_reward for episode in episodes]
    advantages = group_advantages(rewards, [episode.group for episode in episodes], scale)
    rows = []
    for episode, advantage in zip(episodes, advantages, strict=True):
        episode.advantage = None if episode.score is None else advantage
        rows.append(_row(episode, advantage))
    return rows


def _row(episode: Episode, advantage: float) -> Row:
    """Each turn's context extends the one before, so the last turn holds the whole episode."""
    samples = [turn.sample for turn in episode.turns]
    if episode.score is None or not samples:
        return Row([], [], group=episode.group)
    return Row(
        ids=samples[-1].context + samples[-1].reply,
        choices=[choice for sample in samples for choice in sample.choices],
        advantage=advantage,
        group=episode.group,
        is_truncated=episode.turns[-1].fault == "cut_off",
    )
