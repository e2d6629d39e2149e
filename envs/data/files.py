"""Reads a file, or a dataset on the Hub, into a sheet."""

import datetime
import json
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from envs.connect.replies import clean
from envs.data.delimited import IsHeader, read_delimited
from envs.data.records import MOST_ROWS, DataError, Row, Sheet, tidy
from envs.spec import HUB_DATASET, TABLE_ENDINGS

MOST_BYTES = 512 * 2**20
SPLIT_IN_PATH = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev|eval)(?![a-z])")


def local_path(source: str) -> Path | None:
    """None for a dataset on the Hub."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        return path.resolve()
    if source.lower().endswith(TABLE_ENDINGS) or not HUB_DATASET.fullmatch(source):
        raise DataError(f"There is no file {source}. Give a CSV, TSV, JSON or Parquet file, or a Hub dataset's id.")
    return None


def read_sheet(source: str, is_header: IsHeader, limit: int | None) -> Sheet:
    path = local_path(source)
    return _read_file(path, path.name, is_header) if path else _read_dataset(source, is_header, limit)


def _read_file(path: Path, name: str, is_header: IsHeader) -> Sheet:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise DataError(f"{name} is larger than {MOST_BYTES // 2**20} MB. Save a part of it.")
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}.") from None
    if data.startswith(b"PAR1") or name.lower().endswith(".parquet"):
        return _read_parquet(name, path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise DataError(f"{name} is a workbook or an archive. Save the table as CSV.")
    text = _decode(name, data).replace("\r\n", "\n").replace("\r", "\n")
    if name.lower().endswith((".json", ".jsonl", ".ndjson")) or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _read_json(name, text)
    return read_delimited(name, text, is_header)


def _decode(name: str, data: bytes) -> str:
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        encodings = ["utf-32", "utf-16"] if data[2:4] == b"\0\0" else ["utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    else:
        encodings = ["utf-8-sig", "cp1252"]  # The second is what Excel means by CSV in the West.
    for encoding in encodings:
        try:
            return data.decode(encoding).rstrip("\x1a")
        except UnicodeDecodeError:
            continue
    raise DataError(f"{name} is not text in a known encoding. Save it as UTF-8.")


def _read_json(name: str, text: str) -> Sheet:
    """One document, or one a line."""
    decoder, values, line, end = json.JSONDecoder(), [], 1, 0
    while found := re.compile(r"\S").search(text, end):
        line += text.count("\n", end, found.start())
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise DataError(f"{name}, row {error.lineno}: it is not valid JSON ({error.msg}).") from None
        except (RecursionError, ValueError):
            raise DataError(f"{name}, row {line}: it is nested too deeply, or a number is too long.") from None
        values.append((f"{name}, row {line}", value))
        line += text.count("\n", found.start(), end)
    if len(values) == 1 and not (name.lower().endswith((".jsonl", ".ndjson")) and isinstance(values[0][1], dict)):
        values = [(f"{name}, row {number}", value) for number, value in enumerate(_listed(values[0][1]), 1)]
    return _sheet(values)


def _listed(document: Any) -> list[Any]:
    """A list of rows, such lists by split or under one key, or columns as pandas writes them."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {key: rows for key, rows in document.items() if isinstance(rows, list) and rows}
    tables = {key: rows for key, rows in lists.items() if all(isinstance(row, dict) for row in rows)}
    if tables and all(SPLIT_IN_PATH.fullmatch(key.lower()) for key in tables):
        return [{"split": key, **row} for key, rows in tables.items() for row in rows]
    if len(tables) == 1:
        return next(iter(tables.values()))
    if {"columns", "data"} <= set(lists) and all(isinstance(row, list) for row in lists["data"]):
        return [dict(zip(lists["columns"], row, strict=False)) for row in lists["data"]]
    columns = [list(each.values()) if isinstance(each, dict) else each for each in document.values()]
    if columns and all(isinstance(each, list) and len(each) == len(columns[0]) for each in columns):
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return [document]


def _read_parquet(name: str, path: Path) -> Sheet:
    import pyarrow
    import pyarrow.parquet

    rows: list[Any] = []
    try:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches():
            rows += batch.to_pylist()
            if len(rows) > MOST_ROWS:
                break
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name} is not a whole Parquet file: {error}") from None
    return _sheet((f"{name}, row {number}", row) for number, row in enumerate(rows, 1))


def _sheet(values: Iterable[tuple[str, Any]]) -> Sheet:
    header: dict[str, None] = {}
    rows = []
    for place, value in values:
        if not isinstance(value, dict):
            raise DataError(f"{place}: it is {str(value)[:40]!r}, and a row must be an object with named fields.")
        try:
            cells = {
                tidy(str(key)): _plain(cell) for key, cell in clean(value).items() if not str(key).startswith("__")
            }
        except RecursionError as error:
            raise DataError(f"{place}: {error}.") from None
        header |= dict.fromkeys(cells)
        rows.append(Row(place, {key: cell for key, cell in cells.items() if cell not in (None, "")}))
    return Sheet(list(header), [row for row in rows if row.cells])


def _plain(value: Any) -> Any:
    """As JSON would hold it."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _read_dataset(source: str, is_header: IsHeader, limit: int | None) -> Sheet:
    """The files of `owner/name`, or of its folder `owner/name/subset`. A file's path names its split."""
    from huggingface_hub import HfApi
    from huggingface_hub.utils import disable_progress_bars

    owner, name, *subset = source.removeprefix("hf://datasets/").strip("/").split("/", 2)
    api, repository = HfApi(endpoint=os.environ.get("HF_ENDPOINT")), f"{owner}/{name}"
    header: dict[str, None] = {}
    by_split: dict[str | None, list[Row]] = {}
    try:
        for file in _data_files(source, api.list_repo_files(repository, repo_type="dataset"), "".join(subset)):
            split = next(iter(SPLIT_IN_PATH.findall(file.lower())), None)
            if len(rows := by_split.setdefault(split, [])) < (limit or MOST_ROWS + 1):
                with disable_progress_bars():
                    path = api.hf_hub_download(repository, file, repo_type="dataset")
                sheet = _read_file(Path(path), f"{repository}/{file}", is_header)
                header |= dict.fromkeys(sheet.header)
                rows += sheet.rows
    except DataError:
        raise
    except Exception as error:
        raise DataError(
            f"There is no file {source}, and no dataset of that name could be read from the Hub. "
            "Check the spelling and the connection; a private dataset needs HF_TOKEN."
        ) from error
    if len(by_split) > 1:
        by_split.pop(None, None)  # Such as a file of unlabelled rows, or of all splits together.
    marked = len(by_split) > 1 and "split" not in header
    rows = [Row(r.place, r.cells | ({"split": s} if marked else {})) for s, some in by_split.items() for r in some]
    return Sheet([*header, *["split"] * marked], rows, sheet.typed, sheet.decimal_comma)


def _data_files(source: str, files: list[str], subset: str) -> list[str]:
    inside = [f for f in sorted(files) if f.startswith(f"{subset}/" if subset else "") and "dataset_info" not in f]
    chosen = next(filter(None, ([f for f in inside if f.lower().endswith(ending)] for ending in TABLE_ENDINGS)), [])
    if not chosen:
        raise DataError(f"The dataset {source} has no CSV, TSV, JSON or Parquet file.")
    folders = {"/".join(part for part in f.split("/")[:-1] if not SPLIT_IN_PATH.fullmatch(part)) for f in chosen}
    if len(folders) > 1 and not subset:
        raise DataError(f"The dataset {source} has several subsets. Name one, as in {source}/{max(folders)}.")
    return chosen
