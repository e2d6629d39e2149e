"""Which tasks training draws, and which are held out."""

import random
from dataclasses import dataclass, field
from typing import Any

from envs.records import Task, canonical
from envs.seeds import FIRST_HELD_OUT_SEED, derive
from envs.spec import EnvSpec, TaskRow

Arguments = dict[str, Any]
FEWEST_TO_SPLIT = 10
FAMILY_KEYS = ("family", "scenario", "category", "difficulty", "level")


@dataclass(frozen=True)
class Catalogue:
    """The tasks that an environment offers, each as reset arguments."""

    offered: list[Arguments] = field(default_factory=list)
    train: list[Arguments] = field(default_factory=list)
    test: list[Arguments] = field(default_factory=list)
    argument: str = "task_id"


class Tasks:
    def __init__(self, catalogue: Catalogue, spec: EnvSpec, takes_seed: bool = True) -> None:
        self.takes_seed = takes_seed
        self.argument = spec.task_argument or catalogue.argument
        train = [self.arguments(row) for row in spec.tasks] or catalogue.train or [{}]
        test = [self.arguments(row) for row in spec.eval_tasks] or ([] if spec.tasks else catalogue.test)
        if not test and len(train) >= FEWEST_TO_SPLIT:
            ranked = sorted(train, key=lambda row: derive(canonical(row)))
            test, train = ranked[: len(ranked) // 4], ranked[len(ranked) // 4 :]
        elif spec.eval_tasks and not spec.tasks:
            train = [row for row in train if row not in test] or train
        self.train_rows, self.test_rows = train, test or train
        self.offered = list({canonical(row): row for row in [*train, *catalogue.offered, *test]}.values())

    def arguments(self, row: TaskRow) -> Arguments:
        return row if isinstance(row, dict) else {self.argument: row}

    def task(self, arguments: Arguments, seed: int | None) -> Task:
        named = [str(arguments[key]) for key in FAMILY_KEYS if key in arguments]
        if not named and len(self.offered) < FEWEST_TO_SPLIT:
            named = [str(value) for key, value in arguments.items() if key != "seed"]
        return Task(arguments, seed if self.takes_seed else None, named[0] if named else "all")

    def training(self, seed: int | str, index: int) -> Task:
        """The run's `index`-th task. Every listed task comes once before any comes again."""
        epoch, place = divmod(index, len(self.train_rows))
        order = list(range(len(self.train_rows)))
        random.Random(derive("order", seed, epoch)).shuffle(order)
        return self.task(self.train_rows[order[place]], derive("task", seed, index) % FIRST_HELD_OUT_SEED)

    def held_out(self, count: int) -> list[Task]:
        """The same for every run, whatever its seed, so that any two runs can be paired."""
        rows = self.test_rows
        return [self.task(rows[index % len(rows)], FIRST_HELD_OUT_SEED + index) for index in range(count)]
