"""What a file holds before anything is made of it."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from envs.errors import EnvlabError

MOST_ROWS = 200_000
UNNAMED = "unnamed"  # the title of a first column that has none
_PLAIN = str.maketrans({"\r": "\n", "\0": None, "\u00a0": " ", "\u202f": " "})


class DataError(EnvlabError):
    """A table cannot be read, or a row of it cannot be used."""


@dataclass(frozen=True)
class Row:
    place: str  # where the user finds it, such as "issues.csv, row 7"
    cells: dict[str, Any]

    def error(self, cause: str) -> DataError:
        return DataError(f"{self.place}: {cause}")

    def text(self, column: str) -> str:
        value = self.cells.get(column)
        return "" if value is None else tidy(str(value))


@dataclass(frozen=True)
class Sheet:
    """`typed` is false where every cell is text, as in CSV. An empty cell is left out of its row."""

    header: list[str]
    rows: list[Row]
    typed: bool = True
    decimal_comma: bool = False  # whether the file's form suggests it


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").translate(_PLAIN).strip()


def plain_name(header: str) -> str:
    """`Adj Close`, `adj-close` and `ADJ_CLOSE` are one name."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", header).casefold()).strip("_")
