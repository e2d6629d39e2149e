"""Decides which of a server's listed tasks are trained on, and which are held out."""

import re

from envs.core.records import canonical
from envs.core.tasks import TEST_SPLITS, Arguments, Catalogue
from envs.sources.listings import FoundTask
from envs.sources.selection import Selection

FINAL_SPLITS = ("test", "testing", "held_out", "holdout")


def split_role(name: str | None, kind: str | None) -> str:
    """train, validation or test. OpenEnv types every name that it does not know as validation, even `train_hard`."""
    lowered = (name or "").lower()
    words = {lowered, *re.findall(r"[a-z]+", lowered)}
    if kind == "train":
        return "train"
    if kind == "test" or words.intersection(FINAL_SPLITS):
        return "test"
    if words.intersection(TEST_SPLITS):
        return "validation"
    if words.intersection(("train", "training")):
        return "train"
    return "validation" if kind == "validation" else "train"


def catalogue_of(selection: Selection) -> tuple[Catalogue, list[str]]:
    """The catalogue, and the evaluation splits that it trains on because the server has no other."""
    tasks = selection.listing.tasks
    roles = {key: split_role(*key) for key in dict.fromkeys((task.split, task.split_kind) for task in tasks)}
    trained_role = next(role for role in ("train", "validation", "test") if role in roles.values())
    train = [task for task in tasks if roles[task.split, task.split_kind] == trained_role]
    test = [task for task in tasks if roles[task.split, task.split_kind] != trained_role]
    train = [task for task in train if task.row.get("default") is True] or train
    borrowed = [str(name) for (name, _), role in roles.items() if role == trained_role != "train"]
    test_rows = _rows(test, selection)
    train_rows = _rows(train, selection)
    if selection.naming.form != "index":
        # Two splits may use one id.
        held = set(map(canonical, test_rows))
        train_rows = [row for row in train_rows if canonical(row) not in held] or train_rows
    catalogue = Catalogue(
        offered=_rows(tasks, selection),
        train=train_rows,
        test=test_rows,
        argument=selection.naming.argument,
        is_shuffled=selection.listing.is_shuffled,
        must_split=bool(borrowed),
    )
    return catalogue, borrowed


def _rows(tasks: list[FoundTask], selection: Selection) -> list[Arguments]:
    rows = [selection.naming.arguments(task) for task in tasks]
    if selection.naming.column:
        # Several tasks may share a level.
        return list({canonical(row): row for row in rows}.values())
    return rows
