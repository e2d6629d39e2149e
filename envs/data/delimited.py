"""CSV and TSV: finds the delimiter and the header, below whatever stands above it."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from envs.data.records import MOST_ROWS, UNNAMED, DataError, Row, Sheet, tidy

DELIMITERS = ",;\t|"
SNIFFED_ROWS = 60
MOST_CELL_CHARS = 2_000_000
# pandas spreads a header of two levels over three rows, as in yfinance's exports.
STACKED_HEADER = re.compile(r"\APrice(,.*)\nTicker,.*\n(Date|Datetime),*\n")
IsHeader = Callable[[list[str]], bool]


@dataclass(frozen=True)
class _Record:
    number: int  # as a spreadsheet counts rows
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def read_delimited(name: str, text: str, is_header: IsHeader) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CELL_CHARS))
    text = STACKED_HEADER.sub(r"\2\1\n\n\n", text)
    delimiter, header = _find_header(name, text, is_header)
    records = [r for r in _all_records(name, text, delimiter) if r.number > header.number and r.filled != header.filled]
    titles = _titles(header)
    width = max(place for place, title in enumerate(titles, 1) if title)
    usual = max(len(titles), _usual_width(records))
    rows = []
    for record in records:
        row = Row(
            f"{name}, row {record.number}",
            {t: cell for t, cell in zip(titles, record.cells, strict=False) if t and cell},
        )
        if any(record.cells[width:]) or len(record.cells) > usual:
            raise row.error(f"it has more cells than the header's {width}. Quote any text that holds {delimiter!r}.")
        rows.append(row)
    named = [title for title in titles if title]
    return Sheet(named, [row for row in rows if row.cells], typed=False, decimal_comma=delimiter == ";")


def _titles(header: _Record) -> list[str]:
    """A first column with no title is an index. A title that repeats gets blanks after it, to stay a key of its own."""
    titles = [header.cells[0] or UNNAMED, *header.cells[1:]]
    return [title and title + " " * titles[:place].count(title) for place, title in enumerate(titles)]


def _usual_width(records: list[_Record]) -> int:
    return Counter(len(record.cells) for record in reversed(records)).most_common(1)[0][0] if records else 0


def _records(name: str, text: str, delimiter: str, **options: Any) -> Iterator[_Record]:
    """Those that are not empty."""
    number, reader = (
        0,
        csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t", **options),
    )
    try:
        for number, cells in enumerate(reader, 1):
            if any(tidied := list(map(tidy, cells))):
                yield _Record(number, tidied)
    except csv.Error as error:
        raise DataError(
            f"{name}, row {number + 1}: a quote opens and does not close with its cell ({error})."
        ) from None


def _all_records(name: str, text: str, delimiter: str) -> list[_Record]:
    """A stray quote is forgiven as long as it joins no rows."""

    def read(**options: Any) -> list[_Record]:
        return list(itertools.islice(_records(name, text, delimiter, **options), MOST_ROWS + SNIFFED_ROWS))

    try:
        return read(strict=True)
    except DataError:
        records = read(quoting=csv.QUOTE_NONE) if delimiter == "\t" else read()
        if any("\n" in cell for record in records for cell in record.cells):
            raise
        return records


def _find_header(name: str, text: str, is_header: IsHeader) -> tuple[str, _Record]:
    start = text[:MOST_CELL_CHARS]
    heads = {each: list(itertools.islice(_records(name, start, each), SNIFFED_ROWS)) for each in DELIMITERS}
    for delimiter, records in heads.items():
        if header := next((record for record in records if is_header(_titles(record))), None):
            return delimiter, header
    guesses = [(_guess(records), delimiter) for delimiter, records in heads.items() if records]
    if not guesses:
        raise DataError(f"{name} is empty.")
    (_, header), delimiter = max(guesses, key=lambda guess: guess[0][0])
    return delimiter, header


def _guess(records: list[_Record]) -> tuple[tuple[int, int], _Record]:
    """The first row that spans the table, if it holds names; and how much of the file fits it."""
    width = _usual_width(records)
    used = len({place for r in records if len(r.cells) == width for place, cell in enumerate(r.cells) if cell})
    for record, following in zip(records, [*records[1:], None], strict=True):
        stands_apart = following is not None and following.number > record.number + 1
        is_title = record.cells[0].startswith("sep=") or (used <= 2 and stands_apart and " " in record.filled[0])
        if len(record.cells) >= width and len(record.filled) >= max(used - 1, min(used, 2)) and not is_title:
            named = any(cell[0].isalpha() for cell in record.filled) and all(
                len(cell) <= 80 and not cell.endswith("?") for cell in record.filled
            )
            if not named:
                break
            return (sum(len(each.cells) == len(record.cells) for each in records) * (used > 1), used), record
    return (0, 0), records[0]
