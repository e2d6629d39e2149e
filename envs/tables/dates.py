"""Columns of dates. dateutil parses each cell; a column must follow one order, and an ambiguous one is refused."""

import datetime
import re
from collections.abc import Sequence

from dateutil import parser

from envs.tables.records import Row

DAY_OR_MONTH_FIRST = re.compile(r"(\d{1,2})[./-] ?\d{1,2}[./-]")
SPREADSHEET_SERIAL = re.compile(r"(\d{5})([.,]\d+)?")
SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
UNIX_TIME = re.compile(r"\d{9,13}")
MAX_DIGITS_OF_SECONDS = 10
# A part that the text lacks comes from the default, and so differs between these two.
DEFAULTS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))


class _PosixYears(parser.parserinfo):
    """Two-digit years run from 1969 to 2068, and do not depend on today's date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if century_specified or year > 99:
            return year
        return year + (2000 if year < 69 else 1900)


_PARSER = parser.parser(_PosixYears())


def read_dates(rows: Sequence[Row], column: str) -> list[datetime.date]:
    """The date of each row. The whole column is read day first or month first, whichever fits."""
    texts = [row.text(column) for row in rows]
    day_first = [_date(text, day_first=True) for text in texts]
    month_first = [_date(text, day_first=False) for text in texts]
    days = min(day_first, month_first, key=lambda reading: reading.count(None))
    if None in days:
        index = days.index(None)
        raise rows[index].error(
            f"`{column}` is {rows[index].quoted(column)}, which is not a date like the rest. Write it as 2024-01-31."
        )
    if all(day_first) and all(month_first):
        for row, text, one, other in zip(rows, texts, day_first, month_first, strict=True):
            if one != other:
                raise row.error(
                    f"`{column}` is {text}, and either the day or the month may be first. Write {one} or {other}."
                )
    return [day for day in days if day]


def _date(text: str, day_first: bool) -> datetime.date | None:
    """The date that the text spells in this order, or None."""
    if serial := SPREADSHEET_SERIAL.fullmatch(text):
        return SPREADSHEET_EPOCH + datetime.timedelta(int(serial[1]))
    if UNIX_TIME.fullmatch(text):
        is_milliseconds = len(text) > MAX_DIGITS_OF_SECONDS
        seconds = int(text) / 1000 if is_milliseconds else int(text)
        return datetime.datetime.fromtimestamp(seconds, datetime.UTC).date()
    leading = DAY_OR_MONTH_FIRST.match(text)
    try:
        one, other = (
            _PARSER.parse(text, default, ignoretz=True, dayfirst=day_first and bool(leading)).date()
            for default in DEFAULTS
        )
    except (ValueError, OverflowError):
        return None
    # dateutil takes the order as a hint, and swaps it where it does not fit.
    is_swapped = leading and int(leading[1]) != (one.day if day_first else one.month)
    return one if one == other and not is_swapped else None
