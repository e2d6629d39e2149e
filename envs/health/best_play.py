"""Judges whether a policy that does not do the task, such as a blind one, scores as well as any play that was seen."""

from collections import defaultdict
from collections.abc import Sequence

from envs.core.records import Episode, mean_score
from envs.health.context import CheckContext

SHOW_GOOD_PLAY = "If good play earns more, play an episode well in Play, and check again with it as the example."
MIN_EPISODES = 6
MARGIN = 0.1
MIN_NEAR_BEST_SHARE = 0.85
MIN_REWARD_SHARE = 0.8
MIN_SHARE_OF_GOOD_PLAY = 0.5


def scores_by_task(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    scores = defaultdict(list)
    for episode in episodes:
        scores[episode.task].append(episode.score or 0.0)
    return scores


def matches_best_play(context: CheckContext, episodes: list[Episode]) -> bool:
    """Whether one policy's episodes score about the best seen, on nearly every task.

    Scores are measured from `base`: the lowest score seen, or 0 if that is higher. With `best` the highest score seen
    on an episode's task, both of these must hold:

        best - score <= MARGIN * (best - base)                      in MIN_NEAR_BEST_SHARE of the episodes
        sum(score - base) >= MIN_REWARD_SHARE * sum(best - base)    so that ties at `base` do not count as the best
    """
    others = context.scored_episodes()
    own = [episode for episode in episodes if episode.score is not None]
    if len(own) < MIN_EPISODES or _example_does_better(context, own):
        return False
    if (mean_score(own) or 0) < MIN_SHARE_OF_GOOD_PLAY * context.scale.good:
        return False  # It may be the best that was seen, and is still only partial credit.
    by_task = scores_by_task([*others, *own])
    if not any(max(scores) - min(scores) > context.tolerance for scores in by_task.values()):
        return False  # All play ties, which the check of the training signal reports.

    # Avoiding penalties is not being paid, so heavy ones must not make every other score look like the best.
    base = max(0.0, min(map(min, by_task.values())))
    own_scores = [episode.score or 0.0 for episode in own]
    if context.seeded:
        best_scores = [max(by_task[episode.task]) for episode in own]
    else:
        # Without seeds, a task's name does not say which task was played.
        best_scores = [max(map(max, by_task.values()))] * len(own)

    pairs = zip(best_scores, own_scores, strict=True)
    near_best = sum(best - score <= MARGIN * max(best - base, 0) for best, score in pairs)
    earned = sum(score - base for score in own_scores)
    available = sum(best - base for best in best_scores)
    is_paid = earned > 0 and mean_score(own) != 0
    return is_paid and earned >= MIN_REWARD_SHARE * available and near_best >= MIN_NEAR_BEST_SHARE * len(own)


def on_which_tasks(context: CheckContext, episodes: list[Episode]) -> str:
    """The words that complete "about the best seen ..."."""
    count = context.identity.count(episodes)
    where = "on the one task that was met" if count == 1 else f"on nearly every one of {count} tasks"
    if not context.scale.is_known:
        return f"{where}. No good play was seen, so that may be full marks or only partial credit"
    return where


def _example_does_better(context: CheckContext, episodes: list[Episode]) -> bool:
    if context.example is None:
        return False
    highest = max(episode.score or 0 for episode in episodes)
    return (context.example.score or 0) > highest + MARGIN * abs(highest)
