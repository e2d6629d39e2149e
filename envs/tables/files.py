"""Reads a file into a sheet, by the reader of its format."""

import os
import re
from pathlib import Path

from envs.core.assumptions import Assumption
from envs.core.spec import HUB_DATASET, TABLE_ENDINGS
from envs.tables.delimited import read_delimited
from envs.tables.objects import read_json, read_parquet
from envs.tables.records import DataError, ReadOptions, Sheet
from envs.tables.text import decode
from envs.tables.workbook import read_workbook

MAX_BYTES = 512 * 2**20
ZIP = b"PK\x03\x04"
OLD_EXCEL = b"\xd0\xcf\x11\xe0"
GZIP = b"\x1f\x8b"
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def local_path(source: str) -> Path | None:
    """The file that a source names, or None for a dataset on the Hub."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        return path.resolve()
    if source.lower().endswith((*TABLE_ENDINGS, ".xlsx", ".txt")) or not HUB_DATASET.fullmatch(source):
        raise DataError(
            f"There is no file {source}. Give a CSV, TSV, Excel, JSON or Parquet file, or a Hub dataset's id."
        )
    return None


def read_file(path: Path, name: str, options: ReadOptions) -> Sheet:
    """Reads a file, whose format is told by its first bytes or its name. `name` is what messages call it."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{name} is larger than {MAX_BYTES // 2**20} MB. Save a part of it.")
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}.") from None
    if data.startswith(b"PAR1") or name.lower().endswith(".parquet"):
        return read_parquet(name, path, options)
    if data.startswith(ZIP):
        return read_workbook(name, data, options)
    if data.startswith((OLD_EXCEL, GZIP)):
        raise DataError(f"{name} is an archive, or an old or locked workbook. Save the table as CSV or .xlsx.")
    text = decode(name, data, options.encoding, remedy="Save the file as UTF-8, or set `env.encoding`.")
    is_json = name.lower().endswith((".json", ".jsonl", ".ndjson")) or JSON_START.match(text.content)
    read = read_json if is_json else read_delimited
    sheet = read(name, text.content, options)
    if text.guessed:
        sheet.assumptions.insert(0, _guessed_encoding(name, text.guessed, text.content))
    return sheet


def _guessed_encoding(name: str, encoding: str, content: str) -> Assumption:
    """Names the guessed encoding, with a word as it was read, so that the user can see whether it is right."""
    non_ascii_word = re.search(r"\w{0,12}[^\x00-\x7f]\w{0,12}", content)
    example = non_ascii_word[0] if non_ascii_word else None
    detail = f"It is not UTF-8, and is read as {encoding}, which gives {example!r}."
    return Assumption(kind="tasks", subject=name, detail=detail, undo="Set `env.encoding` if that text is wrong.")
