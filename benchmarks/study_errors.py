"""How often a study's verdict is wrong, in seeded simulations where the truth is known.

Usage: python -m benchmarks.study_errors [--trials N]

A simulated policy solves a task with the probability sigmoid(ease + skill). Each task has an ease, and a benefit from
training of its own. Each run has its own luck, and all runs of a study play the same tasks.
"""

import argparse
import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

from training.evaluation import seed_statistics, statistics
from training.store.report import Delta

TASKS = 48
ARMS = 4
POPULATION = 2_000_000  # runs on tasks, from which the true gain is worked out


@dataclass(frozen=True)
class World:
    """The standard deviations and the skill are in logits."""

    seed_luck: float
    task_benefit: float
    skill: float = 1.0
    take_off: float = 1.0  # the share of runs that learn anything


WORLDS = {
    "Runs alike, tasks differ": World(seed_luck=0.0, task_benefit=2.0),
    "Runs and tasks differ": World(seed_luck=0.5, task_benefit=1.0),
    "Runs differ widely": World(seed_luck=1.5, task_benefit=0.5),
    "One run in four learns nothing": World(seed_luck=0.2, task_benefit=0.5, skill=4.0, take_off=0.75),
}


@dataclass(frozen=True)
class Rates:
    coverage: float  # of an arm's interval
    coverage_of_tasks_alone: float  # of an interval that ignores the luck of training
    coverage_of_confirmation: float
    false_alarms: float  # studies of equal arms in which any two were told apart


class _Tasks:
    """A sample of held-out tasks. As in greedy play, a policy's outcome on one is fixed, and not drawn anew."""

    def __init__(self, world: World, rng: np.random.Generator, count: int = TASKS) -> None:
        self.rng = rng
        self.ease = rng.normal(-1.0, 1.5, count)
        self.benefit = rng.normal(0.0, world.task_benefit, count)
        self.before = (rng.random(count) < expit(self.ease)).astype(float)

    def after(self, skills: np.ndarray) -> np.ndarray:
        """The score of each run on each task. A skill of NaN is a run that learnt nothing."""
        chance = expit(self.ease + self.benefit + skills)
        return np.where(np.isnan(skills), self.before, self.rng.random(chance.shape) < chance)


def _skills(world: World, rng: np.random.Generator, shape: tuple[int, ...], lead: float = 0.0) -> np.ndarray:
    skills = rng.normal(world.skill + lead, world.seed_luck, shape)
    return np.where(rng.random(shape) < world.take_off, skills, np.nan)


@cache
def true_gain(world: World, lead: float = 0.0) -> float:
    rng = np.random.default_rng(0)
    tasks = _Tasks(world, rng, POPULATION)
    return float((tasks.after(_skills(world, rng, (POPULATION,), lead)) - tasks.before).mean())


def _over_tasks(differences: np.ndarray) -> Delta:
    """The test that a study runs on seeds × tasks: the plays of one task are a cluster."""
    return statistics.paired(differences.T.tolist())


def _is_told_apart(scores: np.ndarray, first: int, second: int) -> bool:
    means = scores.mean(axis=2).tolist()
    differences = scores[second] - scores[first]

    def is_detected(tasks: Delta) -> bool:
        estimate = seed_statistics.difference(tasks, TASKS, means[first], means[second], means)
        return estimate.verdict != "no_detectable_change"

    # The test over tasks is the slow part, and can only widen the interval. Most pairs tie without it.
    mean = float(differences.mean())
    return is_detected(Delta(mean=mean, low=mean, high=mean, p=0)) and is_detected(_over_tasks(differences))


def error_rates(world: World, seeds: int, trials: int) -> Rates:
    """Simulates studies of `ARMS` arms that are truly equal."""
    rng = np.random.default_rng(seeds)
    truth = true_gain(world)
    outcomes = []
    for _ in range(trials):
        tasks = _Tasks(world, rng)
        skills = _skills(world, rng, (ARMS, seeds, 1))
        scores = tasks.after(skills)
        gains = scores[0] - tasks.before
        over_tasks = _over_tasks(gains)
        gain = seed_statistics.gain(over_tasks, gains.mean(axis=1).tolist())

        fresh = _Tasks(world, rng)
        best = scores.mean(axis=(1, 2)).argmax()
        fresh_gains = fresh.after(skills[best]) - fresh.before
        confirmed = seed_statistics.gain(_over_tasks(fresh_gains), fresh_gains.mean(axis=1).tolist(), ARMS)

        is_alarm = any(_is_told_apart(scores, *pair) for pair in itertools.combinations(range(ARMS), 2))
        outcomes.append([*(each.low <= truth <= each.high for each in (gain, over_tasks, confirmed)), is_alarm])
    return Rates(*np.mean(outcomes, axis=0).tolist())


def power(world: World, seeds: int, trials: int, lead: float) -> float:
    """How often two arms are told apart, if one has `lead` more skill."""
    rng = np.random.default_rng(seeds)
    found = 0
    for _ in range(trials):
        skills = np.stack([_skills(world, rng, (seeds, 1)), _skills(world, rng, (seeds, 1), lead)])
        found += _is_told_apart(_Tasks(world, rng).after(skills), 0, 1)
    return found / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| Runs | Seeds | False alarms | Coverage | On fresh tasks | Ignoring seeds |")
    for (name, world), seeds in itertools.product(WORLDS.items(), (3, 5, 10)):
        rates = error_rates(world, seeds, trials)
        shares = [rates.false_alarms, rates.coverage, rates.coverage_of_confirmation, rates.coverage_of_tasks_alone]
        print(f"| {name} | {seeds} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    world = WORLDS["Runs and tasks differ"]
    for lead in (1.0, 2.0):
        found = ", ".join(f"{power(world, seeds, trials, lead):.0%} with {seeds}" for seeds in (2, 3, 5, 10))
        print(f"A true difference of {true_gain(world, lead) - true_gain(world):.2f} is found in {found} seeds.")


if __name__ == "__main__":
    main()
