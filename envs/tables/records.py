"""The records that every reader of tables returns, and the options that it takes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from envs.core.assumptions import Assumption
from envs.core.errors import EnvlabError
from envs.core.tasks import TEST_SPLITS

MAX_ROWS = 200_000
MAX_QUOTED_CHARS = 40
UNNAMED = "unnamed"  # the title of a first column that has none
BARE_COLUMN = "unnamed_id"  # the title of a single column with no header
_PLAIN = str.maketrans({"\r": "\n", "\0": None, "\u00a0": " ", "\u202f": " "})


class DataError(EnvlabError):
    """A table cannot be read, or a row of it cannot be used."""


@dataclass(frozen=True)
class Row:
    """One row of a table, with its cells by column name."""

    location: str  # where the user finds it, such as "issues.csv, row 7"
    cells: dict[str, Any]

    def error(self, cause: str) -> DataError:
        """An error that names this row, for the caller to raise."""
        return DataError(f"{self.location}: {cause}")

    def text(self, column: str) -> str:
        """The cell as tidied text, which is empty if the row has no such cell."""
        value = self.cells.get(column)
        return "" if value is None else tidy(str(value))

    def quoted(self, column: str) -> str:
        """The start of the cell in quotes, for a message."""
        return repr(self.text(column)[:MAX_QUOTED_CHARS])


@dataclass(frozen=True)
class Sheet:
    """A table's rows. An empty cell is left out of its row."""

    header: list[str]
    rows: list[Row]
    titles: dict[str, str] = field(default_factory=dict, kw_only=True)  # the file's own, each with its name in `header`
    typed: bool = True  # false where every cell is text, as in CSV
    decimal_comma: bool = False  # whether the file's form suggests it
    dropped: Counter[bool] = field(default_factory=Counter)  # rows counted and not kept, by whether they are held out
    assumptions: list[Assumption] = field(default_factory=list)


@dataclass(frozen=True)
class ReadOptions:
    """What a reader of files needs to know of the settings."""

    is_header: Callable[[list[str]], bool]  # whether a row holds the names that are wanted
    encoding: str | None = None
    limit: int | None = None  # `env.rows`
    split_column: str = "split"
    unconverted: frozenset[str] = frozenset()  # plain names of the columns that stay as they are stored


def collect(rows: Iterable[Row], options: ReadOptions) -> tuple[list[Row], Counter[bool]]:
    """Keeps the first rows of each split and counts the others, so that a long file fits in memory.

    Returns the `rows` and the `dropped` of a `Sheet`.
    """
    capacity = max(options.limit or 0, MAX_ROWS + 1)
    kept: list[Row] = []
    seen: Counter[bool] = Counter()
    split_title = None  # The rows of a JSON file may differ in their keys, so any row may bring it.
    checked: set[str] = set()
    for row in rows:
        for title in row.cells.keys() - checked:
            checked.add(title)
            if plain_name(title) == plain_name(options.split_column):
                split_title = title
        held_out = split_title is not None and plain_name(row.text(split_title)) in TEST_SPLITS
        seen[held_out] += 1
        if seen[held_out] <= capacity:
            kept.append(row)
        elif split_title is None or options.limit is None:
            break  # Only the shares of the splits would need a full count.
    return kept, seen - Counter({True: capacity, False: capacity})


def tidy(text: str) -> str:
    """Text without padding, no-break spaces or separate accents."""
    if text.isascii() and text.isprintable():
        return text.strip()
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").translate(_PLAIN).strip()


def plain_name(header: str) -> str:
    """A title in lower case with underscores, so that `Adj Close`, `adj-close` and `ADJ_CLOSE` are one name."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", header).casefold()).strip("_")
