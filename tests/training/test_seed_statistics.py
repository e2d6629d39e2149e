"""Intervals over seeds and tasks, and the fresh tasks on which a winner is confirmed."""

import pytest

from benchmarks.study_errors import WORLDS, error_rates, power
from envs.core.spec import EnvSpec
from envs.core.tasks import Catalogue, Tasks
from training.evaluation import seed_statistics
from training.reports import study_curves
from training.store.records import Step
from training.store.report import Delta


def test_the_margins_of_seeds_and_tasks_add_in_squares():
    gain = seed_statistics.gain(Delta(mean=0.35, low=0.25, high=0.45, p=0.001), [0.30, 0.35, 0.40])
    assert (gain.low, gain.high) == pytest.approx((0.1905, 0.5095), abs=1e-4)


def test_a_difference_that_holds_between_two_arms_may_not_among_many():
    tasks = Delta(mean=0.15, low=0.05, high=0.25, p=0.01)
    arms = [[0.48, 0.50, 0.52], [0.63, 0.65, 0.67]]
    assert seed_statistics.difference(tasks, 48, *arms, arms).verdict == "improved"
    assert seed_statistics.difference(tasks, 48, *arms, arms * 4).verdict == "no_detectable_change"


@pytest.mark.parametrize("world", ["Runs alike, tasks differ", "Runs differ widely"])
def test_equal_arms_are_seldom_told_apart_and_the_interval_covers_the_true_gain(world):
    rates = error_rates(WORLDS[world], seeds=3, trials=150)
    assert rates.false_alarms <= 0.05
    assert min(rates.coverage, rates.coverage_of_confirmation) >= 0.92  # 95%, less the error of 150 trials
    if world == "Runs differ widely":
        assert rates.coverage_of_tasks_alone < 0.85


def test_a_large_difference_is_found():
    assert power(WORLDS["Runs and tasks differ"], seeds=5, trials=40, lead=2.0) >= 0.85


@pytest.mark.parametrize("rows", [0, 5, 30, 100])
def test_skipping_gives_other_tasks_and_uses_unseen_rows_first(rows):
    tasks = Tasks(Catalogue(), EnvSpec(eval_tasks=list(range(rows))))
    first = tasks.held_out(20)
    fresh = tasks.held_out(20, skip=20)
    assert len({task.name for task in [*first, *fresh]}) == 40
    assert len({task.reset.get("task_id") for task in [*first, *fresh]}) == max(1, min(rows, 40))


def test_a_run_that_ended_early_has_no_part_in_the_later_curve():
    short = [Step(step=step, reward=1.0) for step in range(1, 401)]
    long = [Step(step=step, reward=0.0) for step in range(1, 901)]
    curve = study_curves.reward([short, long])
    assert (curve.low[0], curve.mean[0], curve.high[0]) == (0, 0.5, 1)
    assert {high for step, high in zip(curve.steps, curve.high, strict=True) if step > 402} == {0}
