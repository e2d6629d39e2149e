"""CSV and TSV. CleverCSV chooses the delimiter, and the `csv` module parses."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envs.tables.grid import read_grid
from envs.tables.header import HEAD_ROWS, Record, find_start
from envs.tables.records import DataError, ReadOptions, Sheet

DELIMITERS = ",;\t|"
NO_DELIMITER = "\0"  # for a file of one column; the text holds none
SAMPLE_CHARS = 10_000
HEADER_LINES = 12
NAME = r'(?> *"[^"]*" *|[^",;\t|]{0,80})'
MAX_CELL_CHARS = 2_000_000
# pandas spreads a header of two levels over three rows, as in yfinance's exports.
STACKED_HEADER = re.compile(r"\APrice(,.*)\nTicker,.*\n(Date|Datetime),*\n")


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quoted: bool = True
    padded: bool = True  # whether spaces after a delimiter are padding, and not a cell's indent


def read_delimited(name: str, text: str, options: ReadOptions) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    text = STACKED_HEADER.sub(r"\2\1\n\n\n", text.replace("\0", ""))
    dialect = _detect(text)
    head = list(itertools.islice(_records(name, text, dialect), HEAD_ROWS))
    if not head:
        raise DataError(f"{name} is empty.")
    start = find_start(head, options.is_header)
    if len(start.record.cells) == 1:
        dialect = _Dialect(NO_DELIMITER, dialect.quoted)
    dialect = replace(dialect, padded=_is_padded(name, text, dialect, start.record.number))
    advice = f"Quote any text that holds {dialect.delimiter!r}."
    sheet = read_grid(name, _records(name, text, dialect), start, options, advice)
    return replace(sheet, decimal_comma=dialect.delimiter == ";")


def _detect(text: str) -> _Dialect:
    """CleverCSV scores the delimiters that could part a header, by how regular they make the first rows."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    sample = text[: text.find("\n", SAMPLE_CHARS) + 1 or None]
    delimiters = [each for each in DELIMITERS if _parts_a_header(each, sample)] or DELIMITERS
    dialects = [SimpleDialect(each, '"', "") for each in delimiters]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    delimiter = max(dialects, key=lambda dialect: scores[dialect].P).delimiter or ","
    return _Dialect(delimiter, quoted=delimiter != "\t" or _is_quoted_tsv(text))


def _parts_a_header(delimiter: str, sample: str) -> bool:
    """Whether one of the first lines is only names, parted by this delimiter."""
    lines = sample.split("\n")[:HEADER_LINES]
    return any(re.fullmatch(f"{NAME}({re.escape(delimiter)}{NAME})+", line) for line in lines)


def _is_quoted_tsv(text: str) -> bool:
    """Whether quotes enclose whole cells. In many TSV files, a quote is a character like any other."""
    try:
        return all(_records("", text, _Dialect("\t"))) if '"' in text else True
    except DataError:
        return False


def _is_padded(name: str, text: str, dialect: _Dialect, header_number: int) -> bool:
    """Spaces are padding if the header has them too, or if they only ever set off a quote."""
    if dialect.delimiter in ("\t", NO_DELIMITER):
        return False
    delimiter = re.escape(dialect.delimiter)
    if re.search(f'{delimiter} +"', text) and not re.search(f'(^|{delimiter})  +[^ "]', text, re.MULTILINE):
        return True
    records = _records(name, text, replace(dialect, padded=False))
    header = next(record for record in records if record.number >= header_number)
    return any(cell.startswith(" ") for cell in header.cells)


def _records(name: str, text: str, dialect: _Dialect) -> Iterator[Record]:
    """The rows that are not empty."""
    lines = io.StringIO(text)
    reader = csv.reader(
        _without_blanks_after_quotes(lines, dialect.delimiter) if dialect.quoted else lines,
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.padded and dialect.delimiter != "\t",
        strict=True,
    )
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if "".join(cells).strip():
                yield Record(number, cells)
    except csv.Error as error:
        raise DataError(
            f"{name}, row {number + 1}: a quote opens and does not close with its cell ({error}). "
            "Put the whole cell in quotes, and double those inside it."
        ) from None


def _without_blanks_after_quotes(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """Strict parsing refuses `"a" ,b`. Inside a quoted cell quotes come in pairs, so a lone one ends it."""
    padding = re.compile(f'(?<=[^"\\s{re.escape(delimiter)}]") +(?={re.escape(delimiter)}|$)')
    return (padding.sub("", line) if '" ' in line else line for line in lines)
