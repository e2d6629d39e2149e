"""Finds the header among the first rows of a CSV file or a worksheet."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from envs.tables.records import UNNAMED, plain_name, tidy

HEAD_ROWS = 60
MAX_NAME_CHARS = 80
# The last word of a common column name, as in `task_id` or `Question text`.
COLUMN_WORDS = re.compile(
    r"(id|uid|key|name|task|scenario|family|level|difficulty|category|type|kind|mode|seed|split|row|index|question|"
    r"answer|prompt|problem|solution|query|instruction|input|output|target|goal|text|word|title|body|label|topic|"
    r"subject|description|code|file|path|url|date|value|game|env|dataset|language|country|city|item|case)s?"
)
NUMBER = re.compile(r"[+-]?\d[\d.,]*")
YEAR = re.compile(r"(19|20)\d\d")
Trait = Callable[[str], object]


@dataclass(frozen=True)
class Record:
    number: int  # as a spreadsheet counts rows
    cells: list[str]  # as typed

    @cached_property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := tidy(cell))]

    def titles(self) -> list[str]:
        """The cells as names. An untitled first column is an index, and a repeated title gets blanks after it."""
        titles = [tidy(cell) for cell in self.cells]
        titles[0] = titles[0] or UNNAMED
        return [title and title + " " * titles[:place].count(title) for place, title in enumerate(titles)]


@dataclass(frozen=True)
class Start:
    """The first row of the table, below any title."""

    record: Record
    is_header: bool


def find_start(head: list[Record], is_wanted: Callable[[list[str]], bool]) -> Start:
    """The row with the wanted names, or else the first that spans the table."""
    for record in head:
        if is_wanted(record.titles()):
            return Start(record, is_header=True)
    spanning = _spanning(head)
    while _is_title(spanning):
        spanning = spanning[1:]
    first, *below = spanning
    if first is not head[0]:
        if _is_one_column(head, first):
            return Start(head[0], is_header=True)
        if len(head[0].filled) > 1 and not _holds_names(first):
            return Start(head[0], is_header=True)  # The rows are wider than their header, which is refused later.
    is_header = _heads_a_list(first, below) if len(first.cells) == 1 else not _is_data(first, below)
    return Start(first, is_header)


def usual_width(records: list[Record]) -> int:
    return Counter(len(record.cells) for record in reversed(records)).most_common(1)[0][0]


def _spanning(head: list[Record]) -> list[Record]:
    """The rows from the first that fills the table's columns. An index column may lack its title."""
    width = usual_width(head)
    regular = [record for record in head if len(record.cells) == width]
    used = len({place for record in regular for place, cell in enumerate(record.cells) if cell.strip()})
    needed = max(used - 1, min(used, 2))
    for position, record in enumerate(head):
        if len(record.cells) >= width and len(record.filled) >= needed and not record.cells[0].startswith("sep="):
            return head[position:]
    return head


def _is_one_column(head: list[Record], first_wide: Record) -> bool:
    """Whether a lone name stands right above text that only happens to hold the delimiter."""
    top = head[0]
    if len(top.cells) > 1 or head[1].number > top.number + 1 or not _holds_names(top):
        return False
    cells = first_wide.filled
    is_prose = any(" " in cell for cell in cells) and not any(map(_is_column_word, cells))
    return not _holds_names(first_wide) or (is_prose and _is_column_word(top.filled[0]))


def _is_title(records: list[Record]) -> bool:
    """Whether the first row is a phrase set apart by an empty row, above a likelier header."""
    if len(records) < 3:
        return False
    first, second, *below = records
    if second.number == first.number + 1 or len(first.filled) > 2 or not _holds_names(second):
        return False
    known = [sum(map(_is_column_word, record.filled)) for record in (first, second)]
    if known[0] != known[1]:
        return known[1] > known[0]
    if known[1]:
        return known[1] == len(second.filled) or _names_numbers(second, below)
    is_phrase = any(" " in cell for cell in first.filled)
    return is_phrase and (_names_numbers(second, below) or not any(" " in cell for cell in second.filled))


def _holds_names(record: Record) -> bool:
    if not any(cell[0].isalpha() for cell in record.filled):
        return False
    return all(len(cell) <= MAX_NAME_CHARS and not cell.endswith("?") for cell in record.filled)


def _heads_a_list(first: Record, below: list[Record]) -> bool:
    """A single column has a header only if its first cell is unlike the others."""
    if not _holds_names(first):
        return False
    name = first.filled[0]
    values = [record.filled[0] for record in below]
    if name not in values and len(set(values)) < len(values):
        return True  # A list of ids has no repeats.
    return _names_a_column(name, values) or _most(values, lambda value: len(value) > 3 * len(name))


def _names_a_column(cell: str, values: list[str]) -> bool:
    """Whether a cell is a usual column name, or lacks the digits, spaces or case of the values under it."""
    if _is_column_word(cell) and not _most(values, _is_column_word):
        return True
    traits: list[Trait] = [re.compile(r"\d").search, re.compile(r"\s").search, str.islower, str.istitle]
    return cell[0].isalpha() and any(not trait(cell) and _most(values, trait) for trait in traits)


def _is_data(first: Record, below: list[Record]) -> bool:
    """Whether a row of several cells has no sign of a header, and holds a number or a question like those below."""
    if _names_numbers(first, below):
        return False
    columns = _columns(first, below)
    if any(_names_a_column(cell, values) for cell, values in columns):
        return False
    for cell, values in columns:
        if YEAR.fullmatch(cell) and not _most(values, YEAR.fullmatch):
            continue
        if cell.isdigit() and _most(values, lambda value: "." in value):
            continue
        if NUMBER.fullmatch(cell) and _most(values, NUMBER.fullmatch):
            return True
        if cell.endswith("?") and _most(values, lambda value: value.endswith("?")):
            return True
    return False


def _names_numbers(record: Record, below: list[Record]) -> bool:
    """Whether a word stands over a column of numbers."""
    columns = _columns(record, below)
    return any(not NUMBER.fullmatch(cell) and _most(values, NUMBER.fullmatch) for cell, values in columns)


def _columns(record: Record, below: list[Record]) -> list[tuple[str, list[str]]]:
    """Each filled cell of a row, with the filled cells under it."""
    columns = []
    for place, cell in enumerate(record.cells):
        under = [tidy(other.cells[place]) for other in below if place < len(other.cells)]
        if tidy(cell):
            columns.append((tidy(cell), [value for value in under if value]))
    return columns


def _is_column_word(cell: str) -> bool:
    words = plain_name(cell).split("_")
    return len(words) <= 3 and not cell.endswith("?") and bool(COLUMN_WORDS.fullmatch(words[-1]))


def _most(values: list[str], trait: Trait) -> bool:
    """Whether more than two thirds of the values have the trait."""
    return 3 * sum(bool(trait(value)) for value in values) > 2 * len(values)
