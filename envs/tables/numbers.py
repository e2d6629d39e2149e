"""Columns of numbers. Babel parses each cell; a column must follow one convention, and an ambiguous one is refused."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from babel import Locale
from babel.numbers import NumberFormatError, parse_decimal

from envs.tables.records import DataError, Row

LOCALES = (Locale("en", "US"), Locale("de", "DE"), Locale("en", "IN"))  # 1,234,567.5  1.234.567,5  12,34,567.5
# Currencies, a plus, and the thousands marks that cannot be taken for a decimal one.
DECORATION = re.compile(r"[\s'’$€£¥₹]|^\+|^[A-Z]{3}(?=[\s\d])|(?<=[\s\d])[A-Z]{3}$")  # noqa: RUF001
SCALES = {"K": 10**3, "M": 10**6, "B": 10**9}
MAX_EXPONENT = 300


def parse_column(texts: list[str], decimal_comma: bool, are_counts: bool = False) -> list[Decimal] | None:
    """The texts as numbers, or None unless one convention fits them all and leaves no doubt.

    `decimal_comma` is what the file's form suggests. It decides only where the numbers themselves do not.
    """
    readings = [_parse_all(texts, locale, are_counts) for locale in LOCALES]
    fitting = [numbers for numbers in readings if numbers is not None]
    if not fitting:
        return None
    if all(numbers == fitting[0] for numbers in fitting):
        return fitting[0]
    # Every mark stands before three digits, as in 1,234.
    with_point, with_comma = fitting[:2]
    unscaled = "".join(text for text in texts if text[-1] not in SCALES)
    mark = re.search("[.,]", unscaled)
    if are_counts and mark:  # A count has no decimals, so its mark is for thousands.
        return with_point if mark[0] == "," else with_comma
    thousands_mark = "." if decimal_comma else ","
    if thousands_mark in "".join(texts):
        return None
    return with_comma if decimal_comma else with_point


def read_numbers(rows: Sequence[Row], column: str, decimal_comma: bool, are_counts: bool = False) -> list[float | None]:
    """The column's numbers, with None for an empty cell. Counts are whole numbers, or are scaled as in 45.2M."""
    numbers = [row.cells.get(column) for row in rows]
    text_indices = [index for index, cell in enumerate(numbers) if cell is not None and type(cell) not in (int, float)]
    texts = [rows[index].text(column) for index in text_indices]
    parsed = parse_column(texts, decimal_comma, are_counts)
    if parsed is None:
        raise _error_for_column([rows[index] for index in text_indices], column, are_counts)
    for index, number in zip(text_indices, parsed, strict=True):
        numbers[index] = float(number)
    return numbers


def _parse_all(texts: list[str], locale: Locale, are_counts: bool) -> list[Decimal] | None:
    numbers = []
    for text in texts:
        number = _parse(text, locale, are_counts)
        if number is None:
            return None
        numbers.append(number)
    return numbers


def _parse(text: str, locale: Locale, are_counts: bool) -> Decimal | None:
    scale = SCALES.get(text[-1:]) if are_counts else None
    digits = text[:-1] if scale else text
    bare = DECORATION.sub("", unicodedata.normalize("NFKC", digits)).replace("−", "-")
    try:
        number = parse_decimal(bare, locale, strict=True)
    except (NumberFormatError, ArithmeticError):
        return None
    if not number.is_finite() or abs(number.adjusted()) >= MAX_EXPONENT:
        return None
    return number * scale if scale else number


def _error_for_column(rows: list[Row], column: str, are_counts: bool) -> DataError:
    """The error for the first cell that breaks the convention of most, or else for the first in doubt."""
    texts = [row.text(column) for row in rows]
    readings = [[_parse(text, locale, are_counts) for text in texts] for locale in LOCALES]
    best = min(readings, key=lambda numbers: numbers.count(None))
    if None in best:
        index = best.index(None)
        is_number = any(numbers[index] is not None for numbers in readings)
        text = texts[index][:40]
        cause = f"{text}, unlike the rest of its column" if is_number else f"{text!r}, which is not a number"
    else:
        index = next(index for index, text in enumerate(texts) if re.search("[.,]", text))
        cause = f"{texts[index]}, and its mark may be for decimals or for thousands"
    return rows[index].error(f"`{column}` is {cause}. Write numbers as 1234.5.")
