"""CSV and TSV: finds the delimiter and the header, below whatever stands above it."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from envs.data.records import MOST_ROWS, DataError, Row, Sheet, plain_name, tidy

DELIMITERS = ",;\t|"
SNIFFED_ROWS = 60
MOST_CELL_CHARS = 2_000_000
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
    delimiter, header = _find_header(name, text, is_header)
    names = [cell or f"column {place}" for place, cell in enumerate(header.cells, 1)]
    plain = list(map(plain_name, names))
    if twice := next((each for each, count in Counter(plain).items() if count > 1), None):
        raise DataError(f"{name}, row {header.number}: two columns are called `{twice}`. Rename one.")
    width = max(place for place, cell in enumerate(header.cells, 1) if cell)
    rows = []
    for record in itertools.islice(_records(name, text, delimiter, strict=True), MOST_ROWS + SNIFFED_ROWS):
        if record.number <= header.number or record.filled == header.filled:
            continue
        row = Row(f"{name}, row {record.number}", {})
        if any(record.cells[width:]):
            raise row.error(f"it has more cells than the header's {width}. Quote any text that holds {delimiter!r}.")
        row.cells.update(
            {title: cell for title, cell in zip(header.cells, record.cells, strict=False) if title and cell}
        )
        rows.append(row)
    return Sheet(header.filled, [row for row in rows if row.cells], typed=False, decimal_comma=delimiter == ";")


def _records(name: str, text: str, delimiter: str, strict: bool = False) -> Iterator[_Record]:
    """Those that are not empty. Strict reading refuses a quote that swallows the rest of the file."""
    ending = "\nend of file"
    reader = csv.reader(io.StringIO(text + ending), delimiter=delimiter, skipinitialspace=delimiter != "\t")
    number, last = 0, list[str]()
    try:
        for number, (cells, following) in enumerate(itertools.pairwise(itertools.chain(reader, [last])), 1):
            if following is last:
                if strict and cells != [ending.strip()]:
                    raise DataError(f"{name}, row {number}: a quote opens and never closes.")
            elif any(tidied := list(map(tidy, cells))):
                yield _Record(number, tidied)
    except csv.Error as error:
        if strict:
            raise DataError(f"{name}, row {number + 1}: {error}.") from None


def _find_header(name: str, text: str, is_header: IsHeader) -> tuple[str, _Record]:
    heads = {each: list(itertools.islice(_records(name, text, each), SNIFFED_ROWS)) for each in DELIMITERS}
    for delimiter, records in heads.items():
        if header := next((record for record in records if is_header(record.cells)), None):
            return delimiter, header
    guesses = [(_guess(records), delimiter) for delimiter, records in heads.items() if records]
    if not guesses:
        raise DataError(f"{name} is empty, or a quote in its first row never closes.")
    (_, header), delimiter = max(guesses, key=lambda guess: guess[0][0])
    return delimiter, header


def _guess(records: list[_Record]) -> tuple[tuple[int, int], _Record]:
    """The first row of names that spans the table, and how much of the file fits it."""
    width = Counter(len(record.cells) for record in reversed(records)).most_common(1)[0][0]
    used = len({place for r in records if len(r.cells) == width for place, cell in enumerate(r.cells) if cell})
    for record, following in zip(records, [*records[1:], None], strict=True):
        named = all(re.match(r"_?[^\W\d_]", cell) and len(cell) <= 80 for cell in record.filled)
        spans = len(record.cells) >= width and len(record.filled) >= max(used - 1, min(used, 2))
        is_title = used == 1 and (
            record.cells[0].startswith("sep=")
            or bool(following and following.number > record.number + 1 and " " in record.filled[0])
        )
        if named and spans and not is_title:
            fitting = sum(len(each.cells) == len(record.cells) for each in records)
            return (fitting * (used > 1), used), record
    return (0, 0), records[0]
