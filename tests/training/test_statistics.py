"""By seeded simulation: the interval covers the truth, and a policy is not called different from itself."""

import numpy as np
import pytest

from training.evaluation import statistics
from training.evaluation.statistics import paired, unpaired

TRIALS = 1000
# Each draws scores for tasks of the given ease, and has a known mean when ease is uniform on 0 to 1.
SHAPES = {
    "binary": (lambda rng, ease, skill: (rng.random(len(ease)) < ease * skill) * 1.0, 0.5),
    "rare wins": (lambda rng, ease, skill: (rng.random(len(ease)) < 0.1 * ease * skill) * 1.0, 0.05),
    "skewed": (lambda rng, ease, skill: ease * skill * rng.lognormal(0, 1.2, len(ease)), 0.5 * np.exp(0.72)),
}


@pytest.fixture(autouse=True)
def fewer_permutations(monkeypatch):
    monkeypatch.setattr(statistics, "PERMUTATIONS", 399)


def simulate(shape, tasks, before, after, test="paired", repeats=1):
    rng, (draw, scale) = np.random.default_rng(0), SHAPES[shape]
    deltas = []
    for _ in range(TRIALS):
        ease = rng.random(tasks)
        first, second = draw(rng, ease, before), draw(rng, ease if test == "paired" else rng.random(tasks), after)
        first, second = (np.repeat(side[:, None], repeats, axis=1) for side in (first, second))
        deltas.append(
            paired((second - first).tolist()) if test == "paired" else unpaired(first.tolist(), second.tolist())
        )
    assert all((delta.p <= 0.05) == (delta.low > 0 or delta.high < 0) for delta in deltas)
    assert all(delta.low <= delta.mean <= delta.high for delta in deltas)
    truth = (after - before) * scale
    return np.mean([d.low <= truth <= d.high for d in deltas]), np.mean([d.p <= 0.05 for d in deltas])


@pytest.mark.parametrize("test", ["paired", "unpaired"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_interval_covers_the_truth_at_200_tasks(shape, test):
    assert 0.93 <= simulate(shape, 200, 0.3, 1.0, test)[0] <= 0.995


def test_the_interval_covers_the_truth_on_24_tasks_with_rare_wins():
    assert simulate("rare wins", 24, 0.0, 1.0)[0] >= 0.93


@pytest.mark.parametrize("test", ["paired", "unpaired"])
@pytest.mark.parametrize("tasks", [8, 24, 200])
def test_one_policy_is_called_different_about_one_time_in_twenty(tasks, test):
    assert 0.03 <= simulate("skewed", tasks, 1.0, 1.0, test)[1] <= 0.07
    assert simulate("binary", tasks, 1.0, 1.0, test)[1] <= 0.06


def test_repeats_of_a_task_add_no_evidence():
    assert simulate("skewed", 8, 1.0, 1.0, repeats=20)[1] <= 0.07
    assert paired([[1.0] * 50] * 5).p > 0.05 > paired([[1.0]] * 6).p


def test_no_difference_at_all_is_not_proof_of_none():
    delta = paired([[0.0]] * 24)
    assert (delta.mean, delta.p) == (0, 1) and delta.low < -0.05 < 0.05 < delta.high
