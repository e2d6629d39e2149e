"""`env.tasks` as a table: each row holds the reset arguments of one task."""

import contextlib
import json
import re
import unicodedata
from typing import Any

from envs.data.cells import bare_number, read_numbers
from envs.data.records import Sheet
from envs.data.table import column, is_held_out, limited, read_table, split_rows
from envs.spec import EnvSpec
from envs.tasks import Arguments

# Among numbers these are a fault to report, and no reason to read the column as text.
NOT_A_NUMBER = re.compile(r"nan|-?inf(inity)?|#?n/?a|null|#\S+[!?]", re.IGNORECASE)


def with_task_rows(spec: EnvSpec) -> EnvSpec:
    """The settings with each table of tasks replaced by its rows."""
    changes: dict[str, list[Arguments]] = {}
    if isinstance(spec.eval_tasks, str):
        changes["eval_tasks"] = _read(spec.eval_tasks, spec)[1]
    if isinstance(spec.tasks, str):
        sheet, tasks = _read(spec.tasks, spec)
        changes["tasks"] = tasks
        if "split" in sheet.header and any(map(is_held_out, sheet.rows)):
            split = split_rows(spec.tasks, sheet.rows, tasks.__getitem__)
            changes["tasks"] = [tasks[number] for number in split.train]
            changes |= {} if spec.eval_tasks else {"eval_tasks": [tasks[number] for number in split.test]}
    return spec.model_copy(update=changes)


def _read(source: str, spec: EnvSpec) -> tuple[Sheet, list[Arguments]]:
    if spec.data:
        spec = spec.model_copy(update={"columns": {}, "rows": None})  # They describe the data.
    mapped = [column(name) for name in spec.columns if name != "split"]
    sheet = read_table(source, mapped, spec, keep_others=True)
    sheet = Sheet(sheet.header, limited(sheet.rows, spec.rows), sheet.typed, sheet.decimal_comma)
    columns = {name: _values(sheet, name) for name in sorted(sheet.header) if name != "split"}
    return sheet, [
        {name: values[index] for name, values in columns.items() if values[index] is not None}
        for index in range(len(sheet.rows))
    ]


def _values(sheet: Sheet, name: str) -> list[Any]:
    """A column of text becomes numbers, flags or JSON if all of it reads so. An id such as 007 stays text."""
    cells = [row.cells.get(name) for row in sheet.rows]
    texts = [cell for cell in cells if cell is not None]
    if sheet.typed:
        return cells
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,30})", text) for text in texts):
        return [cell and int(cell) for cell in cells]
    if any(map(_is_number, texts)) and all(_is_number(text) or NOT_A_NUMBER.fullmatch(text) for text in texts):
        numbers = read_numbers(sheet.rows, name, sheet.decimal_comma)
        if len(set(numbers)) < len(set(cells)) and all(re.fullmatch(r"\d+\.\d+", text) for text in texts):
            return cells  # Versions, such as 3.1 and 3.10.
        whole = all(number == int(number) for number in numbers if number)
        return [int(number) if whole and number is not None else number for number in numbers]
    if all(text.lower() in ("true", "false") for text in texts):
        return [cell and cell.lower() == "true" for cell in cells]
    if all(text[0] in "[{" for text in texts):
        with contextlib.suppress(ValueError, RecursionError):
            return [cell and json.loads(cell) for cell in cells]
    return cells


def _is_number(text: str) -> bool:
    """Stricter than for prices: `ABC1`, `1.2.3` and `3 4` are a task's text."""
    plain = r"[+-]?(0|[1-9]\d*|[1-9]\d{0,2}([., ]\d{3})+)([.,]\d+)?([eE][+-]?\d+)?"
    return bool(re.fullmatch(plain, unicodedata.normalize("NFKC", text)) and bare_number(text))
