"""Reads CSV and TSV. CleverCSV scores the delimiters, and the `csv` module parses."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from envs.tables.grid import read_grid
from envs.tables.header import HEAD_ROWS, Record, find_start
from envs.tables.records import DataError, ReadOptions, Sheet

DELIMITERS = ",;\t|"
NO_DELIMITER = "\0"  # for a file of one column; the text holds none
SAMPLE_CHARS = 200_000
MARKDOWN_FENCE = re.compile(r"```(csv|tsv)?\n")
QUOTED_TSV = re.compile(
    r"""(?:
        (?:"[^"]*+")++ [\t\n]     # a cell that is all in quotes
        | (?!") [^\t\n]*+ [\t\n]  # or one that does not open with a quote
    )*+""",
    re.VERBOSE,
)


def read_delimited(name: str, text: str, options: ReadOptions) -> Sheet:
    text = text.replace("\0", "") + "\n"
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = _delimiter(_below_title(text[:SAMPLE_CHARS]))
    head = list(itertools.islice(_records(text, delimiter, is_padded=True), HEAD_ROWS))
    if not head:
        raise DataError(f"{name} is empty.")
    start = find_start(head, options.is_header)
    if len(start.record.cells) == 1:
        delimiter = NO_DELIMITER
    is_padded = _is_padded(text, delimiter, start.record)
    records = (_checked(name, record) for record in _records(text, delimiter, is_padded))
    sheet = read_grid(name, records, start, options, f"Quote any text that holds {delimiter!r}.")
    return replace(sheet, decimal_comma=delimiter == ";")


def _below_title(sample: str) -> str:
    """The sample without its title lines, whose commas would say nothing about the delimiter."""
    lines = sample.strip("\n").split("\n")
    if lines[1:2] == [""]:
        lines[0] = lines[0].replace(", ", " ")
    return "\n".join(itertools.dropwhile(_is_title, lines))


def _is_title(line: str) -> bool:
    return line.startswith(("sep=", "# ")) or set(line).isdisjoint(DELIMITERS)


def _delimiter(sample: str) -> str:
    """The delimiter that makes the rows most regular.

    CleverCSV's `Detector` is not used, since it also scores the types of cells, and prose misleads that.
    """
    from clevercsv.detect_pattern import pattern_score
    from clevercsv.dialect import SimpleDialect

    return max(DELIMITERS, key=lambda delimiter: pattern_score(sample, SimpleDialect(delimiter, '"', "")))


def _is_padded(text: str, delimiter: str, header: Record) -> bool:
    """Whether spaces after a delimiter are padding, and not a cell's indent.

    They are padding if the header has them too, or if they stand before an opening quote.
    """
    opening_quote = f'"("")*[^"\n{delimiter}]'  # Inside a cell, quotes come in pairs.
    return f"{delimiter} " in header.source or bool(re.search(f"[{delimiter}] +{opening_quote}", text))


def _records(text: str, delimiter: str, is_padded: bool) -> Iterator[Record]:
    """The rows that are not empty."""
    # Many programs write TSV without quoting, and then a cell may begin with a quotation.
    is_unquoted = delimiter == "\t" and not QUOTED_TSV.fullmatch(text)
    lines = io.StringIO(text)
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=is_padded,
    )
    position = 0
    for number, cells in enumerate(reader, 1):
        source = text[position : lines.tell()]
        position = lines.tell()
        if "".join(cells).strip() and not MARKDOWN_FENCE.fullmatch(source):
            yield Record(number, cells, source)


def _checked(name: str, record: Record) -> Record:
    """Refuses a stray quote that joined rows or was dropped. The strict mode of `csv` would refuse `"a" ,b` too."""
    for cell in record.cells:
        escaped = cell.replace('"', '""')
        if "\n" in cell:
            spellings = [f'"{each}"' for each in (escaped, escaped.rstrip(" "))]
        else:
            spellings = [cell.strip(), escaped.strip()]
        if not any(spelling in record.source for spelling in spellings):
            raise DataError(
                f"{name}, row {record.number}: a quote opens and does not close with its cell. "
                "Put the whole cell in quotes, and double those inside it."
            )
    return record
