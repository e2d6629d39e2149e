"""Reads JSON and Parquet, whose rows are objects with typed values."""

import datetime
import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from envs.core.payloads import clean
from envs.tables.class_labels import class_names_in_parquet, with_class_names
from envs.tables.records import DataError, ReadOptions, Row, Sheet, collect, tidy

SPLIT_WORD = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev|eval)(?![a-z])")
NOT_BLANK = re.compile(r"\S")


def read_json(name: str, text: str, options: ReadOptions) -> Sheet:
    """Reads a JSON document that holds all the rows, or JSON Lines with a document for each."""
    values = list(_documents(name, text))
    is_json_lines = name.lower().endswith((".jsonl", ".ndjson")) and all(isinstance(each, dict) for _, each in values)
    if len(values) == 1 and not is_json_lines:
        return read_objects(name, enumerate(_rows_of(values[0][1]), 1), options)
    return read_objects(name, values, options)


def _documents(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """Each JSON document of the text, with the line on which it starts."""
    decoder = json.JSONDecoder()
    line = 1
    end = 0
    while found := NOT_BLANK.search(text, end):
        line += text.count("\n", end, found.start())
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise DataError(f"{name}, row {error.lineno}: it is not valid JSON ({error.msg}).") from None
        except (RecursionError, ValueError):
            raise DataError(f"{name}, row {line}: it is nested too deeply, or a number is too long.") from None
        yield line, value
        line += text.count("\n", found.start(), end)


def _rows_of(document: Any) -> list[Any]:
    """The rows in a document: a list of them, such lists by split or under one key, or pandas' columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {key: rows for key, rows in document.items() if isinstance(rows, list) and rows}
    tables = {key: rows for key, rows in lists.items() if all(isinstance(row, dict) for row in rows)}
    if tables and all(SPLIT_WORD.fullmatch(key.lower()) for key in tables):
        return [{"split": key, **row} for key, rows in tables.items() for row in rows]
    if len(tables) == 1:
        return next(iter(tables.values()))
    if {"columns", "data"} <= set(lists) and all(isinstance(row, list) for row in lists["data"]):
        return [dict(zip(lists["columns"], row, strict=False)) for row in lists["data"]]
    columns = [list(each.values()) if isinstance(each, dict) else each for each in document.values()]
    if columns and all(isinstance(each, list) and len(each) == len(columns[0]) for each in columns):
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return [document]


def read_parquet(name: str, path: Path, options: ReadOptions) -> Sheet:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        rows = (row for batch in file.iter_batches() for row in batch.to_pylist())
        sheet = read_objects(name, enumerate(rows, 1), options)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name} is not a whole Parquet file: {error}") from None
    return with_class_names(sheet, class_names_in_parquet(file.schema_arrow.metadata), options)


def read_objects(name: str, numbered: Iterable[tuple[int, Any]], options: ReadOptions) -> Sheet:
    """Makes a sheet from objects with their row numbers. Its header is every key that occurs."""
    header: dict[str, None] = {}

    def rows() -> Iterator[Row]:
        for number, value in numbered:
            location = f"{name}, row {number}"
            cells = _cells(location, value)
            header.update(dict.fromkeys(cells))
            if filled := {key: cell for key, cell in cells.items() if cell not in (None, "")}:
                yield Row(location, filled)

    kept, dropped = collect(rows(), options)
    return Sheet(list(header), kept, dropped=dropped)


def _cells(location: str, value: Any) -> dict[str, Any]:
    """An object's fields, without those such as `__index_level_0__` that pandas adds."""
    if not isinstance(value, dict):
        raise DataError(f"{location}: it is {str(value)[:40]!r}, and a row must be an object with named fields.")
    try:
        return {tidy(str(key)): _plain(cell) for key, cell in clean(value).items() if not str(key).startswith("__")}
    except RecursionError as error:
        raise DataError(f"{location}: {error}.") from None


def _plain(value: Any) -> Any:
    """The value as JSON would hold it."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int | float) else str(value)
