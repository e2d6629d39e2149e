"""Splits a text into prose and what stands in it: fenced code, Markdown and CSV tables, and boards."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

FENCE = re.compile(r"^```([\w+#-]*)[ \t]*\n(.*?)\n```[ \t]*$", re.MULTILINE | re.DOTALL)
MARKDOWN_RULE = re.compile(r"[ |:]*-[ |:-]*")
WORD = re.compile(r"[^\W\d_]{3,}")
MIN_ROWS = 3  # of a board or a CSV table, with its header
MAX_WORD_SHARE = 0.25  # of a board's line
MAX_HEADING_WORDS = 3
DELIMITERS = ",\t;"


class Passage(NamedTuple):
    kind: Literal["prose", "code", "table", "board"]
    text: str = ""
    language: str = ""
    rows: tuple[list[str], ...] = ()  # a table's, with the header first


def passages(text: str) -> Iterator[Passage]:
    position = 0
    for fence in FENCE.finditer(text):
        yield from _unfenced(text[position : fence.start()])
        yield Passage("code", fence[2], language=fence[1])
        position = fence.end()
    yield from _unfenced(text[position:])


def _unfenced(text: str) -> Iterator[Passage]:
    lines = text.splitlines()
    prose: list[str] = []
    start = 0
    while start < len(lines):
        found = _markdown_table(lines, start) or _csv_table(lines, start) or _board(lines, start)
        if found is None:
            prose.append(lines[start])
            start += 1
            continue
        yield from _prose(prose)
        prose = []
        passage, length = found
        yield passage
        start += length
    yield from _prose(prose)


def _prose(lines: list[str]) -> Iterator[Passage]:
    text = "\n".join(lines).strip("\n")
    if text.strip():
        yield Passage("prose", text)


def _markdown_table(lines: list[str], start: int) -> tuple[Passage, int] | None:
    """The table that starts at this line, and how many lines it takes."""
    rule = lines[start + 1] if start + 1 < len(lines) else ""
    if not ("|" in lines[start] and WORD.search(lines[start]) and "|" in rule and MARKDOWN_RULE.fullmatch(rule)):
        return None
    header = _markdown_cells(lines[start])
    body = itertools.takewhile(lambda line: "|" in line, lines[start + 2 :])
    rows = list(itertools.takewhile(lambda row: len(row) == len(header), map(_markdown_cells, body)))
    return (Passage("table", rows=(header, *rows)), len(rows) + 2) if rows else None


def _markdown_cells(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
    return [cell.strip().replace("\\|", "|") for cell in cells]


def _csv_table(lines: list[str], start: int) -> tuple[Passage, int] | None:
    for delimiter in DELIMITERS:
        # Prose has a space after its commas.
        if delimiter not in lines[start] or f"{delimiter} " in lines[start]:
            continue
        header = _csv_cells(lines[start], delimiter)
        if len(header) < 2 or not all(map(_is_heading, header)):
            continue
        rows = []
        for line in lines[start + 1 :]:
            cells = _csv_cells(line, delimiter)
            if len(cells) != len(header):
                break
            rows.append(cells)
        if len(rows) + 1 >= MIN_ROWS:
            return Passage("table", rows=(header, *rows)), len(rows) + 1
    return None


def _csv_cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True))
    except csv.Error:
        return []


def _is_heading(cell: str) -> bool:
    return cell[:1].isalpha() and len(cell.split()) <= MAX_HEADING_WORDS


def _board(lines: list[str], start: int) -> tuple[Passage, int] | None:
    rows = list(itertools.takewhile(_is_board_line, itertools.islice(lines, start, None)))
    return (Passage("board", "\n".join(rows)), len(rows)) if len(rows) >= MIN_ROWS else None


def _is_board_line(line: str) -> bool:
    """Whether a line is mostly symbols, digits and single letters. A run such as `XXX` is no word."""
    in_words = sum(len(word) for word in WORD.findall(line) if len(set(word)) > 2)
    return bool(line.strip()) and in_words <= MAX_WORD_SHARE * len(line.strip())
