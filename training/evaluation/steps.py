"""One training step in numbers."""

import statistics
from collections import Counter, defaultdict

from envs.core.feedback import complaints
from envs.core.records import Episode, mean_score, valid_rate
from envs.schema.space import ActionSpace
from training.learning.advantages import is_tied
from training.store.records import Step

MAX_ACTION_KINDS = 12


def summarise(step: int, episodes: list[Episode], actions: ActionSpace) -> Step:
    """The figures of a step, from its episodes with their shaping."""
    paid = [(episode, reward) for episode in episodes if (reward := episode.training_reward) is not None]
    scores = [episode.score or 0.0 for episode, _ in paid]
    groups = defaultdict(list)
    for episode, reward in paid:
        groups[episode.group].append(reward)
    tied = [group[0] for group in groups.values() if is_tied(group)]
    turns = [turn for episode in episodes for turn in episode.turns]
    count = max(len(turns), 1)
    parts: dict[str, float] = defaultdict(float)
    for turn in turns:
        for name, value in turn.parts.items():
            parts[name] += value / count
    shaping: dict[str, float] = defaultdict(float)
    for episode, _ in paid:
        for name, value in episode.extra.items():
            parts[name] += value / count
        for name, value in episode.shaping.items():
            shaping[name] += value / len(paid)
    full = sum(episode.end_reason == "context_full" for episode in episodes)  # each is a turn that was not played
    faults = Counter(str(turn.fault) for turn in turns if turn.fault)
    kinds = Counter(actions.kind(turn.action) for turn in turns)
    return Step(
        step=step,
        reward=mean_score(episodes),
        reward_std=statistics.pstdev(scores) if scores else None,
        best_reward=max(scores, default=None),
        shaping=statistics.fmean(reward - (episode.score or 0) for episode, reward in paid) if paid else 0.0,
        valid_rate=valid_rate(episodes),
        tied_share=len(tied) / len(groups) if groups else None,
        tied_reward=statistics.fmean(tied) if tied else None,
        cut_off_share=(faults["cut_off"] + full) / max(len(turns) + full, 1),
        closed_share=sum(turn.closed_by_budget and turn.fault != "cut_off" for turn in turns) / count,
        complaint_share=sum(line is not None for episode in episodes for line in complaints(episode)) / count,
        finished_share=sum(episode.end_reason == "done" for episode in episodes) / len(episodes),
        unparsed_share=sum(turn.error is not None and turn.fault != "cut_off" for turn in turns) / count,
        lost_share=sum(episode.replays > 0 or episode.score is None for episode in episodes) / len(episodes),
        unscored=len(episodes) - len(paid),
        faults=faults,
        parts=parts,
        shaping_parts=shaping,
        actions={kind: round(number / count, 4) for kind, number in kinds.most_common(MAX_ACTION_KINDS)},
    )
