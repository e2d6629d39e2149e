"""Reads a table, finds the columns that an environment wants in it, and gives them their standard names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from envs.core.assumptions import Assumption
from envs.core.spec import EnvSpec
from envs.tables.files import local_path, read_file
from envs.tables.hub import read_dataset
from envs.tables.records import MAX_ROWS, UNNAMED, DataError, ReadOptions, Row, Sheet, plain_name, tidy

Need = Literal["required", "expected", "optional"]


@dataclass(frozen=True)
class Column:
    """A column that an environment reads. In the user's table its title may be `name` or one of the `aliases`.

    An `expected` column may be absent only if the table has no unused column, which might be it under another title.
    """

    name: str
    aliases: tuple[str, ...] = ()
    need: Need = "optional"


SPLIT = Column("split")
GLIMPSED_ROWS = 3


def read_table(
    source: str, columns: Sequence[Column], spec: EnvSpec, keep_others: bool = False, keeps_titles: bool = False
) -> Sheet:
    """Reads a file or a Hub dataset into a sheet whose cells go by the names of `columns`.

    Other columns are dropped, and text is tidied. With `keep_others`, all are kept, and text stays as typed.
    A caller that `keeps_titles` lets each column go by its own title too, so a change of case is no assumption.
    `env.rows` is not applied yet: see `splits.limit_rows`.
    """
    columns = [*columns, SPLIT]
    known = [column.name for column in columns]
    if unknown := [name for name in spec.columns if name not in known]:
        raise DataError(f"`env.columns` maps `{unknown[0]}`, but the columns to map are: {', '.join(known)}.")
    sheet = _read_sheet(source, columns, spec)
    if not sheet.rows:
        raise DataError(f"{source} has no rows.")
    if len(sheet.rows) > MAX_ROWS and not spec.rows:
        raise DataError(f"{source} has over {MAX_ROWS:,} rows. Set `env.rows` to use some of them.")
    names = _names(source, sheet, columns, spec.columns, keep_others)
    rows = []
    for row in sheet.rows:
        cells = {names[title]: cell for title, cell in row.cells.items() if title in names}
        if not (sheet.typed or keep_others):
            cells = {name: tidy(cell) for name, cell in cells.items()}
        rows.append(Row(row.location, cells))
    assumptions = sheet.assumptions + _renamed(names, spec.columns, keep_others and not keeps_titles)
    return replace(sheet, header=list(names.values()), titles=names, rows=rows, assumptions=assumptions)


@dataclass(frozen=True)
class Glimpse:
    """The top of a file, under its own titles."""

    name: str = ""
    header: list[str] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    titles: dict[Column, str | None] = field(default_factory=dict)  # the title that is taken for each wanted column


def glimpse(source: str, columns: Sequence[Column], spec: EnvSpec) -> Glimpse | None:
    """The first rows of a file, whether or not it has the wanted columns. None for a dataset on the Hub."""
    path = local_path(source)
    if path is None:
        return None
    columns = [*columns, SPLIT]
    sheet = _read_sheet(source, columns, spec)
    titles = {name: title for title, name in _match(sheet.header, columns, spec.columns).items()}
    rows = [row.cells for row in sheet.rows[:GLIMPSED_ROWS]]
    return Glimpse(path.name, sheet.header, rows, {column: titles.get(column.name) for column in columns})


def _read_sheet(source: str, columns: Sequence[Column], spec: EnvSpec) -> Sheet:
    required = [column for column in columns if column.need == "required"]
    wanted = required or [column for column in columns if spec.columns.get(column.name)]

    def is_header(titles: list[str]) -> bool:
        return bool(wanted) and all(_find(column, titles, spec.columns) for column in wanted)

    unconverted = [*spec.text_columns, *(spec.columns.get(name, "") for name in spec.text_columns)]
    options = ReadOptions(
        is_header,
        encoding=spec.encoding,
        limit=spec.rows,
        split_column=spec.columns.get("split", "split"),
        unconverted=frozenset(map(plain_name, unconverted)),
    )
    path = local_path(source)
    return read_file(path, path.name, options) if path else read_dataset(source, options)


def _find(wanted: Column, header: list[str], mapping: Mapping[str, str]) -> str | None:
    """The title of the header that is this column, if any."""
    names = [mapping[wanted.name]] if wanted.name in mapping else [wanted.name, *wanted.aliases]
    for name in filter(None, names):  # A column that is mapped to "" is absent.
        for title in header:
            if plain_name(title) == plain_name(name):
                return title
    return None


def _match(header: list[str], columns: Sequence[Column], mapping: Mapping[str, str]) -> dict[str, str]:
    """For each title that is one of the columns, that column's name."""
    names: dict[str, str] = {}
    # A title serves one column. Those that the user mapped choose first, and then the required ones.
    for column in sorted(columns, key=lambda column: (column.name not in mapping, column.need != "required")):
        unused = [title for title in header if title not in names]
        if title := _find(column, unused, mapping):
            names[title] = column.name
    return names


def _names(
    source: str, sheet: Sheet, columns: Sequence[Column], mapping: Mapping[str, str], keep_others: bool
) -> dict[str, str]:
    """For each title of the header that is used, the name that it goes by."""
    names = _match(sheet.header, columns, mapping)
    others = [title for title in sheet.header if title not in names and title != UNNAMED]
    if not sheet.typed:
        _refuse_repeated_title(source, sheet.header, used=sheet.header if keep_others else list(names))
    for column in columns:
        if column.name not in names.values():
            _refuse_if_needed(source, sheet.header, column, mapping, has_others=bool(others))
    if keep_others:
        names |= {title: title if sheet.typed else plain_name(title) for title in others}
    # JSON rows may spell one key in several ways.
    spellings = {plain_name(title): name for title, name in names.items()}
    return {title: spellings[plain_name(title)] for title in others if plain_name(title) in spellings} | names


def _refuse_repeated_title(source: str, header: list[str], used: list[str]) -> None:
    counts = Counter(map(plain_name, header))
    for name in map(plain_name, used):
        if name and counts[name] > 1:
            raise DataError(f"{source}: two columns are called `{name}`. Rename one.")


def _refuse_if_needed(
    source: str, header: list[str], missing: Column, mapping: Mapping[str, str], has_others: bool
) -> None:
    """Raises for a column that was not found, if it is required, was mapped, or may be there under another title."""
    mapped_title = mapping.get(missing.name)
    may_be_misnamed = missing.need == "expected" and has_others and mapped_title is None
    if missing.need == "required" or mapped_title or may_be_misnamed:
        way_out = "" if missing.need == "required" else ', or to "" if there is none'
        raise DataError(
            f"{source} has no column `{mapped_title or missing.name}`; it has: {', '.join(header)[:300]}. "
            f"Set `env.columns.{missing.name}` to the one that is meant{way_out}."
        )


def _renamed(names: dict[str, str], mapping: Mapping[str, str], are_arguments: bool) -> list[Assumption]:
    """Lists the columns that go by another name unasked. A change of case matters only to a reset argument."""
    assumptions = []
    for title, name in names.items():
        if name in mapping or title == name:
            continue
        if plain_name(title) != name:
            undo = f"Set `env.columns.{name}` to another column."
        elif are_arguments and name != "split":
            undo = f"Map {title!r} to itself in `env.columns` to keep its spelling."
        else:
            continue
        detail = f"The column {title!r} is used as `{name}`."
        assumptions.append(Assumption(kind="column", subject=name, detail=detail, undo=undo))
    return assumptions
