"""The groups of one step, derived from the run's seed, the step and the slot alone."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from envs.core import reward_functions
from envs.play.baselines import Oracle, RandomPolicy, Script
from envs.play.environment import Environment
from envs.play.episode import Policy, Start, play
from envs.core.records import Episode, valid_rate
from envs.core.scoring import Floors, earned, keep_ranks, set_scores
from envs.core.seeds import derive
from training.evaluation.steps import is_tied
from training.spec.run_spec import RunSpec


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


def replace_tied(
    episodes: list[Episode], rewards: list[float | None], spec: RunSpec, play_more: Callable[[list[int]], list[Episode]]
) -> list[Episode]:
    """Puts groups on fresh tasks in place of the tied ones, in both lists, and returns the episodes that gave way."""
    replaced, size = [], spec.train.group_size
    for _ in range(spec.train.replace_tied):
        tied = [start for start in range(0, len(episodes), size) if is_tied(rewards[start : start + size])]
        if not tied:
            break
        fresh = play_more([episodes[start].group + spec.train.tasks_per_step for start in tied])
        rows = [start + member for start in tied for member in range(size)]
        for row, episode, reward in zip(rows, fresh, training_rewards(fresh, spec), strict=True):
            replaced.append(episodes[row])
            episodes[row], rewards[row] = episode, reward
    return replaced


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


def training_rewards(episodes: list[Episode], spec: RunSpec) -> list[float | None]:
    """The scores with their shaping, which is noted in each episode. No shaping lifts a lower rank above a higher."""
    reward = spec.reward
    scored = [episode for episode in episodes if episode.score is not None]
    invalid_turn = Floors().including(scored, reward).invalid_turn - reward.invalid_penalty
    groups = defaultdict(list)
    for episode, own in zip(scored, reward_functions.call(reward.shaping, scored, reward.weights), strict=True):
        uncapped = episode.score if episode.capped_from is None else episode.capped_from
        has_invalid_turn = any(turn.error for turn in episode.turns)
        shaping = {
            "invalid_penalty": min(0.0, earned(episode, reward, invalid_turn) - (uncapped or 0.0)) * has_invalid_turn,
            "format_bonus": reward.format_bonus * (valid_rate([episode]) or 0.0),
        }
        episode.shaping = {name: value for name, value in (shaping | own).items() if value and math.isfinite(value)}
        groups[episode.group].append(episode)
    for group in groups.values():
        shaped = [(episode.score or 0.0) + sum(episode.shaping.values()) for episode in group]
        for episode, before, after in zip(group, shaped, keep_ranks(group, shaped, reward), strict=True):
            if after != before:
                episode.shaping["unfinished"] = after - before
    return [None if each.score is None else each.score + sum(each.shaping.values()) for each in episodes]
