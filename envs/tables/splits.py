"""Which rows of a sheet are used, and which of those are held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from envs.core.assumptions import Assumption
from envs.core.spec import EnvSpec
from envs.core.tasks import TEST_SPLITS, stable_split
from envs.tables.records import MAX_ROWS, DataError, Row, Sheet, plain_name

TRAIN_SPLITS = ("train", "training")


@dataclass(frozen=True)
class Split:
    """Row numbers, counted from 0 among the table's rows."""

    train: list[int]
    test: list[int]
    from_column: bool = False  # whether the `split` column decided


def is_held_out(row: Row) -> bool:
    """Whether the row's `split` cell names a test split. One that names no split is refused."""
    name = plain_name(row.text("split"))
    if name not in (*TRAIN_SPLITS, *TEST_SPLITS):
        raise row.error(f"`split` is {row.quoted('split')}. Write train or test.")
    return name in TEST_SPLITS


def labelled_rows(sheet: Sheet, column: str, has_label: Callable[[Row], bool], spec: EnvSpec) -> Sheet:
    """Leaves out and counts the rows without a label, or refuses the first, as `env.unlabelled` says."""
    unlabelled = [row for row in sheet.rows if not has_label(row)]
    if not unlabelled:
        return sheet
    first = unlabelled[0]
    if len(unlabelled) == len(sheet.rows):
        raise first.error(f"no row has a `{column}`. Set `env.columns.{column}` to the column that holds it.")
    if spec.unlabelled == "refuse":
        raise first.error(f"it has no `{column}`. Mend the row, or set `env.unlabelled` to skip.")
    skipped = Assumption(
        kind="tasks",
        subject=column,
        detail=f"Skipped for lack of a `{column}`: {len(unlabelled):,} of {len(sheet.rows):,} rows, "
        f"starting with {first.location}.",
        undo="Set `env.unlabelled` to refuse.",
    )
    return replace(sheet, rows=list(filter(has_label, sheet.rows)), assumptions=[*sheet.assumptions, skipped])


def limit_rows(sheet: Sheet, limit: int | None) -> Sheet:
    """Keeps the first rows. Where the table has splits, each keeps its share of the whole file."""
    total = len(sheet.rows) + sheet.dropped.total()
    if limit is None or total <= limit:
        return sheet
    if any("split" in row.cells for row in sheet.rows):
        train = [row for row in sheet.rows if not is_held_out(row)]
        test = [row for row in sheet.rows if is_held_out(row)]
        share = (len(test) + sheet.dropped[True]) / total
        # Each split keeps at least one row, if the limit allows.
        test_quota = max(1, min(limit - 1, round(limit * share)))
        test = test[:test_quota]
        rows = train[: limit - len(test)] + test
        detail = f"{len(rows):,} of {total:,} rows are used: the first of each split, in its share."
    else:
        rows = sheet.rows[:limit]
        size = f"over {max(limit, MAX_ROWS):,}" if sheet.dropped.total() else f"{total:,}"
        detail = f"The first {len(rows):,} of {size} rows are used."
    return replace(sheet, rows=rows, assumptions=[*sheet.assumptions, row_limit_assumption(detail)])


def row_limit_assumption(detail: str) -> Assumption:
    return Assumption(kind="tasks", subject="env.rows", detail=detail, undo="Raise or unset `env.rows`.")


def split_rows(source: str, rows: list[Row], contents: Sequence[object]) -> Split:
    """Splits the rows by their `split` column, if that holds any out.

    Otherwise a quarter is held out by a hash of each row's entry in `contents`, so that duplicates stay together.
    """
    numbers = list(range(len(rows)))
    has_column = any("split" in row.cells for row in rows)
    held_out = [number for number in numbers if has_column and is_held_out(rows[number])]
    if held_out:
        train = sorted(set(numbers) - set(held_out))
        # An evaluation takes the first few and a file may be sorted, so these go in the order of their hashes.
        later, earlier = stable_split(held_out, contents.__getitem__)
        test = earlier + later
    else:
        train, test = stable_split(numbers, contents.__getitem__)
    if not train:
        raise DataError(f"{source} leaves no row to train on. Give more rows, or mark some as train in `split`.")
    return Split(train, test, from_column=bool(held_out))


def describe_split(split: Split, default_rule: str = "a quarter, chosen by content") -> Assumption:
    """Tells the user how the split was made. `default_rule` is the rule for a table without a `split` column."""
    rule = "as the data's own splits say" if split.from_column else default_rule
    return Assumption(
        kind="tasks",
        subject="held-out tasks",
        detail=f"Held out: {len(split.test):,} of {len(split.train) + len(split.test):,} tasks, {rule}.",
        undo="Set `env.columns.split` to a column that says train or test.",
    )
