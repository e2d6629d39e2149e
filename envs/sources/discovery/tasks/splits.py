"""Decides which of a server's listed tasks are trained on, and which are held out."""

import re
from typing import Literal

from envs.core.records import canonical
from envs.core.tasks import TEST_SPLITS, Arguments, Catalogue
from envs.sources.discovery.tasks.listings import ListedTask
from envs.sources.discovery.tasks.selection import Selection

Role = Literal["train", "validation", "test"]
ROLES_BY_PREFERENCE: tuple[Role, ...] = ("train", "validation", "test")
TRAIN_WORDS = ("train", "training")
FINAL_TEST_WORDS = ("test", "testing", "held_out", "holdout")


def split_role(name: str | None, stated_type: str | None) -> Role:
    """What a split is for. OpenEnv types every name that it does not know as validation, even `train_hard`."""
    lowered = (name or "").lower()
    words = {lowered, *re.findall(r"[a-z]+", lowered)}
    if stated_type == "train":
        return "train"
    if stated_type == "test" or words.intersection(FINAL_TEST_WORDS):
        return "test"
    if words.intersection(TEST_SPLITS):
        return "validation"
    if words.intersection(TRAIN_WORDS):
        return "train"
    return "validation" if stated_type == "validation" else "train"


def catalogue_of(selection: Selection) -> tuple[Catalogue, list[str]]:
    """The catalogue, and the evaluation splits that it trains on because the server has no training split."""
    tasks = selection.listing.tasks
    splits = dict.fromkeys((task.split, task.split_type) for task in tasks)
    roles = {split: split_role(*split) for split in splits}
    trained_role = next(role for role in ROLES_BY_PREFERENCE if role in roles.values())
    borrowed_splits = []
    if trained_role != "train":
        borrowed_splits = [str(name) for (name, _), role in roles.items() if role == trained_role]

    train = [task for task in tasks if roles[task.split, task.split_type] == trained_role]
    test = [task for task in tasks if roles[task.split, task.split_type] != trained_role]
    # `envlab serve` marks the tasks that a bundled environment trains on by default.
    marked_default = [task for task in train if task.row.get("default") is True]
    train_rows = _reset_arguments(marked_default or train, selection)
    test_rows = _reset_arguments(test, selection)
    if selection.encoding.form != "index":
        # Two splits may use one id.
        held_out = set(map(canonical, test_rows))
        train_rows = [row for row in train_rows if canonical(row) not in held_out] or train_rows

    catalogue = Catalogue(
        offered=_reset_arguments(tasks, selection),
        train=train_rows,
        test=test_rows,
        argument=selection.encoding.argument,
        is_shuffled=selection.listing.is_shuffled,
        must_split=bool(borrowed_splits),
    )
    return catalogue, borrowed_splits


def _reset_arguments(tasks: list[ListedTask], selection: Selection) -> list[Arguments]:
    rows = [selection.encoding.arguments(task) for task in tasks]
    if selection.encoding.column:
        # Several tasks may share a level.
        return list({canonical(row): row for row in rows}.values())
    return rows
