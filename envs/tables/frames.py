"""Reads a table that is given from Python: a DataFrame, an Arrow table or a `datasets.Dataset`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envs.tables.class_labels import class_names_in_features, with_class_names
from envs.tables.objects import read_objects
from envs.tables.records import MAX_ROWS, DataError, ReadOptions
from envs.tables.splits import is_held_out


@dataclass(frozen=True)
class FrameRows:
    """A frame's rows as reset arguments."""

    rows: list[dict[str, Any]]  # all of them, without the `split` column
    train: list[dict[str, Any]]
    test: list[dict[str, Any]]


def is_frame(value: Any) -> bool:
    """Whether the value is such a table. It is told by its attributes, so that none of the libraries is imported."""
    is_table = hasattr(value, "columns") or hasattr(value, "column_names")
    return is_table and hasattr(value, "shape") and not isinstance(value, dict)


def read_frame(name: str, frame: Any) -> FrameRows:
    """Reads the rows as those of a Parquet file: empty cells are left out, and `split` holds rows out."""
    if not 0 < len(frame) <= MAX_ROWS:
        raise DataError(f"{name} has {len(frame):,} rows. Give from 1 to {MAX_ROWS:,}.")
    options = ReadOptions(is_header=lambda titles: False)
    sheet = read_objects(name, enumerate(_records(frame), 1), options)
    if hasattr(frame, "column_names") and hasattr(frame, "features"):
        sheet = with_class_names(sheet, class_names_in_features(frame.features.to_dict()), options)
    result = FrameRows([], [], [])
    for row in sheet.rows:
        task = {key: cell for key, cell in row.cells.items() if key != "split"}
        split = result.test if "split" in sheet.header and is_held_out(row) else result.train
        split.append(task)
        result.rows.append(task)
    return result


def _records(frame: Any) -> list[dict[str, Any]]:
    if hasattr(frame, "notna"):  # pandas, whose several kinds of missing value all become None
        return frame.astype(object).where(frame.notna(), None).to_dict("records")
    if hasattr(frame, "to_dicts"):  # Polars
        return frame.to_dicts()
    return frame.to_pylist() if hasattr(frame, "to_pylist") else frame.to_list()


def is_splits(value: Any) -> bool:
    """Whether it is a `DatasetDict`, or any such mapping from a split's name to its table."""
    return (
        isinstance(value, Mapping) and bool(value) and all(is_frame(value[name]) and "." not in name for name in value)
    )


def write_frame(name: str, table: Any, path: Path) -> None:
    """Writes a frame, or a mapping of splits, as JSON Lines that read as the same rows."""
    if is_splits(table):
        splits = {split: read_frame(name, frame).rows for split, frame in table.items()}
    else:
        frame = read_frame(name, table)
        splits = {"train": frame.train, "test": frame.test}
    has_several = sum(map(bool, splits.values())) > 1
    with path.open("w", encoding="utf-8") as file:
        for split, rows in splits.items():
            file.writelines(json.dumps(row | {"split": split} if has_several else row) + "\n" for row in rows)
