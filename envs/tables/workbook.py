"""Reads Excel workbooks with openpyxl. Cells become text, and are then treated as those of a CSV file."""

import datetime
import io
import itertools
import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from envs.core.assumptions import Assumption
from envs.tables.grid import read_grid
from envs.tables.header import HEAD_ROWS, Record, find_start
from envs.tables.records import DataError, ReadOptions, Sheet


def read_workbook(name: str, data: bytes, options: ReadOptions) -> Sheet:
    import openpyxl

    try:
        with (
            warnings.catch_warnings(action="ignore"),  # They are about styles and extensions.
            closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as workbook,
        ):
            return _read_table(name, workbook.worksheets, options)
    except DataError:
        raise
    except Exception as error:  # A damaged file may fail in the zip reader, the XML parser or openpyxl.
        raise DataError(f"{name} is not a whole .xlsx workbook ({error}). Save the table as CSV.") from None


def _read_table(name: str, worksheets: list[Any], options: ReadOptions) -> Sheet:
    """Reads the first visible worksheet that has the wanted columns, or else the first of the longest."""
    visible = [worksheet for worksheet in worksheets if worksheet.sheet_state == "visible"]
    heads = {worksheet: list(itertools.islice(_records(worksheet), HEAD_ROWS)) for worksheet in visible}
    heads = {worksheet: head for worksheet, head in heads.items() if head}
    if not heads:
        raise DataError(f"{name} is empty.")
    wanted = [each for each, head in heads.items() if any(options.is_header(record.titles()) for record in head)]
    chosen = wanted[0] if wanted else max(heads, key=lambda each: len(heads[each]))
    start = find_start(heads[chosen], options.is_header)
    sheet = read_grid(name, _records(chosen), start, options, "Give each column a name.")
    if len(heads) > 1:
        detail = f"Of its {len(heads)} worksheets, only {chosen.title!r} is read."
        undo = "Name a column of another in `env.columns`, or save that one as a file of its own."
        sheet.assumptions.append(Assumption(kind="tasks", subject=name, detail=detail, undo=undo))
    return sheet


def _records(worksheet: Any) -> Iterator[Record]:
    """The rows that are not empty, without the empty columns to the left and right of the first ones."""
    worksheet.reset_dimensions()  # Some programs store a wrong size, which would cut the table short.
    rows = (
        Record(number, [_text(value) for value in values])
        for number, values in enumerate(worksheet.iter_rows(values_only=True), 1)
    )
    records = (record for record in rows if record.filled)
    head = list(itertools.islice(records, HEAD_ROWS))
    used = [index for record in head for index, cell in enumerate(record.cells) if cell.strip()]
    left = min(used, default=0)
    right = max(used, default=0) + 1
    for record in itertools.chain(head, records):
        inside = record.cells[left:right]
        padding = [""] * (right - left - len(inside))
        outside = [cell for cell in record.cells[:left] + record.cells[right:] if cell.strip()]
        yield Record(record.number, inside + padding + outside)


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
