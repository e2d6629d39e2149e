"""Gives a column of text its type as a reset argument. It is converted only if no cell loses anything."""

import json
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from envs.core.assumptions import Assumption
from envs.tables.numbers import parse_column
from envs.tables.records import Row, Sheet, tidy

INTEGER = re.compile(r"0|-?[1-9]\d{0,30}")
# How a quantity is spelled. Ids and lists fall outside it: 007, 12e45, 3 4, $5.
QUANTITY = re.compile(
    r"[+-]?(0|[1-9]\d*|[1-9]\d{0,2}([., ]\d{3})+)([.,]\d+)?"
    r"|[+-]?\d([.,]\d+[eE][+-]?\d+|[eE][+-]\d+|[eE]\d)"
)
# Among numbers these are a fault to report, and no reason to read the column as text.
NOT_A_NUMBER = re.compile(r"nan|-?inf(inity)?|#?n/?a|null|#\S+[!?]", re.IGNORECASE)
LIST = re.compile(r"-?\d+([, ](0|[1-9]\d*))+")
MILLIONS = re.compile(r"-?\d\d?([, ]\d{3}){2,}")
IP_ADDRESS = re.compile(r"\d+(\.\d+){3}")
MAX_EXACT_FLOAT = 2**53
MAX_NON_NUMERIC_SHARE = 0.1  # of a column that is still taken to be meant as numbers


@dataclass(frozen=True)
class Converted:
    """A column's values, and what the user should be told about how they were read."""

    values: list[Any]  # for each row of the sheet; None where its cell is empty
    assumption: Assumption | None = None


def convert(sheet: Sheet, name: str) -> Converted:
    """Makes numbers, flags or JSON of a column if all of it reads so. Otherwise it stays text."""
    rows = [row for row in sheet.rows if name in row.cells]
    kind, values = _typed(rows, name, sheet.decimal_comma)
    remaining = iter(values)
    column = [next(remaining) if name in row.cells else None for row in sheet.rows]
    for row, value in zip(rows, values, strict=True):
        if value != row.cells[name]:  # The first cell that changed serves as the example.
            detail = f"Read as {kind}: {row.cells[name][:30]!r} becomes {repr(value)[:32]}."
            undo = f"Add {name} to `env.text_columns` to keep it as typed."
            return Converted(column, Assumption(kind="column", subject=name, detail=detail, undo=undo))
    return Converted(column, _left_as_text(rows, name))


def _typed(rows: list[Row], name: str, decimal_comma: bool) -> tuple[str, list[Any]]:
    """What the cells are, in words, and their values."""
    texts = [row.text(name) for row in rows]
    if all(map(INTEGER.fullmatch, texts)):
        return "whole numbers", list(map(int, texts))
    if numbers := _numbers(rows, name, decimal_comma):
        return "numbers", numbers
    if all(text.lower() in ("true", "false") for text in texts):
        return "flags", [text.lower() == "true" for text in texts]
    if documents := _documents(texts):
        return "JSON", documents
    return "trimmed text", [_trimmed(row.cells[name]) for row in rows]


def _trimmed(cell: str) -> str:
    """Trims a stray blank. An indent, or text of several lines, may be code and stays as typed."""
    return cell if "\n" in cell.strip() or cell.startswith(("  ", "\t")) else tidy(cell)


def _documents(texts: list[str]) -> list[Any] | None:
    """The cells as JSON lists and objects, or None if one is not."""
    if not all(text.startswith(("[", "{")) for text in texts):
        return None
    try:
        documents = list(map(json.loads, texts))
        json.dumps(documents, allow_nan=False)  # Python reads NaN, but no server need accept it.
    except (ValueError, RecursionError):
        return None
    return documents


def _numbers(rows: list[Row], name: str, decimal_comma: bool) -> list[Any] | None:
    """The column as numbers, or None if a cell is not one or would lose something."""
    texts = [unicodedata.normalize("NFKC", row.text(name)) for row in rows]
    faults = [row for row, text in zip(rows, texts, strict=True) if NOT_A_NUMBER.fullmatch(text)]
    texts = [text for text in texts if not NOT_A_NUMBER.fullmatch(text)]
    if not texts or not all(map(QUANTITY.fullmatch, texts)):
        return None
    if faults:
        raise faults[0].error(
            f"`{name}` is {faults[0].text(name)!r}, which is not a number. "
            f"Mend or empty the cell, or add {name} to `env.text_columns`."
        )
    if _may_be_phones(texts) or all(map(IP_ADDRESS.fullmatch, texts)):
        return None
    if not decimal_comma and _may_be_lists(rows, name):
        return None
    numbers = parse_column(texts, decimal_comma)
    if numbers is None or not all(map(_fits_a_float, numbers)) or _may_be_versions(texts, numbers):
        return None
    if all(number == int(number) and abs(number) < MAX_EXACT_FLOAT for number in numbers):
        return list(map(int, numbers))
    return list(map(float, numbers))


def _may_be_phones(texts: list[str]) -> bool:
    """Whether a plus stands before a whole number, with no minus to show that it is a sign."""
    return any(re.fullmatch(r"\+[\d ]+", text) for text in texts) and not any(text.startswith("-") for text in texts)


def _may_be_lists(rows: list[Row], name: str) -> bool:
    """Whether every comma or space may separate two numbers, as in `1,2`. `0,5` beside `0,25` is a fraction."""
    cells = [row.cells[name].strip() for row in rows]
    separated = [cell for cell in cells if re.search("[, ]", cell)]
    if any(map(MILLIONS.fullmatch, separated)):
        return False
    return all(map(LIST.fullmatch, separated)) and not all(cell.lstrip("-").startswith("0,") for cell in separated)


def _may_be_versions(texts: list[str], numbers: list[Decimal]) -> bool:
    """Whether two cells would become one number, as 3.1 and 3.10 would, or count on as 3.9 and 3.10 do."""
    if not all(re.fullmatch(r"\d+\.\d+", text) for text in texts):
        return False
    distinct = set(texts)
    majors = {int(number) for number in numbers if number >= 1}
    return len(set(numbers)) < len(distinct) or any({f"{major}.9", f"{major}.10"} <= distinct for major in majors)


def _fits_a_float(number: Decimal) -> bool:
    """Whether a float keeps every digit that was typed."""
    digits = len(number.normalize().as_tuple().digits)
    return Decimal(f"{float(number):.{digits - 1}e}") == number


def _left_as_text(rows: list[Row], name: str) -> Assumption | None:
    """Says so where a column stays text although nearly all of it looks like numbers."""
    others = [row for row in rows if not QUANTITY.fullmatch(row.text(name))]
    if not rows or len(others) / len(rows) > MAX_NON_NUMERIC_SHARE:
        return None
    non_integers = [row for row in rows if not INTEGER.fullmatch(row.text(name))]
    example = others[0] if others else non_integers[0]
    detail = f"It stays text, since {example.text(name)[:30]!r} ({example.location}) is not plainly a number."
    undo = f"Write numbers as 1234.5, or add {name} to `env.text_columns` to confirm it."
    return Assumption(kind="column", subject=name, detail=detail, undo=undo)
