"""Sums up a training step's episodes as the figures that are logged and charted."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from envs.core.feedback import complaints
from envs.core.records import Episode, mean_score, valid_rate
from envs.schema.space import ActionSpace
from training.evaluation.records import scored
from training.learning.advantages import is_tied
from training.store.records import Step

MAX_ACTION_KINDS = 12


def summarise(step: int, episodes: list[Episode], actions: ActionSpace, with_targets: Collection[int] = ()) -> Step:
    """The figures of one step. The episodes already carry their shaping rewards.

    A group with equal rewards is not tied if it has something else to learn from: a turn with an advantage, or a target
    from search. `with_targets` are the groups that have one.
    """
    scored_episodes = scored(episodes)
    scores = [episode.score or 0.0 for episode in scored_episodes]
    shaping = [(episode.training_reward or 0.0) - (episode.score or 0.0) for episode in scored_episodes]
    groups = _rewards_by_group(scored_episodes)
    learning = {*with_targets, *(each.group for each in episodes if any(turn.advantage for turn in each.turns))}
    tied_rewards = [rewards[0] for group, rewards in groups.items() if group not in learning and is_tied(rewards)]

    turns = [turn for episode in episodes for turn in episode.turns]
    turn_count = max(len(turns), 1)
    uncut_turns = [turn for turn in turns if turn.fault != "cut_off"]
    faults = Counter(str(turn.fault) for turn in turns if turn.fault)
    kinds = Counter(actions.kind(turn.action) for turn in turns)
    # An episode that filled its context had one more turn, which could not be played.
    unplayed_turns = sum(episode.end_reason == "context_full" for episode in episodes)
    complaint_count = sum(line is not None for episode in episodes for line in complaints(episode))
    reward_parts = [*(turn.parts for turn in turns), *(episode.extra for episode in scored_episodes)]

    return Step(
        step=step,
        reward=mean_score(episodes),
        reward_std=statistics.pstdev(scores) if scores else None,
        best_reward=max(scores, default=None),
        shaping=statistics.fmean(shaping) if shaping else 0.0,
        valid_rate=valid_rate(episodes),
        tied_share=len(tied_rewards) / len(groups) if groups else None,
        tied_reward=statistics.fmean(tied_rewards) if tied_rewards else None,
        cut_off_share=(faults["cut_off"] + unplayed_turns) / max(len(turns) + unplayed_turns, 1),
        closed_share=sum(turn.closed_by_budget for turn in uncut_turns) / turn_count,
        complaint_share=complaint_count / turn_count,
        finished_share=sum(episode.end_reason == "done" for episode in episodes) / len(episodes),
        unparsed_share=sum(turn.error is not None for turn in uncut_turns) / turn_count,
        lost_share=sum(episode.replays > 0 or episode.score is None for episode in episodes) / len(episodes),
        unscored=len(episodes) - len(scored_episodes),
        faults=faults,
        parts=_mean_by_name(reward_parts, turn_count),
        shaping_parts=_mean_by_name((episode.shaping for episode in scored_episodes), len(scored_episodes)),
        actions={kind: round(count / turn_count, 4) for kind, count in kinds.most_common(MAX_ACTION_KINDS)},
    )


def _rewards_by_group(episodes: list[Episode]) -> dict[int, list[float]]:
    groups = defaultdict(list)
    for episode in episodes:
        groups[episode.group].append(episode.training_reward or 0.0)
    return groups


def _mean_by_name(tables: Iterable[Mapping[str, float]], count: int) -> dict[str, float]:
    """For each name, the sum of its values in all the tables, divided by `count`."""
    means: dict[str, float] = defaultdict(float)
    for table in tables:
        for name, value in table.items():
            means[name] += value / count
    return means
