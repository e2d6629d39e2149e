"""A sheet as an environment wants it, with its columns found and named."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from envs.core.assumptions import Assumption
from envs.core.spec import EnvSpec
from envs.tables.files import local_path, read_file
from envs.tables.hub import read_dataset
from envs.tables.records import MAX_ROWS, UNNAMED, DataError, ReadOptions, Row, Sheet, plain_name, tidy

Need = Literal["required", "expected", "optional"]


@dataclass(frozen=True)
class Column:
    """`names` begins with the column's own. An `expected` one may be absent, unless it may just be misnamed."""

    names: tuple[str, ...]
    need: Need = "optional"

    @property
    def name(self) -> str:
        return self.names[0]


def column(names: str, need: Need = "optional") -> Column:
    return Column(tuple(names.split()), need)


SPLIT = column("split")


def read_table(source: str, columns: Sequence[Column], spec: EnvSpec, keep_others: bool = False) -> Sheet:
    """Rows whose cells go by the columns' own names. `env.rows` is left to `splits.limited`.

    With `keep_others`, every column is kept and its text stays as typed. Else text is tidied.
    """
    columns = [*columns, SPLIT]
    known = [each.name for each in columns]
    if unknown := [name for name in spec.columns if name not in known]:
        raise DataError(f"`env.columns` maps `{unknown[0]}`, but the columns to map are: {', '.join(known)}.")
    sheet = _read_sheet(source, columns, spec)
    if not sheet.rows:
        raise DataError(f"{source} has no rows.")
    if len(sheet.rows) > MAX_ROWS and not spec.rows:
        raise DataError(f"{source} has over {MAX_ROWS:,} rows. Set `env.rows` to use some of them.")
    names = _names(source, sheet, columns, spec.columns, keep_others)
    as_typed = sheet.typed or keep_others
    rows = [
        Row(
            row.place, {names[key]: cell if as_typed else tidy(cell) for key, cell in row.cells.items() if key in names}
        )
        for row in sheet.rows
    ]
    assumptions = sheet.assumptions + _renamed(names, spec.columns, keep_others)
    return replace(sheet, header=list(names.values()), rows=rows, assumptions=assumptions)


def _read_sheet(source: str, columns: Sequence[Column], spec: EnvSpec) -> Sheet:
    required = [each for each in columns if each.need == "required"]
    wanted = required or [each for each in columns if spec.columns.get(each.name)]

    def is_header(titles: list[str]) -> bool:
        return bool(wanted) and all(_find(each, titles, spec.columns) for each in wanted)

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
    names = [mapping[wanted.name]] if wanted.name in mapping else wanted.names
    return next((title for name in names for title in header if name and plain_name(title) == plain_name(name)), None)


def _names(
    source: str, sheet: Sheet, columns: Sequence[Column], mapping: Mapping[str, str], keep_others: bool
) -> dict[str, str]:
    """For each title of the header that is used, the name that it goes by."""
    names: dict[str, str] = {}
    for each in sorted(columns, key=lambda each: (each.name not in mapping, each.need != "required")):
        if title := _find(each, [title for title in sheet.header if title not in names], mapping):
            names[title] = each.name
    others = [title for title in sheet.header if title not in names and title != UNNAMED]
    used = [plain_name(title) for title in sheet.header if keep_others or plain_name(title) in map(plain_name, names)]
    if not sheet.typed and (twice := next((name for name in used if used.count(name) > 1), None)):
        raise DataError(f"{source}: two columns are called `{twice}`. Rename one.")
    for each in columns:
        wanted = mapping.get(each.name, each.name if each.need == "expected" and others else "")
        if each.name not in names.values() and (wanted or each.need == "required"):
            way_out = "" if each.need == "required" else ', or to "" if there is none'
            raise DataError(
                f"{source} has no column `{wanted or each.name}`; it has: {', '.join(sheet.header)[:300]}. "
                f"Set `env.columns.{each.name}` to the one that is meant{way_out}."
            )
    if keep_others:
        names |= {title: title if sheet.typed else plain_name(title) for title in others}
    # JSON rows may spell one key in several ways.
    spellings = {plain_name(title): name for title, name in names.items()}
    return {title: spellings[plain_name(title)] for title in others if plain_name(title) in spellings} | names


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
