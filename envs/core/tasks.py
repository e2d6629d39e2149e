"""Which tasks training draws, and which are held out."""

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
MIN_TO_SPLIT = 10
TEST_SPLITS = ("test", "testing", "eval", "evaluation", "validation", "valid", "val", "dev", "held_out", "holdout")
FAMILY_KEYS = ("family", "scenario", "category", "difficulty", "level")


@dataclass(frozen=True)
class Catalogue:
    """The tasks that an environment offers, each as reset arguments."""

    offered: list[Arguments] = field(default_factory=list)
    train: list[Arguments] = field(default_factory=list)
    test: list[Arguments] = field(default_factory=list)
    argument: str = "task_id"
    is_shuffled: bool = False  # whether any prefix of `test` is already a fair sample of it
    must_split: bool = False  # whether to hold out part of `train`, however short it is


def stable_split(items: list[Item], key: Callable[[Item], object]) -> tuple[list[Item], list[Item]]:
    """Three quarters and one quarter, by content: in any order of the items, each is on the same side."""
    ranked = sorted(((derive(canonical(key(item))), item) for item in items), key=lambda pair: pair[0])
    ranks = sorted({rank for rank, _ in ranked})
    last = ranks[max(0, len(ranks) // 4 - 1)]
    return [item for rank, item in ranked if rank > last], [item for rank, item in ranked if rank <= last]


def _sample_order(rows: list[Arguments]) -> list[int]:
    """The rows' positions, shuffled by content as in `stable_split`. Copies of one row are spread apart."""
    copies: Counter[str] = Counter()
    ranks = []
    for text in map(canonical, rows):
        ranks.append(derive(text, copies[text]) if copies[text] else derive(text))
        copies[text] += 1
    return sorted(range(len(rows)), key=ranks.__getitem__)


def _is_shuffled(rows: list[Arguments]) -> bool:
    """Whether the rows are in the order of `stable_split`, as a table's test rows are."""
    ranks = [derive(canonical(row)) for row in rows]
    is_sorted = ranks == sorted(ranks)
    # A few rows in many copies may be in that order by chance.
    return is_sorted and len(set(ranks)) >= min(len(ranks), MIN_TO_SPLIT)


@lru_cache(4)
def _order(count: int, seed: int | str, epoch: int) -> list[int]:
    order = list(range(count))
    random.Random(derive("order", seed, epoch)).shuffle(order)
    return order


class Tasks:
    """`spec` holds the tasks themselves: a table has been read by now."""

    def __init__(self, catalogue: Catalogue, spec: EnvSpec, takes_seed: bool = True) -> None:
        self.takes_seed = takes_seed
        self.argument = spec.task_argument or catalogue.argument
        train = [self.arguments(row) for row in spec.tasks] or catalogue.train or [{}]
        test = [self.arguments(row) for row in spec.eval_tasks] or ([] if spec.tasks else catalogue.test)
        self.held_out_from: HeldOut
        if spec.eval_tasks:
            self.held_out_from = "given"
            self._is_shuffled = _is_shuffled(test)
            if not spec.tasks:
                held = set(map(canonical, test))
                train = [row for row in train if canonical(row) not in held] or train
        elif test:
            self.held_out_from = "listed"
            self._is_shuffled = catalogue.is_shuffled
        elif len(set(map(canonical, train))) >= (2 if catalogue.must_split and not spec.tasks else MIN_TO_SPLIT):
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
        return row if isinstance(row, dict) else {self.argument: row}

    def task(self, arguments: Arguments, seed: int | None) -> Task:
        named = [str(arguments[key]) for key in FAMILY_KEYS if key in arguments]
        if not named and len(self.offered) < MIN_TO_SPLIT:
            named = [str(value) for key, value in arguments.items() if key not in ("seed", "row")]
        return Task(arguments, seed if self.takes_seed else None, named[0] if named else "all")

    def training(self, seed: int | str, index: int) -> Task:
        """The run's `index`-th task. Every listed task comes once before any comes again."""
        epoch, place = divmod(index, len(self.train_rows))
        row = self.train_rows[_order(len(self.train_rows), seed, epoch)[place]]
        return self.task(row, derive("task", seed, index) % FIRST_HELD_OUT_SEED)

    def held_out(self, count: int) -> list[Task]:
        """The same for every run, whatever its seed, so that any two runs can be paired.

        A list longer than `count` is sampled, since it may be sorted by difficulty. A row's seed follows
        from its position in the list, so the row is the same task in a sample of any size.
        """
        rows = self.test_rows
        positions = list(range(count))
        if count < len(rows) and not self._is_shuffled:
            positions = _sample_order(rows)[:count]
        return [self.task(rows[position % len(rows)], FIRST_HELD_OUT_SEED + position) for position in positions]
