"""The `ClassLabel` columns of a Hugging Face dataset store numbers. This puts their names back."""

import json
from dataclasses import replace
from typing import Any

from envs.core.assumptions import Assumption
from envs.tables.records import ReadOptions, Row, Sheet, plain_name

ClassNames = dict[str, list[str]]  # for each column, its classes in order
UNLABELLED = -1


def class_names_in_features(features: dict[str, Any]) -> ClassNames:
    """The class names in features as `datasets` writes them in JSON. A cell holds one class, or a list of them."""
    names = {}
    for column, feature in features.items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            names[column] = inner["names"]
    return names


def class_names_in_parquet(metadata: dict[bytes, bytes] | None) -> ClassNames:
    """The class names that `datasets` stores in a Parquet file's metadata."""
    try:
        return class_names_in_features(json.loads((metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}  # Another program wrote the file.


def class_names_in_card(card: dict[str, Any], subset: str) -> ClassNames:
    """The class names in the YAML at the top of a dataset's README, which describes each subset."""
    described = card.get("dataset_info", [])
    if isinstance(described, list):
        described = next((each for each in described if each.get("config_name") == (subset or "default")), {})
    names = {}
    for feature in described.get("features", []):
        kind = feature.get("dtype") or feature.get("sequence") or feature.get("list")
        if isinstance(kind, dict) and "class_label" in kind:
            classes = kind["class_label"]["names"]
            in_order = [classes[key] for key in sorted(classes, key=int)] if isinstance(classes, dict) else classes
            names[feature["name"]] = list(map(str, in_order))
    return names


def with_class_names(sheet: Sheet, names: ClassNames, options: ReadOptions) -> Sheet:
    """The sheet with each class's name in place of its number. A row without a class loses the cell."""
    numbered = {
        column: classes
        for column, classes in names.items()
        if plain_name(column) not in options.unconverted and _holds_numbers(sheet, column, classes)
    }
    if not numbered:
        return sheet
    rows = []
    for row in sheet.rows:
        cells = {key: _named(cell, numbered[key]) if key in numbered else cell for key, cell in row.cells.items()}
        rows.append(Row(row.location, {key: cell for key, cell in cells.items() if cell is not None}))
    assumptions = [
        Assumption(
            kind="column",
            subject=column,
            detail=f"Its numbers become the dataset's class names, such as {classes[0]!r} for 0.",
            undo=f"Add {column} to `env.text_columns` to keep the numbers.",
        )
        for column, classes in numbered.items()
    ]
    return replace(sheet, rows=rows, assumptions=sheet.assumptions + assumptions)


def _holds_numbers(sheet: Sheet, column: str, classes: list[str]) -> bool:
    """Whether all the column's cells are numbers of classes. A CSV file may hold the names already."""
    cells = [row.cells[column] for row in sheet.rows if column in row.cells]
    values = [value for cell in cells for value in (cell if isinstance(cell, list) else [cell])]
    if all(value in classes for value in values):
        return False
    return set(map(str, values)) <= set(map(str, range(UNLABELLED, len(classes))))


def _named(cell: Any, classes: list[str]) -> Any:
    if isinstance(cell, list):
        return [_named(each, classes) for each in cell]
    return None if int(cell) == UNLABELLED else classes[int(cell)]
