"""Plays the groups of one step. Tasks and draws derive from the run's seed and the step, so a resume repeats them."""

import dataclasses
from collections.abc import Callable, Sequence

from envs.core.records import Episode
from envs.core.scoring import Floors, set_scores
from envs.core.seeds import derive
from envs.play.baselines import Oracle, RandomPolicy, Script
from envs.play.environment import Environment
from envs.play.episode import Policy, Start, play
from training.evaluation.held_out import require_some
from training.learning.advantages import is_tied
from training.learning.credit import add_shaping
from training.spec.run_spec import RunSpec


@dataclasses.dataclass(frozen=True)
class Rollouts:
    """The episodes of one step. Unless `train.replace_tied` is set, `episodes` is the first draw."""

    episodes: list[Episode]  # those to learn from
    first_draw: list[Episode]
    replaced: list[Episode]  # of tied groups that gave way to others


def play_step(
    environment: Environment, policy: Policy, spec: RunSpec, step: int, horizon: int, watch: Callable[[int], None]
) -> Rollouts:
    """Plays and shapes the groups of a step, and puts groups on fresh tasks in place of tied ones if asked to."""
    train, size = spec.train, spec.train.group_size
    first_draw = require_some(play_groups(environment, policy, spec, step, horizon, watch))
    add_shaping(first_draw, spec.reward)
    groups = [first_draw[start : start + size] for start in range(0, len(first_draw), size)]
    replaced: list[Episode] = []
    for _ in range(train.replace_tied):
        tied = [slot for slot, group in enumerate(groups) if is_tied([each.training_reward for each in group])]
        if not tied:
            break
        numbers = [groups[slot][0].group + train.tasks_per_step for slot in tied]
        fresh = play_groups(environment, policy, spec, step, horizon, watch, numbers)
        add_shaping(fresh, spec.reward)
        for index, slot in enumerate(tied):
            replaced += groups[slot]
            groups[slot] = fresh[index * size : (index + 1) * size]
    for episode in replaced:
        episode.advantage = None if episode.score is None else 0.0
    return Rollouts([episode for group in groups for episode in group], first_draw, replaced)


def play_groups(
    environment: Environment,
    policy: Policy,
    spec: RunSpec,
    step: int,
    horizon: int,
    watch: Callable[[int], None],
    groups: Sequence[int] = (),
) -> list[Episode]:
    """`group_size` adjacent episodes for each task. With step credit, states lie within `horizon` turns.

    Groups are numbered by their slot, and a replacement `tasks_per_step` higher than the group that it replaces.
    """
    train, states = spec.train, []
    for group in groups or range(train.tasks_per_step):
        attempt, slot = divmod(group, train.tasks_per_step)
        order = f"replacement {attempt} {spec.seed}" if attempt else spec.seed
        task = environment.tasks.training(order, (step - 1) * train.tasks_per_step + slot)
        states.append(Start(task, seed=derive("group", spec.seed, step, group), group=group))
    if train.credit == "step":
        states = _lead_in(environment, _lead_in_policy(spec, policy), states, horizon, watch)
    size = train.group_size
    starts = [dataclasses.replace(state, member=m, group_size=size) for state in states for m in range(size)]
    episodes = play(environment, policy, starts, watch)
    if train.credit == "step":
        for episode in episodes:
            if episode.end_reason == "max_turns":
                episode.end_reason = "one_turn"
        # Single turns are held against the worst turn, and not against the worst whole episode.
        worst_turn = environment.floors.turn
        set_scores(episodes, spec.reward, Floors(turn=worst_turn, finished=worst_turn))
    return episodes


def _lead_in_policy(spec: RunSpec, policy: Policy) -> Policy:
    if isinstance(spec.train.lead_in, dict):
        return Script((spec.train.lead_in,))
    named: dict[str, Policy] = {"policy": policy, "oracle": Oracle(), "random": RandomPolicy()}
    return named[spec.train.lead_in]


def _lead_in(
    environment: Environment, policy: Policy, states: list[Start], horizon: int, watch: Callable[[int], None]
) -> list[Start]:
    depths = [derive("depth", state.seed) % horizon for state in states]
    deep = [
        dataclasses.replace(state, seed=derive("lead-in", state.seed), max_turns=depth)
        for state, depth in zip(states, depths, strict=True)
        if depth
    ]
    played = {episode.group: episode for episode in play(environment, policy, deep, watch)}
    starts = []
    for state, depth in zip(states, depths, strict=True):
        episode = played.get(state.group)
        turns = episode.turns if episode else []
        if episode and episode.end_reason != "max_turns":
            turns = turns[: depth % max(len(turns), 1)]  # It ended early: take a state that it did pass.
        starts.append(dataclasses.replace(state, lead_in=tuple(turns), max_turns=1))
    return starts
