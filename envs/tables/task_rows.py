"""`env.tasks` as a table: each row holds the reset arguments of one task."""

import re
from dataclasses import dataclass

from envs.core.assumptions import Assumption
from envs.core.spec import EnvSpec, TaskRow
from envs.tables.records import BARE_COLUMN, DataError, Sheet, plain_name
from envs.tables.splits import describe_split, is_held_out, limit_rows, split_rows
from envs.tables.table import Column, read_table
from envs.tables.task_cells import Converted, convert

FOOTER = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


@dataclass(frozen=True)
class _Table:
    sheet: Sheet
    tasks: list[TaskRow]  # one for each row of the sheet
    assumptions: list[Assumption]


def with_task_rows(spec: EnvSpec) -> EnvSpec:
    """The settings with each table of tasks replaced by its rows."""
    return read_task_rows(spec)[0]


def read_task_rows(spec: EnvSpec) -> tuple[EnvSpec, list[Assumption]]:
    """The settings with each table of tasks replaced by its rows, and what was assumed in reading them."""
    sources = {"tasks": spec.tasks, "eval_tasks": spec.eval_tasks}
    tables = {setting: _read(source, spec) for setting, source in sources.items() if isinstance(source, str)}
    _require_text_columns(spec, list(tables.values()))
    changes = {setting: table.tasks for setting, table in tables.items()}
    assumptions = [each for table in tables.values() for each in table.assumptions]
    table = tables.get("tasks")
    if table and "split" in table.sheet.header and any(map(is_held_out, table.sheet.rows)):
        split = split_rows(str(spec.tasks), table.sheet.rows, contents=table.tasks)
        changes["tasks"] = [table.tasks[number] for number in split.train]
        if spec.eval_tasks:
            detail = f"Not used: the {len(split.test):,} held-out rows of `env.tasks`, since `env.eval_tasks` is set."
            undo = "Unset `env.eval_tasks`."
            assumptions.append(Assumption(kind="tasks", subject="held-out tasks", detail=detail, undo=undo))
        else:
            changes["eval_tasks"] = [table.tasks[number] for number in split.test]
            assumptions.append(describe_split(split))
    return spec.model_copy(update=changes), list(dict.fromkeys(assumptions))


def _read(source: str, spec: EnvSpec) -> _Table:
    """Reads one table, and makes a task of each row."""
    if spec.data:
        spec = spec.model_copy(update={"columns": {}, "rows": None})  # They are meant for `env.data`.
    mapped = [Column(name) for name in spec.columns if name != "split"]
    sheet = limit_rows(read_table(source, mapped, spec, keep_others=True), spec.rows)
    columns = {name: typed_column(sheet, name, spec) for name in sorted(sheet.header) if name != "split"}
    assumptions = sheet.assumptions + [each.assumption for each in columns.values() if each.assumption]
    assumptions += _footer_assumptions(sheet)
    tasks: list[TaskRow]
    if sheet.header == [BARE_COLUMN]:
        # A bare list holds ids, which are whole numbers or text.
        values = zip(columns[BARE_COLUMN].values, sheet.rows, strict=True)
        tasks = [value if type(value) in (int, str) else row.text(BARE_COLUMN) for value, row in values]
    else:
        tasks = []
        for index in range(len(sheet.rows)):
            cells = {name: column.values[index] for name, column in columns.items()}
            tasks.append({name: value for name, value in cells.items() if value is not None})
    return _Table(sheet, tasks, assumptions)


def typed_column(sheet: Sheet, name: str, spec: EnvSpec) -> Converted:
    """A column's values. Text is converted, unless the file has types of its own or the user has said not to."""
    if sheet.typed or plain_name(name) in map(plain_name, spec.text_columns):
        return Converted([row.cells.get(name) for row in sheet.rows])
    return convert(sheet, name)


def _footer_assumptions(sheet: Sheet) -> list[Assumption]:
    """Points out a last row that looks like a spreadsheet's total."""
    last = sheet.rows[-1]
    opening = last.text(next(iter(last.cells), ""))
    if sheet.typed or not FOOTER.fullmatch(opening):
        return []
    detail = f"The last row, {opening!r}, is a task like the others."
    return [Assumption(kind="tasks", subject=last.location, detail=detail, undo="Remove it, or lower `env.rows`.")]


def _require_text_columns(spec: EnvSpec, tables: list[_Table]) -> None:
    """Refuses a misspelt name, which would leave its column converted."""
    header = list(dict.fromkeys(name for table in tables for name in table.sheet.header))
    missing = [name for name in spec.text_columns if plain_name(name) not in map(plain_name, header)]
    if tables and missing and not spec.data:
        raise DataError(f"`env.text_columns` names `{missing[0]}`, but the columns are: {', '.join(header)[:300]}.")
