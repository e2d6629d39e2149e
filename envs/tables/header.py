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
DIFFICULTY = re.compile(r"easy|medium|hard", re.IGNORECASE)
MAX_NAME_WORDS = 3


@dataclass(frozen=True)
class Record:
    """A row of text cells, before it is known which row is the header."""

    number: int  # as a spreadsheet counts rows
    cells: list[str]  # as typed
    source: str = ""  # its lines, where the file is text

    @cached_property
    def filled(self) -> list[str]:
        """The tidied cells that are not empty."""
        return [text for cell in self.cells if (text := tidy(cell))]

    def titles(self) -> list[str]:
        """The cells as names. An untitled first column is an index, and a repeated title gets blanks after it."""
        titles = [tidy(cell) for cell in self.cells]
        titles[0] = titles[0] or UNNAMED
        distinct = []
        for index, title in enumerate(titles):
            repeats = titles[:index].count(title) if title else 0
            distinct.append(title + " " * repeats)
        return distinct


@dataclass(frozen=True)
class Start:
    """The first row of the table, below any title."""

    record: Record
    is_header: bool
    is_doubtful: bool = False  # whether a header may as well be a row


def find_start(head: list[Record], is_wanted: Callable[[list[str]], bool]) -> Start:
    """Finds where the table starts: at the row with the wanted names, or else at the first that spans its width."""
    if stacked := _stacked_header(head):
        return Start(stacked, is_header=True)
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
    if len(first.cells) > 1:
        return Start(first, is_header=True, is_doubtful=not _holds_names(first) or _holds_numbers(first))
    return _start_of_single_column(first, below)


def _start_of_single_column(first: Record, below: list[Record]) -> Start:
    """Decides whether the first cell is the column's name, or the first of a bare list of values."""
    cell = first.filled[0]
    values = [record.filled[0] for record in below]
    if _heads_numbers(first, below) or (_is_column_word(cell) and not _most(values, _is_column_word)):
        return Start(first, is_header=True)
    return Start(first, is_header=_holds_names(first) and not _resembles_values(cell, values), is_doubtful=True)


def usual_width(records: list[Record]) -> int:
    """The most common number of cells. Later rows win a tie, since titles come first."""
    return Counter(len(record.cells) for record in reversed(records)).most_common(1)[0][0]


def _stacked_header(head: list[Record]) -> Record | None:
    """The header of a yfinance export as one row, if this is one. pandas spreads its two levels over three rows."""
    if len(head) < 3 or [record.cells[0] for record in head[:2]] != ["Price", "Ticker"]:
        return None
    names, _, index = head[:3]
    if index.filled not in (["Date"], ["Datetime"]):
        return None
    return Record(index.number, index.filled + names.cells[1:])


def _spanning(head: list[Record]) -> list[Record]:
    """The rows from the first that fills the table's columns. An index column may lack its title."""
    width = usual_width(head)
    regular = [record for record in head if len(record.cells) == width]
    used = len({index for record in regular for index, cell in enumerate(record.cells) if cell.strip()})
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
    column_words_in_first = sum(map(_is_column_word, first.filled))
    column_words_in_second = sum(map(_is_column_word, second.filled))
    if column_words_in_first != column_words_in_second:
        return column_words_in_second > column_words_in_first
    if column_words_in_second:
        return column_words_in_second == len(second.filled) or _heads_numbers(second, below)
    is_phrase = any(" " in cell for cell in first.filled)
    return is_phrase and (_heads_numbers(second, below) or not any(" " in cell for cell in second.filled))


def _holds_names(record: Record) -> bool:
    """Whether the cells could be the names of columns: some are words, and none is long or a question."""
    if not any(cell[0].isalpha() for cell in record.filled):
        return False
    return all(len(cell) <= MAX_NAME_CHARS and not cell.endswith("?") for cell in record.filled)


def _holds_numbers(record: Record) -> bool:
    return any(map(NUMBER.fullmatch, record.filled))


def _resembles_values(cell: str, values: list[str]) -> bool:
    """Whether the first cell of a single column is built like the values under it, as task-1 is like task-2."""
    form = _form(cell)
    return bool(form) and _most(values, lambda value: form <= _form(value))


def _form(cell: str) -> set[str]:
    """What sets a cell apart from a plain name: its digits and marks, or being a difficulty or a sentence."""
    form = {"0" if mark.isdigit() else mark for mark in re.findall(r"[\d_./-]", cell)}
    if DIFFICULTY.fullmatch(cell):
        form.add("difficulty")
    if len(cell.split()) > MAX_NAME_WORDS:
        form.add("sentence")
    return form


def _heads_numbers(record: Record, below: list[Record]) -> bool:
    """Whether a word stands over a column of numbers."""
    for index, cell in enumerate(map(tidy, record.cells)):
        values = [tidy(other.cells[index]) for other in below if index < len(other.cells)]
        if cell and not NUMBER.fullmatch(cell) and _most(values, NUMBER.fullmatch):
            return True
    return False


def _is_column_word(cell: str) -> bool:
    """Whether the cell is a short name that ends in one of `COLUMN_WORDS`."""
    words = plain_name(cell).split("_")
    return len(words) <= MAX_NAME_WORDS and not cell.endswith("?") and bool(COLUMN_WORDS.fullmatch(words[-1]))


def _most(values: list[str], trait: Callable[[str], object]) -> bool:
    """Whether more than two thirds of the values have the trait."""
    return 3 * sum(bool(trait(value)) for value in values) > 2 * len(values)
