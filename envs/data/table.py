"""A sheet as an environment wants it: its columns found, its rows limited, and some of them held out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from envs.data.files import read_sheet
from envs.data.records import MOST_ROWS, UNNAMED, DataError, Row, Sheet, plain_name
from envs.spec import EnvSpec
from envs.tasks import TEST_SPLITS, stable_split

TRAIN_SPLITS = ("train", "training")


@dataclass(frozen=True)
class Column:
    """`names` begins with the column's own. An `expected` one may be absent, unless it may just be misnamed."""

    names: tuple[str, ...]
    need: Literal["required", "expected", "optional"] = "optional"


def column(names: str, need: Literal["required", "expected", "optional"] = "optional") -> Column:
    return Column(tuple(names.split()), need)


SPLIT = column("split")


@dataclass(frozen=True)
class Split:
    """Row numbers, counted from 0 among the table's rows."""

    train: list[int]
    test: list[int]


def read_table(source: str, columns: Sequence[Column], spec: EnvSpec, keep_others: bool = False) -> Sheet:
    """Rows whose cells go by the columns' own names. `env.rows` is left to `limited`."""
    columns = [*columns, SPLIT]
    if unknown := [name for name in spec.columns if name not in {each.names[0] for each in columns}]:
        known = ", ".join(each.names[0] for each in columns)
        raise DataError(f"`env.columns` maps `{unknown[0]}`, but the columns to map are: {known}.")
    required = [each for each in columns if each.need == "required"]

    def is_header(cells: list[str]) -> bool:
        return bool(required) and all(_find(each, cells, spec.columns) for each in required)

    sheet = read_sheet(source, is_header, spec.rows)
    if not sheet.rows:
        raise DataError(f"{source} has no rows.")
    if len(sheet.rows) > MOST_ROWS and not spec.rows:
        raise DataError(f"{source} has over {MOST_ROWS:,} rows. Set `env.rows` to use some of them.")
    names = _names(source, sheet, columns, spec.columns, keep_others)
    rows = [Row(r.place, {names[key]: cell for key, cell in r.cells.items() if key in names}) for r in sheet.rows]
    return Sheet(list(names.values()), rows, sheet.typed, sheet.decimal_comma)


def _find(wanted: Column, header: list[str], mapping: Mapping[str, str]) -> str | None:
    names = [mapping[wanted.names[0]]] if wanted.names[0] in mapping else wanted.names
    return next((title for name in names for title in header if name and plain_name(title) == plain_name(name)), None)


def _names(
    source: str, sheet: Sheet, columns: Sequence[Column], mapping: Mapping[str, str], keep_others: bool
) -> dict[str, str]:
    """For each title of the header that is used, the name that it goes by."""
    names: dict[str, str] = {}
    for each in sorted(columns, key=lambda each: (each.names[0] not in mapping, each.need != "required")):
        if title := _find(each, [title for title in sheet.header if title not in names], mapping):
            names[title] = each.names[0]
    others = [title for title in sheet.header if title not in names and title != UNNAMED]
    used = [plain_name(title) for title in sheet.header if keep_others or plain_name(title) in map(plain_name, names)]
    if not sheet.typed and (twice := next((name for name in used if used.count(name) > 1), None)):
        raise DataError(f"{source}: two columns are called `{twice}`. Rename one.")
    for each in columns:
        name = each.names[0]
        wanted = mapping.get(name, name if each.need == "expected" and others else "")
        if name not in names.values() and (wanted or each.need == "required"):
            way_out = "" if each.need == "required" else ', or to "" if there is none'
            raise DataError(
                f"{source} has no column `{wanted or name}`; it has: {', '.join(sheet.header)[:300]}. "
                f"Set `env.columns.{name}` to the one that is meant{way_out}."
            )
    if keep_others:
        names |= {title: title if sheet.typed else plain_name(title) for title in others}
    # JSON rows may spell one key in several ways.
    spellings = {plain_name(title): name for title, name in names.items()}
    return {t: spellings[plain_name(t)] for t in others if plain_name(t) in spellings} | names


def is_held_out(row: Row) -> bool:
    name = plain_name(row.text("split"))
    if name not in (*TRAIN_SPLITS, *TEST_SPLITS):
        raise row.error(f"`split` is {row.text('split')[:40]!r}. Write train or test.")
    return name in TEST_SPLITS


def limited(rows: list[Row], limit: int | None) -> list[Row]:
    """The first rows. Where the table has splits, each keeps its share."""
    if limit is None or len(rows) <= limit or not any("split" in row.cells for row in rows):
        return rows[:limit]
    train, test = ([row for row in rows if is_held_out(row) == side] for side in (False, True))
    held = min(len(test), max(1, min(limit - 1, round(limit * len(test) / len(rows)))))
    return train[: limit - held] + test[:held]


def split_rows(source: str, rows: list[Row], key: Callable[[int], object]) -> Split:
    """By the `split` column if it holds any row out; else by content, so that twins stay on one side."""
    numbers = list(range(len(rows)))
    marked = any("split" in row.cells for row in rows)
    test = [number for number in numbers if marked and is_held_out(rows[number])]
    held = set(test)
    train = [number for number in numbers if number not in held]
    if test:
        # In a mixed order, since an evaluation takes the first few and a file may be sorted.
        test = [number for part in reversed(stable_split(test, key)) for number in part]
    else:
        train, test = stable_split(numbers, key)
    if not train:
        raise DataError(f"{source} leaves no row to train on. Give more rows, or mark some as train in `split`.")
    return Split(train, test)
