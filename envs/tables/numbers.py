"""Columns of numbers. Babel parses each cell; a column must follow one convention, and an ambiguous one is refused."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from babel import Locale
from babel.numbers import NumberFormatError, parse_decimal

from envs.tables.records import Row

POINT = Locale("en", "US")  # 1,234,567.5
COMMA = Locale("de", "DE")  # 1.234.567,5
LAKH = Locale("en", "IN")  # 12,34,567.5
# Currencies, a plus, and the thousands marks that cannot be taken for a decimal one.
DECORATION = re.compile(r"[\s'’$€£¥₹]|^\+|^[A-Z]{3}(?=[\s\d])|(?<=[\s\d])[A-Z]{3}$")  # noqa: RUF001
SCALES = {"K": 10**3, "M": 10**6, "B": 10**9}
MAX_EXPONENT = 300


def parse_number(text: str, locale: Locale) -> Decimal | None:
    """The number that the text spells in a locale, or None."""
    bare = DECORATION.sub("", unicodedata.normalize("NFKC", text)).replace("−", "-")
    try:
        number = parse_decimal(bare, locale, strict=True)
    except (NumberFormatError, ArithmeticError):
        return None
    return number if number.is_finite() and abs(number.adjusted()) < MAX_EXPONENT else None


def read_numbers(rows: Sequence[Row], column: str, decimal_comma: bool, counts: bool = False) -> list[float | None]:
    """`decimal_comma` is what the file's form suggests. `counts` are whole, or scaled as in 45.2M."""
    numbers = [row.cells.get(column) for row in rows]
    spelled = [place for place, cell in enumerate(numbers) if cell is not None and type(cell) not in (int, float)]
    parsed = _parse_column([rows[place] for place in spelled], column, decimal_comma, counts)
    for place, number in zip(spelled, parsed, strict=True):
        numbers[place] = float(number)
    return numbers


def _parse_column(rows: list[Row], column: str, decimal_comma: bool, counts: bool) -> list[Decimal]:
    texts = [row.text(column) for row in rows]
    scales = [SCALES.get(text[-1:], 1) if counts else 1 for text in texts]
    digits = [text if scale == 1 else text[:-1] for text, scale in zip(texts, scales, strict=True)]
    readings = {locale: [parse_number(text, locale) for text in digits] for locale in (POINT, COMMA, LAKH)}
    fitting = {
        locale: [number * scale for number, scale in zip(numbers, scales, strict=True) if number is not None]
        for locale, numbers in readings.items()
        if None not in numbers
    }
    if not fitting:
        raise _misfit(rows, column, list(readings.values()))
    if POINT not in fitting or COMMA not in fitting or fitting[POINT] == fitting[COMMA]:
        return next(iter(fitting.values()))
    # Every mark stands before three digits, as in 1,234.
    marked = next(place for place, text in enumerate(digits) if re.search("[.,]", text))
    has_comma = "," in digits[marked]
    if counts and scales[marked] == 1:
        return fitting[POINT if has_comma else COMMA]
    if has_comma == decimal_comma and not any(("." if has_comma else ",") in text for text in digits):
        return fitting[COMMA if has_comma else POINT]
    raise rows[marked].error(
        f"`{column}` is {texts[marked]}, and its mark may be for decimals or for thousands. Write numbers as 1234.5."
    )


def _misfit(rows: list[Row], column: str, readings: list[list[Decimal | None]]) -> Exception:
    """The error for the first cell that breaks the convention of most."""
    place = min(readings, key=lambda numbers: numbers.count(None)).index(None)
    text = rows[place].text(column)[:40]
    if all(numbers[place] is None for numbers in readings):
        return rows[place].error(f"`{column}` is {text!r}, which is not a number. Write numbers as 1234.5.")
    return rows[place].error(f"`{column}` is {text}, unlike the rest of its column. Write numbers as 1234.5.")
