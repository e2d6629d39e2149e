"""Intervals that cover both the luck of training and the sampling of tasks.

All runs of a study play the same held-out tasks, so seeds and tasks are crossed. More seeds do not average out the
luck in the choice of tasks, and more tasks do not average out the luck of training. Each gets a margin of its own:

- **Tasks.** The interval of `statistics`, on all seeds' episodes at once, with the plays of one task as one cluster.
- **Seeds.** Student's t interval of the runs' own means.

The two add in squares, as in Banerjee's interval, which holds however the variance is split between them:

    low = mean - sqrt((mean - tasks.low)² + seed_margin²)

What a single run does on a single task is in both margins, so the result errs on the wide side.

**Example.** Three seeds gain 0.30, 0.35 and 0.40, and the tasks' interval is 0.35 ± 0.10. The seeds' margin is
4.30 × 0.05 / √3 = 0.124, so the interval is 0.35 ± 0.16.
"""

import math
from collections.abc import Sequence
from statistics import variance

import scipy

from training.evaluation.statistics import ALPHA
from training.store.report import Delta, Verdict
from training.store.study import Estimate

RunMeans = Sequence[float]  # one for each seed


def gain(tasks: Delta, gains: RunMeans, picked_from: int = 1) -> Estimate:
    """An arm's gain, given the test over tasks and each run's gain. With one run, it covers only the tasks.

    Fresh tasks still meet the runs whose luck helped to pick the arm. So if it was `picked_from` several, the
    seeds' margin is the one that holds for all of them at once.
    """
    if len(gains) < 2:
        return _combined(tasks, task_factor=1.0, seed_margin=0.0)
    standard_error = math.sqrt(variance(gains) / len(gains))
    return _combined(tasks, 1.0, _t_quantile(len(gains) - 1, ALPHA / picked_from) * standard_error)


def difference(tasks: Delta, task_count: int, first: RunMeans, second: RunMeans, arms: Sequence[RunMeans]) -> Estimate:
    """How far `second` is above `first`, each with two or more runs. `arms` are all that are compared, these included.

    The intervals of all pairs of `arms` hold together (Bonferroni). The seeds' margin is Welch's, or the one from the
    spread within all arms if that is wider: a few seeds may agree by chance, where other arms show that runs differ.
    """
    alpha = ALPHA / math.comb(len(arms), 2)
    seed_margin = max(_welch_margin(first, second, alpha), _pooled_margin(first, second, arms, alpha))
    degrees_of_freedom = max(1, task_count - 1)
    task_factor = _t_quantile(degrees_of_freedom, alpha) / _t_quantile(degrees_of_freedom, ALPHA)
    return _combined(tasks, task_factor, seed_margin)


def _welch_margin(first: RunMeans, second: RunMeans, alpha: float) -> float:
    squared_errors = [variance(means) / len(means) for means in (first, second)]
    total = sum(squared_errors)
    if total == 0:
        return 0.0
    first_share = squared_errors[0] / total
    degrees_of_freedom = 1 / (first_share**2 / (len(first) - 1) + (1 - first_share) ** 2 / (len(second) - 1))
    return _t_quantile(degrees_of_freedom, alpha) * math.sqrt(total)


def _pooled_margin(first: RunMeans, second: RunMeans, arms: Sequence[RunMeans], alpha: float) -> float:
    degrees_of_freedom = sum(len(means) - 1 for means in arms)
    pooled = sum(variance(means) * (len(means) - 1) for means in arms) / degrees_of_freedom
    return _t_quantile(degrees_of_freedom, alpha) * math.sqrt(pooled * (1 / len(first) + 1 / len(second)))


def _t_quantile(degrees_of_freedom: float, alpha: float) -> float:
    return float(scipy.special.stdtrit(degrees_of_freedom, 1 - alpha / 2))


def _combined(tasks: Delta, task_factor: float, seed_margin: float) -> Estimate:
    """It is never narrower than the tasks' interval, not even by rounding."""
    low = min(tasks.low, tasks.mean - math.hypot(task_factor * (tasks.mean - tasks.low), seed_margin))
    high = max(tasks.high, tasks.mean + math.hypot(task_factor * (tasks.high - tasks.mean), seed_margin))
    verdict: Verdict = "no_detectable_change"
    if low > 0:
        verdict = "improved"
    elif high < 0:
        verdict = "worse"
    return Estimate(mean=tasks.mean, low=low, high=high, verdict=verdict)
