"""Numbers and dates, however they are spelled. A column is read as a whole, and an ambiguous one is refused."""

import contextlib
import datetime
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from dateutil import parser

from envs.data.records import Row

NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d{1,2})?")
DECORATION = re.compile(r"[\s'’$€£¥₹]|^[A-Z]{3}(?=[\s\d])|(?<=[\s\d])[A-Z]{3}$")  # noqa: RUF001
NUMERIC_DATE = re.compile(r"(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4})(?:[T ,].*)?")
SCALES = {"K": 10**3, "M": 10**6, "B": 10**9}
SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)


def bare_number(text: str) -> str | None:
    """The digits and marks of a number, or None if the text is not one."""
    bare = DECORATION.sub("", unicodedata.normalize("NFKC", text)).replace("−", "-")
    return bare if NUMBER.fullmatch(bare) and len(bare) < 40 else None


def read_numbers(rows: Sequence[Row], column: str, decimal_comma: bool, whole: bool = False) -> list[float | None]:
    """`decimal_comma` is what the file's form suggests, and `whole` is for counts, such as 1,234 or 45.2M."""
    texts, scales = {}, {}
    for index, row in enumerate(rows):
        if column in row.cells and type(row.cells[column]) not in (int, float):
            text = row.text(column)
            scales[index] = SCALES.get(text[-1:], 1) if whole else 1
            if (bare := bare_number(text if scales[index] == 1 else text[:-1])) is None:
                raise row.error(f"`{column}` is {row.text(column)[:40]!r}, which is not a number.")
            texts[index] = bare
    mark = next(filter(None, map(_decimal_mark, texts.values())), None)
    numbers: list[float | None] = [None if i in texts else row.cells.get(column) for i, row in enumerate(rows)]
    for index, text in texts.items():
        own = mark or _assumed_mark(text, decimal_comma, whole and scales[index] == 1)
        grouping = "." if own == "," else ","
        fits = own and re.fullmatch(
            rf"[+-]?(\d*|\d{{1,3}}([{grouping}]\d{{2,3}})*[{grouping}]\d{{3}})([{own}]\d*)?([eE].*)?", text
        )
        if not (own and fits):
            cause = "unlike the rest of its column" if own else "and its mark may be for decimals or for thousands"
            raise rows[index].error(f"`{column}` is {text}, {cause}. Write numbers as 1234.5.")
        numbers[index] = float(scales[index] * Decimal(text.replace(grouping, "").replace(own, ".")))
    return numbers


def _decimal_mark(text: str) -> str | None:
    """The decimal mark of the column, if this one number settles it."""
    marks = re.findall(r"[.,]", text)
    if len(marks) > 1:
        return marks[-1] if len(set(marks)) > 1 else {".": ",", ",": "."}[marks[0]]
    return marks[0] if marks and not re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", text) else None


def _assumed_mark(text: str, decimal_comma: bool, whole: bool) -> str | None:
    if whole or not re.search(r"[.,]", text):
        return "," if "." in text else "."
    usual = "," if decimal_comma else "."
    return usual if usual in text else None


def read_dates(rows: Sequence[Row], column: str) -> list[datetime.date]:
    texts = [row.text(column) for row in rows]
    readings = [[_date(text, day_first) for text in texts] for day_first in (True, False)]
    days = max(readings, key=lambda each: sum(map(bool, each)))
    for row, text, day in zip(rows, texts, days, strict=True):
        if day is None:
            raise row.error(f"`{column}` is {text[:40]!r}, which is not a date like the rest. Write it as 2024-01-31.")
    for row, text, one, other in zip(rows, texts, *readings, strict=True):
        if all(map(all, readings)) and one != other:
            raise row.error(
                f"`{column}` is {text}, and either the day or the month may be first. Write {one} or {other}."
            )
    return [day for day in days if day]


def _date(text: str, day_first: bool) -> datetime.date | None:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if found := NUMERIC_DATE.fullmatch(text):
            first, second, third = (int(found[group]) for group in (1, 3, 4))
            if len(found[1]) == 4:
                return datetime.date(first, second, third)
            year = third if third > 99 else third + (2000 if third < 69 else 1900)
            return datetime.date(year, second, first) if day_first else datetime.date(year, first, second)
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            return SPREADSHEET_EPOCH + datetime.timedelta(int(text[:5]))
        if re.fullmatch(r"\d{9,13}", text):
            return datetime.datetime.fromtimestamp(int(text) / (1000 if len(text) > 10 else 1), datetime.UTC).date()
        # A part that the text lacks would come from the default, and so differ between these two.
        defaults = datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3)
        one, other = (parser.parse(text, default=each, ignoretz=True).date() for each in defaults)
        return one if one == other else None
    return None
