"""The ways in which a listed task can be turned into reset arguments."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from envs.core.tasks import Arguments
from envs.sources.discovery.tasks.listings import ID_KEYS, ListedTask


@dataclass(frozen=True)
class TaskEncoding:
    """Sends a task as `{argument: id}`, as `{"split": ..., "index": ...}`, or as its whole row."""

    form: Literal["id", "index", "row"]
    argument: str = "task_id"
    column: str | None = None  # the row's key that holds the id, if it is not the likeliest one
    as_integer: bool = False

    def id_of(self, task: ListedTask) -> Any:
        value: Any = task.row.get(self.column) if self.column else task.id
        return int(value) if self.as_integer else value

    def arguments(self, task: ListedTask) -> Arguments:
        if self.form == "index":
            return {"split": task.split, "index": task.index}
        if self.form == "row":
            return task.row
        return {self.argument: self.id_of(task)}


def id_encodings(tasks: list[ListedTask]) -> list[TaskEncoding]:
    """An encoding for each column that may hold the ids, the likeliest first. Digits are also tried as integers."""
    columns = [key for key in ID_KEYS if key in tasks[0].row]
    encodings = []
    seen_ids = []
    for column in (None, *columns):
        encoding = TaskEncoding("id", column=column)
        ids = [encoding.id_of(task) for task in tasks]
        if ids in seen_ids or not all(isinstance(task_id, str | int) for task_id in ids):
            continue
        if column and len(set(ids)) == 1:
            continue
        seen_ids.append(ids)
        encodings.append(encoding)
        if all(isinstance(task_id, str) and task_id.isdecimal() for task_id in ids):
            encodings.append(replace(encoding, as_integer=True))
    return encodings
