"""Plays the groups of one step. Tasks and draws derive from the run's seed and the step, so a resume repeats them.

With episode credit, a group is `group_size` whole episodes of one task. With step credit (`train.credit = "step"`), it
is `group_size` single turns from one state, which a lead-in of earlier turns has reached.
"""

import dataclasses
from collections.abc import Sequence

from envs.core.policy import Policy, Start
from envs.core.records import Episode, Turn
from envs.core.scoring import Floors, set_scores
from envs.core.seeds import derive
from envs.play.baselines import Oracle, RandomPolicy, Script
from envs.play.environment import Environment
from envs.play.episode import play
from envs.play.lockstep import Watch
from training.evaluation.held_out import require_some
from training.learning.advantages import is_tied
from training.learning.credit import add_shaping
from training.spec.run_spec import RunSpec


@dataclasses.dataclass(frozen=True)
class Rollouts:
    """The episodes of one step. Unless `train.replace_tied` is set, `episodes` is the first draw."""

    episodes: list[Episode]  # those to learn from
    first_draw: list[Episode]  # those played before any tied group was replaced
    replaced: list[Episode]  # those of the tied groups that were replaced


def play_step(
    environment: Environment, policy: Policy, spec: RunSpec, step: int, horizon: int, watch: Watch
) -> Rollouts:
    """Plays the groups of a step, and adds their shaping.

    A group whose rewards are all equal gives no gradient. Up to `train.replace_tied` times, each such group is
    replaced by one on a fresh task.
    """
    train = spec.train
    first_draw = require_some(play_groups(environment, policy, spec, step, horizon, watch))
    add_shaping(first_draw, spec.reward, environment.reward_functions)
    groups = _in_groups(first_draw, train.group_size)
    replaced: list[Episode] = []
    for _ in range(train.replace_tied):
        tied = [slot for slot, group in enumerate(groups) if is_tied([each.training_reward for each in group])]
        if not tied:
            break
        numbers = [groups[slot][0].group + train.tasks_per_step for slot in tied]
        fresh = play_groups(environment, policy, spec, step, horizon, watch, numbers)
        add_shaping(fresh, spec.reward, environment.reward_functions)
        for slot, group in zip(tied, _in_groups(fresh, train.group_size), strict=True):
            replaced += groups[slot]
            groups[slot] = group
    for episode in replaced:
        episode.advantage = None if episode.score is None else 0.0
    return Rollouts([episode for group in groups for episode in group], first_draw, replaced)


def play_groups(
    environment: Environment,
    policy: Policy,
    spec: RunSpec,
    step: int,
    horizon: int,
    watch: Watch,
    groups: Sequence[int] = (),
) -> list[Episode]:
    """Plays the numbered groups, or by default the step's first draw. The episodes of a group are adjacent.

    The first draw is numbered from 0, and a replacement `tasks_per_step` higher than the group that it replaces. With
    step credit, a lead-in has fewer than `horizon` turns.
    """
    train = spec.train
    group_starts = [_group_start(environment, spec, step, group) for group in groups or range(train.tasks_per_step)]
    if train.credit == "step":
        group_starts = _with_lead_ins(environment, _lead_in_policy(spec, policy), group_starts, horizon, watch)
    starts = [
        dataclasses.replace(start, member=member, group_size=train.group_size)
        for start in group_starts
        for member in range(train.group_size)
    ]
    episodes = play(environment, policy, starts, watch)
    if train.credit == "step":
        _score_as_single_turns(episodes, environment, spec)
    return episodes


def _in_groups(episodes: list[Episode], size: int) -> list[list[Episode]]:
    return [episodes[first : first + size] for first in range(0, len(episodes), size)]


def _group_start(environment: Environment, spec: RunSpec, step: int, group: int) -> Start:
    attempt, slot = divmod(group, spec.train.tasks_per_step)
    # Replacements go through the tasks in an order of their own, so that they do not shift those of later steps.
    order_seed = f"replacement {attempt} {spec.seed}" if attempt else spec.seed
    task = environment.tasks.training(order_seed, (step - 1) * spec.train.tasks_per_step + slot)
    return Start(task, seed=derive("group", spec.seed, step, group), group=group)


def _lead_in_policy(spec: RunSpec, policy: Policy) -> Policy:
    if isinstance(spec.train.lead_in, dict):
        return Script((spec.train.lead_in,))
    named: dict[str, Policy] = {"policy": policy, "oracle": Oracle(), "random": RandomPolicy()}
    return named[spec.train.lead_in]


def _with_lead_ins(
    environment: Environment, policy: Policy, starts: list[Start], horizon: int, watch: Watch
) -> list[Start]:
    """Lets `policy` play each start for a random number of turns, and returns starts of one turn from there."""
    depths = {start.group: derive("depth", start.seed) % horizon for start in starts}
    to_play = [
        dataclasses.replace(start, seed=derive("lead-in", start.seed), max_turns=depths[start.group])
        for start in starts
        if depths[start.group] > 0
    ]
    played = play(environment, policy, to_play, watch)
    lead_ins = {episode.group: _lead_in(episode, depths[episode.group]) for episode in played}
    return [dataclasses.replace(start, lead_in=lead_ins.get(start.group, ()), max_turns=1) for start in starts]


def _lead_in(episode: Episode, depth: int) -> tuple[Turn, ...]:
    if episode.end_reason == "max_turns":
        return tuple(episode.turns)
    # The episode has ended, so no turn can follow. Take a state that it passed through.
    return tuple(episode.turns[: depth % max(len(episode.turns), 1)])


def _score_as_single_turns(episodes: list[Episode], environment: Environment, spec: RunSpec) -> None:
    """Scores again, with an unfinished turn capped by the worst turn and not by the worst whole episode."""
    for episode in episodes:
        if episode.end_reason == "max_turns":
            episode.end_reason = "one_turn"
    worst_turn = environment.floors.turn
    set_scores(episodes, spec.reward, Floors(turn=worst_turn, finished=worst_turn))
