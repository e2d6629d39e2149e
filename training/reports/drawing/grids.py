"""Grids of cells: nested lists, and rows of one character a cell."""

import re
import zlib
from typing import Any

from training.reports.drawing.scalars import as_text, is_scalar, words_of
from training.reports.drawing.shapes import Cell, Grid

MAX_SIDE = 40
MAX_CELL_CHARS = 10
MAX_TINTED_SYMBOLS = 8  # With more, as in a sudoku, colour is only noise.
HUES = 8
BLANKS = {"", " ", ".", "·", "_", "-", "0", "0.0", "false"}
WALLS = {"#", "█"}
GRID_NAMES = {"grid", "board", "map", "maze", "matrix"}
MIN_SIDE = 3  # unless the field is named as a grid
MIN_SYMBOL_SHARE = 0.3
MAX_MAP_LETTERS = 5
MIN_LETTER_CELLS = 16


def grid(value: Any, key: str, previous: Any = None) -> Grid | None:
    """The value as a grid, in which the cells that differ from `previous` are marked."""
    rows = _rows(value, key)
    if rows is None:
        return None
    earlier = _rows(previous, key)
    if earlier is None or (len(earlier), len(earlier[0])) != (len(rows), len(rows[0])):
        earlier = rows
    is_tinted = len({text for row in rows for text in row}) <= MAX_TINTED_SYMBOLS
    return Grid(
        [
            [Cell(text, _tint(text, is_tinted), text != old) for text, old in zip(row, old_row, strict=True)]
            for row, old_row in zip(rows, earlier, strict=True)
        ]
    )


def _rows(value: Any, key: str) -> list[list[str]] | None:
    if isinstance(value, str):
        value = value.strip("\n").split("\n")
    if not isinstance(value, list) or not 2 <= len(value) <= MAX_SIDE:
        return None
    if not (all(isinstance(row, str) for row in value) or all(isinstance(row, list) for row in value)):
        return None
    width = len(value[0])
    is_named = bool(words_of(key) & GRID_NAMES)
    # A list of pairs is more often positions than a grid.
    if any(len(row) != width for row in value) or not (2 if is_named else MIN_SIDE) <= width <= MAX_SIDE:
        return None
    if isinstance(value[0], str):
        return [list(row) for row in value] if _is_map(value, is_named) else None
    if not all(is_scalar(cell) for row in value for cell in row):
        return None
    rows = [["" if cell in (None, "", " ") else as_text(cell).text for cell in row] for row in value]
    return rows if all(len(text) <= MAX_CELL_CHARS for row in rows for text in row) else None


def _is_map(rows: list[str], is_named: bool) -> bool:
    """Whether strings of equal length are one character a cell, and not words, ids or a board with rulings."""
    cells = "".join(rows)
    is_spaced = all(not row[1::2].strip() for row in rows)
    if is_spaced or re.search(r"[|│]|\d[-:/.]\d", cells) or not cells.isprintable():
        return False
    if is_named:
        return True
    if len(rows) < MIN_SIDE or any(len(set(word)) > 2 for word in re.findall("[a-z]{3,}", cells)):
        return False
    symbols = sum(not character.isalnum() and character != " " for character in cells)
    is_lettered = cells.isalpha() and len(set(cells)) <= MAX_MAP_LETTERS and len(cells) >= MIN_LETTER_CELLS
    return is_lettered or symbols >= MIN_SYMBOL_SHARE * len(cells)


def _tint(text: str, is_tinted: bool) -> str:
    """A symbol's tint depends on nothing else, so that it stays the same from turn to turn."""
    if text in BLANKS:
        return "blank"
    if text in WALLS:
        return "wall"
    return str(zlib.crc32(text.encode(errors="replace")) % HUES) if is_tinted else "plain"
