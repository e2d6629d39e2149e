"""The change in mean score between two evaluations, with a p-value and a 95% confidence interval.

**The test** is a permutation test. Let d_i be task i's score after, minus its score before. If training changed
nothing, each d_i could as well have had the other sign. So we flip the signs of N subsets of the tasks, and count how
often that gives a total as high as the real one. This assumes nothing about the shape of the scores: two runs of one
policy are called different at most 5% of the time, at any sample size.

**The interval** holds every true change c that the same test, run on d_i - c, would not reject. Flipping a subset S
adds -2 * sum(d_i - c for i in S) to the total. The flipped total is therefore at least the real one exactly when
mean(d_i for i in S) <= c. We call that mean the permutation's threshold, and get

    p(c) = 2 * (1 + min(number of thresholds <= c, number of thresholds >= c)) / (1 + N)

The p-value is p(0), and the interval runs from the 2.5% quantile of the thresholds to the 97.5% quantile.
`scipy.stats.permutation_test` gives the same p-value, but no interval: each end would take a search over many calls.

**Widening.** That interval knows only the outcomes that were seen. If all 24 tasks tie it is [0, 0], though a rare win
may just not have come up. So it is widened to cover a t interval, mean ± t * s / sqrt(n), of the data plus two
pseudo-observations: one large win and one large loss (Bonett and Price's adjustment). It is never widened across zero,
so it excludes zero exactly when p is at most 0.05.

**Example.** Six tasks gain 0.1, 0.2, ..., 0.6. There are N = 63 subsets, whose means run from 0.1 to 0.6. None is at or
below 0, so p = 2 * (1 + 0) / 64 = 0.031, and the interval is [0.1, 0.6]. With the pseudo-observations +0.6 and -0.6 the
t interval is [-0.07, 0.59]. Its low end is across zero, so [0.1, 0.6] stands. Five tasks could give no p below 2 / 32.

Without pairs, the permutations swap tasks between the two sides, and the rest is the same. In both tests the repeated
episodes of one task form a cluster, which is flipped or swapped as a whole.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # It loads a subpackage on first use, which keeps `import training` quick.

from training.store.report import Delta

ALPHA = 0.05
PERMUTATIONS = 3999  # With the observed order that makes 4000, of which 2.5% is a whole number.
MAX_BATCH_CELLS = 2_000_000  # permutations × clusters that are in memory at once
EPSILON = 1e-9
FLOAT32_EPSILON = 1e-4  # more than rounding adds to a sum in 32 bits

Clusters = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Interval:
    low: float
    high: float


def paired(differences: Clusters, scale: float = 1.0) -> Delta:
    """The paired test. Each cluster holds the differences, after minus before, of one task's episodes.

    `scale` is the range of the scores. It is the size of the pseudo-observations if every difference is 0.
    """
    sums = _sums(differences)
    sizes = _sizes(differences)
    with np.errstate(invalid="ignore"):  # The empty subset has the threshold NaN.
        thresholds = np.concatenate([(subsets @ sums) / (subsets @ sizes) for subsets in _subsets(len(sums))])

    largest = float(np.abs(sums / sizes).max()) or scale
    padded = np.append(_cluster_values(differences), [largest, -largest])
    standard_error = padded.std(ddof=1) / math.sqrt(len(padded))
    t_interval = _t_interval(padded.mean(), standard_error, degrees_of_freedom=len(padded) - 1)

    mean = float(sums.sum() / sizes.sum())
    return _delta(mean, thresholds, t_interval, max_change=max(largest, scale))


def unpaired(before: Clusters, after: Clusters, scale: float = 1.0) -> Delta:
    """The unpaired test. Each cluster holds the scores of one task's episodes.

    `scale` is the range of the scores. The pseudo-observations lie that far apart if all scores are equal.
    """
    first = _cluster_values(before)
    second = _cluster_values(after)
    pooled = np.concatenate([first, second])
    thresholds = np.concatenate(list(_swap_thresholds(pooled, count_before=len(first))))

    lowest, highest = pooled.min(), pooled.max()
    if lowest == highest:
        lowest -= scale / 2
        highest += scale / 2
    padded_first = np.append(first, [lowest, highest])
    padded_second = np.append(second, [lowest, highest])
    t_interval = _t_interval(
        padded_second.mean() - padded_first.mean(),
        standard_error=math.sqrt(sum(side.var(ddof=1) / len(side) for side in (padded_first, padded_second))),
        degrees_of_freedom=min(len(padded_first), len(padded_second)) - 1,
    )

    mean = float(second.mean() - first.mean())
    return _delta(mean, thresholds, t_interval, max_change=max(highest - lowest, scale))


def mean_interval(clusters: Clusters, possible: Interval) -> Interval:
    """The 95% interval of one mean. Each cluster holds the values of one task, and all lie within `possible`.

    It is a t interval with a pseudo-observation at each end of that range, so that equal values leave some doubt.
    """
    values = _cluster_values(clusters)
    padded = np.append(values, [possible.low, possible.high])
    standard_error = padded.std(ddof=1) / math.sqrt(len(padded))
    interval = _t_interval(padded.mean(), standard_error, degrees_of_freedom=len(padded) - 1)
    mean = _sums(clusters).sum() / _sizes(clusters).sum()
    low = min(max(interval.low, possible.low), mean)
    high = max(min(interval.high, possible.high), mean)
    return Interval(float(low), float(high))


def adjusted_p_values(scores: np.ndarray, clusters: Sequence[Hashable], tolerance: float = 0.0) -> list[float]:
    """For each policy but the first, the p-value of its gap to the first, allowing for all pairs that could be tested.

    `scores` has a row for each policy and a column for each task, with NaN for no score. Columns with equal `clusters`
    are repeats of one task. The first policy may have been picked as the best, so every pair of policies counts.

    A pair's statistic is |sum(d)| / sqrt(sum(d²)), over its differences d by cluster. Each permutation flips the same
    clusters in all pairs, and keeps the largest statistic: a max-T test. For two policies, it is the test of `paired`.
    """
    numbers = {cluster: number for number, cluster in enumerate(dict.fromkeys(clusters))}
    columns = np.array([numbers[cluster] for cluster in clusters])

    def unit_differences(policy: np.ndarray, others: np.ndarray) -> np.ndarray:
        differences = np.nan_to_num(policy - others)
        differences[np.abs(differences) <= tolerance] = 0
        sums = np.zeros((len(numbers), len(others)))
        np.add.at(sums, columns, differences.T)
        norms = np.linalg.norm(sums, axis=0)
        return (sums / np.where(norms > 0, norms, 1)).astype(np.float32)

    batches = []
    for subsets in _subsets(len(numbers)):
        signs = np.where(subsets, np.float32(-1), np.float32(1))
        largest = np.zeros(len(signs), dtype=np.float32)
        for index in range(len(scores) - 1):
            flipped = unit_differences(scores[index], scores[index + 1 :]).T @ signs.T
            largest = np.maximum(largest, np.abs(flipped, out=flipped).max(axis=0))
        batches.append(largest)
    maxima = np.concatenate(batches)
    observed = np.abs(unit_differences(scores[0], scores[1:]).sum(axis=0))
    return [float(1 + (maxima >= value - FLOAT32_EPSILON).sum()) / (1 + len(maxima)) for value in observed]


def _sums(clusters: Clusters) -> np.ndarray:
    return np.array([sum(cluster) for cluster in clusters])


def _sizes(clusters: Clusters) -> np.ndarray:
    return np.array([len(cluster) for cluster in clusters])


def _cluster_values(clusters: Clusters) -> np.ndarray:
    """One value for each cluster, weighted by its size, so that their plain mean is the mean of all episodes."""
    sums = _sums(clusters)
    sizes = _sizes(clusters)
    mean = sums.sum() / sizes.sum()
    return mean + (sums - sizes * mean) / sizes.mean()


def _batch_sizes(clusters: int) -> list[int]:
    """`PERMUTATIONS`, split into batches that fit in memory."""
    size = max(1, MAX_BATCH_CELLS // clusters)
    return [min(size, PERMUTATIONS - start) for start in range(0, PERMUTATIONS, size)]


def _subsets(clusters: int) -> Iterator[np.ndarray]:
    """Batches of subsets to flip, each subset a row of booleans: all of them if they are few, else a seeded sample."""
    if 2**clusters - 1 <= PERMUTATIONS:
        numbers = np.arange(1, 2**clusters)
        bits = (numbers[:, None] >> np.arange(clusters)) & 1
        yield bits.astype(bool)
        return
    rng = np.random.default_rng(0)
    for size in _batch_sizes(clusters):
        yield rng.random((size, clusters)) < 0.5


def _swap_thresholds(pooled: np.ndarray, count_before: int) -> Iterator[np.ndarray]:
    """Batches of thresholds: the mean of the values that a permutation takes out of `after`, minus those put in."""
    rng = np.random.default_rng(0)
    was_after = np.arange(len(pooled)) >= count_before
    for size in _batch_sizes(len(pooled)):
        is_after = rng.permuted(np.tile(was_after, (size, 1)), axis=1)
        taken_out = was_after & ~is_after
        put_in = is_after & ~was_after
        with np.errstate(invalid="ignore"):  # A permutation that swaps nothing has the threshold NaN.
            thresholds = (taken_out @ pooled - put_in @ pooled) / taken_out.sum(axis=1)
        yield thresholds


def _t_interval(centre: float, standard_error: float, degrees_of_freedom: int) -> Interval:
    # This is `scipy.stats.t.ppf`, without the second that it takes to import `scipy.stats`.
    quantile = scipy.special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2)
    return Interval(centre - quantile * standard_error, centre + quantile * standard_error)


def _p_value(thresholds: np.ndarray) -> float:
    """p(0). A permutation that changes nothing (NaN) ties with the observed order, and so counts in both tails."""
    unchanged = np.isnan(thresholds)
    at_or_below = int((unchanged | (thresholds <= EPSILON)).sum())
    at_or_above = int((unchanged | (thresholds >= -EPSILON)).sum())
    return min(1.0, 2 * (1 + min(at_or_below, at_or_above)) / (1 + len(thresholds)))


def _permutation_interval(thresholds: np.ndarray) -> Interval:
    """The changes c with p(c) > `ALPHA`. It is unbounded if there are too few permutations to reject any."""
    rank = int((1 + len(thresholds)) * ALPHA / 2 + EPSILON)
    if rank == 0:
        return Interval(-np.inf, np.inf)
    low = np.sort(np.nan_to_num(thresholds, nan=-np.inf))[rank - 1]
    high = np.sort(np.nan_to_num(thresholds, nan=np.inf))[-rank]
    return Interval(low, high)


def _delta(mean: float, thresholds: np.ndarray, t_interval: Interval, max_change: float) -> Delta:
    """Widens the permutation interval to cover the t interval, within ±`max_change` and in agreement with p."""
    p = _p_value(thresholds)
    narrow = _permutation_interval(thresholds)
    low = max(min(narrow.low, t_interval.low), -max_change)
    high = min(max(narrow.high, t_interval.high), max_change)
    if p > ALPHA:
        low = min(low, 0)
        high = max(high, 0)
    elif narrow.low > 0:
        if low <= 0:
            low = narrow.low
    elif high >= 0:
        high = min(narrow.high, max_change)
    return Delta(mean=mean, low=float(min(low, mean)), high=float(max(high, mean)), p=p)
