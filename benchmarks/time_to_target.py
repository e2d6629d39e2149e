"""How soon a finished yardstick run reached its target, beside the rate of stock `GRPOTrainer` with the same grammar.

Usage: python -m benchmarks.time_to_target NAME:RUN...  Each RUN is one that `benchmarks.learning` made for NAME.

Stock TRL would take hours, so only one small step of it is timed. Its minutes are those in which it would play as many
turns as envlab's model had played. That is a lower bound, unless it could learn from fewer turns without search.
"""

import math
import statistics
import sys

import training
from benchmarks.contender import measure
from benchmarks.learning import environment_settings
from benchmarks.speed import STOCK, stock_precision
from benchmarks.trial import print_table

TARGETS = {"goto": 0.85, "served_adpolicy": 0.6, "banking77": 0.8}
TASKS_IN_MEAN = 200  # The target is reached once the sampled reward of the latest so many training tasks averages it.
STOCK_GROUP_SIZE = 4
STOCK_STEP = {
    "train.credit": "episode",
    "train.steps": 1,
    "train.tasks_per_step": 1,
    "train.group_size": STOCK_GROUP_SIZE,
    "actions.max_tokens": 32,
}


def row(name: str, run_id: str) -> list[str]:
    run = training.get_run(run_id)
    assert run.spec is not None
    steps = run.steps
    rewards = [step.reward or 0.0 for step in steps]
    window = math.ceil(TASKS_IN_MEAN / run.spec.train.tasks_per_step)
    ends = range(window, len(steps) + 1)
    reached = next((end for end in ends if statistics.fmean(rewards[end - window : end]) >= TARGETS[name]), None)
    steps = steps[:reached]
    seconds = sum(step.seconds for step in steps)
    episodes = [episode for episode in training.episodes(run_id, "train") if episode.step <= len(steps)]
    turns = sum(len(episode.turns) for episode in episodes)
    tasks = len({(episode.step, episode.group) for episode in episodes})

    same_prompt = {"prompt.system": run.spec.prompt.system, "actions.drop": run.spec.actions.drop}
    with environment_settings(name) as settings:
        stock = measure(settings | same_prompt | STOCK_STEP | {"model.precision": stock_precision()}, STOCK)
    stock_turns_per_second = STOCK_GROUP_SIZE * stock.turns / stock.seconds
    return [
        f"`{name}`",
        f"{seconds / 60:.1f}" if reached else "not reached",
        f"{turns / seconds:.1f}",
        f"{stock_turns_per_second:.2f}",
        f"{turns / seconds / stock_turns_per_second:.0f}",
        f"{tasks / seconds * stock.seconds:.0f}",
        f"{turns / stock_turns_per_second / 60:.0f}",
    ]


if __name__ == "__main__":
    header = [
        "Task",
        "Minutes to target",
        "Turns a second",
        "Stock TRL's",
        "Ratio",
        "Ratio of tasks",
        "Stock's minutes",
    ]
    print_table(header, (row(*each.split(":")) for each in sys.argv[1:]))
