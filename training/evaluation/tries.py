"""pass@k and each task's difficulty, from an evaluation that tried each task several times.

pass@k is the chance that at least one of k tries solves a task. With n tries of which c succeeded, the share of all
subsets of k tries that hold a success estimates it without bias:

    pass@k = 1 - C(n - c, k) / C(n, k)

For example, 1 success in 4 tries gives pass@2 = 1 - 3/6 = 0.5. The tries must be drawn independently. The figure for
an evaluation is the mean over its tasks, and its interval counts each distinct task once, however often it was tried.
"""

import math
from collections import defaultdict
from statistics import fmean

from envs.core.identity import TaskIdentity
from envs.core.records import Episode, canonical
from envs.core.scoring import is_success
from training.evaluation.pairing import by_group
from training.evaluation.records import Evaluation, scored
from training.evaluation.statistics import Interval, mean_interval
from training.store.report import Difficulty, PassAt, Tries

NO_THRESHOLD = "the scores do not show what a success earns. Set `eval.success`"
OTHER_TASKS = "the tries of a task did not start alike, so they were different tasks. Have `reset` honour its seed"
NO_CHANCE = "This policy played every try of a task alike, so more tries add nothing, and only pass@1 is given."
UNSEEDED = "The environment does not reproduce an episode from its seed, so tries differ by its luck as well."


def pass_at(k: int, tries: int, solved: int) -> float:
    return 1 - math.comb(tries - solved, k) / math.comb(tries, k)


def count_tries(episodes: list[Episode]) -> int:
    """How often an evaluation tried each task."""
    return max(map(len, by_group(episodes)), default=1)


def summarise_tries(
    before: Evaluation | None,
    after: Evaluation,
    baselines: list[Evaluation],
    identity: TaskIdentity,
    threshold: float | None,
    is_seeded: bool,
) -> Tries | None:
    """What the tries of `after` show, beside those of `before` and of random play. None if it had one try a task."""
    count = count_tries(after.episodes)
    if count == 1:
        return None
    if threshold is None:
        return Tries(count=count, withheld=NO_THRESHOLD)
    if any(len({identity.opening(each) for each in scored(group)}) > 1 for group in by_group(after.episodes)):
        return Tries(count=count, withheld=OTHER_TASKS)

    groups = {episode.group for episode in after.episodes}
    tasks = {episode.task for episode in after.episodes}
    random = [
        episode
        for baseline in baselines
        if baseline.policy == "random"
        for episode in baseline.episodes
        if episode.task in tasks
    ]
    is_random_on_same_tasks = len(by_group(random)) == len(groups)
    notes = []
    if _leaves_nothing_to_chance(after.episodes):
        notes.append(NO_CHANCE)
    if not is_seeded:
        notes.append(UNSEEDED)
    return Tries(
        count=count,
        notes=notes,
        before=_pass_rates(before.episodes, identity, threshold) if before else [],
        after=_pass_rates(after.episodes, identity, threshold),
        random=_pass_rates(random, identity, threshold) if is_random_on_same_tasks else [],
        tasks=_difficulties(after.episodes, identity, threshold),
    )


def _leaves_nothing_to_chance(episodes: list[Episode]) -> bool:
    """Whether a script played all tries alike. A model that does so has sampled: its greedy tries are refused."""
    if any(turn.prompt is not None for episode in episodes for turn in episode.turns):
        return False
    return all(len({canonical(each.actions) for each in scored(group)}) <= 1 for group in by_group(episodes))


def _pass_rates(episodes: list[Episode], identity: TaskIdentity, threshold: float) -> list[PassAt]:
    """pass@k for k = 1, 2, 4 and so on, and for all tries. A task with fewer than k scored tries has no pass@k."""
    count = 1 if _leaves_nothing_to_chance(episodes) else count_tries(episodes)
    groups = [group for group in map(scored, by_group(episodes)) if group]
    keys = [identity.key(group[0]) for group in groups]
    rates = []
    for k in sorted({count, *(2**power for power in range(count.bit_length()))}):
        clusters = defaultdict(list)
        for key, group in zip(keys, groups, strict=True):
            if len(group) >= k:
                clusters[key].append(pass_at(k, len(group), sum(is_success(each, threshold) for each in group)))
        if clusters:
            mean = fmean(value for cluster in clusters.values() for value in cluster)
            interval = mean_interval(list(clusters.values()), Interval(0.0, 1.0))
            rates.append(PassAt(k=k, mean=mean, low=interval.low, high=interval.high, n=len(clusters)))
    return rates


def _difficulties(episodes: list[Episode], identity: TaskIdentity, threshold: float) -> list[Difficulty]:
    """Each distinct task with all its scored tries, the hardest first."""
    by_task = defaultdict(list)
    for episode in scored(episodes):
        by_task[identity.key(episode)].append(episode)
    difficulties = []
    for tries in by_task.values():
        solved = sum(is_success(episode, threshold) for episode in tries)
        first = tries[0]
        difficulties.append(
            Difficulty(
                task=first.task,
                family=first.family,
                group=first.group,
                tries=len(tries),
                solved=solved,
                difficulty=1 - solved / len(tries),
            )
        )
    return sorted(difficulties, key=lambda task: -task.difficulty)
