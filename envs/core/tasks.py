"""Which tasks training draws, and which are held out. A task is a row of reset arguments, and a seed."""

import copy
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, TypeVar

from envs.core.records import Task, canonical
from envs.core.seeds import FIRST_HELD_OUT_SEED, derive
from envs.core.spec import EnvSpec, TaskRow

Arguments = dict[str, Any]
Item = TypeVar("Item")
# Where the held-out tasks come from: the user, the environment, a quarter of the list, or unseen seeds alone.
HeldOut = Literal["given", "listed", "quarter", "seeds"]
MIN_TO_SPLIT = 10  # A shorter list is taken for kinds of task, such as levels, which are all trained on.
TEST_SPLITS = ("test", "testing", "eval", "evaluation", "validation", "valid", "val", "dev", "held_out", "holdout")
FAMILY_KEYS = ("family", "scenario", "category", "difficulty", "level")


@dataclass(frozen=True)
class Catalogue:
    """The tasks that an environment offers, each as reset arguments."""

    offered: list[Arguments] = field(default_factory=list)  # those that can be chosen in Play
    train: list[Arguments] = field(default_factory=list)
    test: list[Arguments] = field(default_factory=list)
    argument: str = "task_id"  # the reset argument that takes a task's id
    is_shuffled: bool = False  # whether any prefix of `test` is already a fair sample of it
    must_split: bool = False  # whether to hold out part of `train`, however short it is


class Tasks:
    """The training and held-out tasks of a run. The user's lists in `spec` win over the environment's `catalogue`.

    `spec` holds the rows themselves: any table has been read by now.
    """

    def __init__(self, catalogue: Catalogue, spec: EnvSpec, takes_seed: bool = True) -> None:
        self.takes_seed = takes_seed
        self.argument = spec.task_argument or catalogue.argument
        if spec.tasks:
            # The environment's own split says nothing about the user's list.
            train = [self.arguments(row) for row in spec.tasks]
            test = []
            min_to_split = MIN_TO_SPLIT
        else:
            train = catalogue.train or [{}]
            test = catalogue.test
            min_to_split = 2 if catalogue.must_split else MIN_TO_SPLIT

        self.held_out_from: HeldOut
        if spec.eval_tasks:
            self.held_out_from = "given"
            test = [self.arguments(row) for row in spec.eval_tasks]
            self._is_shuffled = _is_in_hash_order(test)
            if not spec.tasks:
                held_out = {canonical(row) for row in test}
                train = [row for row in train if canonical(row) not in held_out] or train
        elif test:
            self.held_out_from = "listed"
            self._is_shuffled = catalogue.is_shuffled
        elif len({canonical(row) for row in train}) >= min_to_split:
            self.held_out_from = "quarter"
            self._is_shuffled = True
            train, test = stable_split(train, lambda row: row)
        else:
            self.held_out_from = "seeds"
            # A few families are played in turn, so that each count is a prefix of the next.
            self._is_shuffled = len(train) < MIN_TO_SPLIT
        self.train_rows = train
        self.test_rows = test or train
        self.offered = list({canonical(row): row for row in [*train, *catalogue.offered, *test]}.values())

    def arguments(self, row: TaskRow) -> Arguments:
        """The reset arguments for a row, which may be just an id."""
        return row if isinstance(row, dict) else {self.argument: row}

    def task(self, arguments: Arguments, seed: int | None) -> Task:
        return Task(arguments, seed if self.takes_seed else None, self._family(arguments))

    def _family(self, arguments: Arguments) -> str:
        """The kind of task, by which results are broken down. Where there are few tasks, each is a family."""
        names = [str(arguments[key]) for key in FAMILY_KEYS if key in arguments]
        if not names and len(self.offered) < MIN_TO_SPLIT:
            names = [str(value) for key, value in arguments.items() if key not in ("seed", "row")]
        return names[0] if names else "all"

    def training(self, seed: int | str, index: int) -> Task:
        """The `index`-th training task of the run with this seed. Every row comes once before any comes again."""
        epoch, position = divmod(index, len(self.train_rows))
        order = _epoch_order(len(self.train_rows), seed, epoch)
        return self.task(self.train_rows[order[position]], training_seed(seed, index))

    def without(self, rows: list[Arguments]) -> "Tasks":
        """A copy that does not train on these rows. Its held-out tasks are the same."""
        left_out = set(map(canonical, rows))
        kept = copy.copy(self)
        kept.train_rows = [row for row in self.train_rows if canonical(row) not in left_out]
        return kept

    def held_out(self, count: int, skip: int = 0) -> list[Task]:
        """`count` held-out tasks: the same for every run, whatever its seed, so that any two runs can be paired.

        A list longer than `count` is sampled, since it may be sorted by difficulty. A row's seed follows
        from its position in the list, so the row is the same task in a sample of any size.

        With `skip`, they are the next ones after those of `held_out(skip)`.
        """
        rows = self.test_rows
        skipped = set(self._held_out_positions(skip))
        positions = [position for position in self._held_out_positions(skip + count) if position not in skipped]
        return [self.task(rows[position % len(rows)], FIRST_HELD_OUT_SEED + position) for position in positions]

    def _held_out_positions(self, count: int) -> list[int]:
        if 0 < count < len(self.test_rows) and not self._is_shuffled:
            return _sample_order(self.test_rows)[:count]
        return list(range(count))


def training_seed(seed: int | str, index: int) -> int:
    """The seed of the `index`-th training task of the run with this seed."""
    return derive("task", seed, index) % FIRST_HELD_OUT_SEED


def stable_split(items: list[Item], key: Callable[[Item], object]) -> tuple[list[Item], list[Item]]:
    """Splits the items into three quarters and one quarter, each sorted by a hash of its `key`.

    So an item is on the same side in any order of the list, and items with equal keys are on the same side.
    """
    hashed = sorted(((derive(canonical(key(item))), item) for item in items), key=lambda pair: pair[0])
    distinct = sorted({digest for digest, _ in hashed})
    last_held_out = distinct[max(0, len(distinct) // 4 - 1)]
    train = [item for digest, item in hashed if digest > last_held_out]
    test = [item for digest, item in hashed if digest <= last_held_out]
    return train, test


def _sample_order(rows: list[Arguments]) -> list[int]:
    """The rows' positions, sorted by hash as in `stable_split`. Copies of one row are spread apart."""
    copies: Counter[str] = Counter()
    digests = []
    for row in rows:
        text = canonical(row)
        digests.append(derive(text, copies[text]) if copies[text] else derive(text))
        copies[text] += 1
    return sorted(range(len(rows)), key=lambda position: digests[position])


def _is_in_hash_order(rows: list[Arguments]) -> bool:
    """Whether the rows are in the order of `stable_split`, as a table's test rows are."""
    digests = [derive(canonical(row)) for row in rows]
    # A few rows in many copies may be in that order by chance.
    has_enough_distinct = len(set(digests)) >= min(len(digests), MIN_TO_SPLIT)
    return has_enough_distinct and digests == sorted(digests)


@lru_cache(4)
def _epoch_order(count: int, seed: int | str, epoch: int) -> list[int]:
    order = list(range(count))
    random.Random(derive("order", seed, epoch)).shuffle(order)
    return order
