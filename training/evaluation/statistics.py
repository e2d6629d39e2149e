"""The difference between two evaluations, with a 95% interval and a p-value.

The test is a permutation test, so two runs of one policy are called different 5% of the time at most,
at any size and for any shape of score. The interval holds every difference that the test would not
reject. Such an interval knows only the outcomes that were seen, so it is widened to a t interval with
one large imagined win and one large imagined loss (Bonett and Price's adjustment), though never across
zero: the interval excludes zero exactly when p is at most 0.05.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from training.store.report import Delta

ALPHA = 0.05
PERMUTATIONS = 3999
CELLS_AT_ONCE = 2_000_000
TIE = 1e-9

Clusters = Sequence[Sequence[float]]


def paired(differences: Clusters, scale: float = 1.0) -> Delta:
    """Each cluster holds the differences of one task's repeats. `scale` stands in if none differs."""
    sums, sizes = np.array([sum(each) for each in differences]), np.array([len(each) for each in differences])
    count = len(sums)
    if 2**count <= PERMUTATIONS + 1:
        blocks = [(np.arange(1, 2**count)[:, None] >> np.arange(count)) & 1 == 1]
    else:
        rng = np.random.default_rng(0)
        blocks = [rng.random((rows, count)) < 0.5 for rows in _block_rows(count)]
    # Flipping the signs of a subset changes the verdict on a shift just at that subset's mean.
    with np.errstate(invalid="ignore"):
        crossings = np.concatenate([(block @ sums) / (block @ sizes) for block in blocks])
    largest = float(np.abs(sums / sizes).max()) or scale
    values = np.append(_per_cluster(differences), [largest, -largest])
    reach = stdtrit(len(values) - 1, 1 - ALPHA / 2) * values.std(ddof=1) / math.sqrt(len(values))
    mean = float(sums.sum() / sizes.sum())
    return _delta(mean, crossings, values.mean() - reach, values.mean() + reach, max(largest, scale))


def unpaired(before: Clusters, after: Clusters, scale: float = 1.0) -> Delta:
    """Each cluster holds the scores of one task's repeats."""
    first, second = _per_cluster(before), _per_cluster(after)
    pooled, rng = np.concatenate([first, second]), np.random.default_rng(0)
    was_after = np.arange(len(pooled)) >= len(first)
    parts = []
    for rows in _block_rows(len(pooled)):
        is_after = rng.permuted(np.tile(was_after, (rows, 1)), axis=1)
        left, joined = was_after & ~is_after, is_after & ~was_after
        with np.errstate(invalid="ignore"):
            parts.append((left @ pooled - joined @ pooled) / left.sum(axis=1))
    ends = [pooled.min(), pooled.max()] if np.ptp(pooled) else [pooled[0] - scale / 2, pooled[0] + scale / 2]
    wide_first, wide_second = np.append(first, ends), np.append(second, ends)
    error = math.sqrt(sum(side.var(ddof=1) / len(side) for side in (wide_first, wide_second)))
    reach = stdtrit(min(len(wide_first), len(wide_second)) - 1, 1 - ALPHA / 2) * error
    centre = wide_second.mean() - wide_first.mean()
    mean = float(second.mean() - first.mean())
    return _delta(mean, np.concatenate(parts), centre - reach, centre + reach, max(ends[1] - ends[0], scale))


def _block_rows(columns: int) -> list[int]:
    rows = max(1, CELLS_AT_ONCE // columns)
    return [min(rows, PERMUTATIONS - start) for start in range(0, PERMUTATIONS, rows)]


def _per_cluster(clusters: Clusters) -> np.ndarray:
    """One value a cluster, weighted so that their plain mean is the mean of all episodes."""
    sums, sizes = np.array([sum(each) for each in clusters]), np.array([len(each) for each in clusters])
    mean = sums.sum() / sizes.sum()
    return mean + (sums - sizes * mean) / sizes.mean()


def _delta(mean: float, crossings: np.ndarray, wide_low: float, wide_high: float, limit: float) -> Delta:
    """A crossing is NaN for a permutation that changes nothing, which counts against both directions."""
    lows, highs = (np.sort(np.nan_to_num(crossings, nan=-np.inf)), np.sort(np.nan_to_num(crossings, nan=np.inf)))
    total = len(crossings) + 1
    p = min(1.0, 2 * (1 + min(int((lows <= TIE).sum()), int((highs >= -TIE).sum()))) / total)
    rank = int(total * ALPHA / 2 + TIE)
    low, high = (lows[rank - 1], highs[-rank]) if rank else (-np.inf, np.inf)
    low, high = max(low, -limit), min(high, limit)
    wide_low, wide_high = max(min(low, wide_low), -limit), min(max(high, wide_high), limit)
    if p > ALPHA:
        low, high = min(wide_low, 0), max(wide_high, 0)
    elif low > 0:
        low, high = (wide_low if wide_low > 0 else low), wide_high
    else:
        low, high = wide_low, (wide_high if wide_high < 0 else high)
    return Delta(mean=mean, low=float(min(low, mean)), high=float(max(high, mean)), p=p)
