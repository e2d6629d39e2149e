"""Makes a sheet from rows of text cells, as a CSV file or a worksheet gives them."""

import itertools
from collections.abc import Iterator

from envs.core.assumptions import Assumption
from envs.tables.header import HEAD_ROWS, Record, Start, usual_width
from envs.tables.records import BARE_COLUMN, ReadOptions, Row, Sheet, collect


def read_grid(name: str, records: Iterator[Record], start: Start, options: ReadOptions, advice: str) -> Sheet:
    """Makes a sheet of the records from `start` on. `advice` says how to mend a row that is wider than the header."""
    head = list(itertools.islice(records, 2 * HEAD_ROWS))
    above = [record for record in head if record.number < start.record.number]
    table = head[len(above) :]
    titles = start.record.titles() if start.is_header else [BARE_COLUMN]
    width = max(index for index, title in enumerate(titles, 1) if title)
    max_cells = max(len(titles), usual_width(table))

    def rows() -> Iterator[Row]:
        for record in itertools.chain(table, records):
            if start.is_header and (record.number == start.record.number or record.filled == start.record.filled):
                continue  # The header itself, or a repeat of it.
            cells = {title: cell for title, cell in zip(titles, record.cells, strict=False) if title and cell.strip()}
            row = Row(f"{name}, row {record.number}", cells)
            if "".join(record.cells[width:]).strip() or len(record.cells) > max_cells:
                raise row.error(f"it has more cells than the header's {width}. {advice}")
            if cells:
                yield row

    kept, dropped = collect(rows(), options)
    named = [title for title in titles if title]
    assumptions = _assumptions(name, start, above, options)
    return Sheet(named, kept, typed=False, dropped=dropped, assumptions=assumptions)


def _assumptions(name: str, start: Start, above: list[Record], options: ReadOptions) -> list[Assumption]:
    """What to tell the user about the header, if finding it took a guess."""
    first = start.record.filled[0][:40]
    number = start.record.number
    undo = "Name a column of the true header in `env.columns`."
    if not start.is_header:
        detail = f"It has no header: row {number}, {first!r}, looks like the rows below it."
    elif above and not options.is_header(start.record.titles()):
        detail = f"Row {number}, {first!r}, is the header, and what stands above it is skipped."
    elif start.is_doubtful:
        detail = f"Row {number}, {first!r}, is taken for the header."
        undo = "If it is a task, put a row of column names above it."
    else:
        return []
    return [Assumption(kind="tasks", subject=name, detail=detail, undo=undo)]
