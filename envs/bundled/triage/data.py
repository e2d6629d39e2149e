"""Reads the user's own issues. Each is an episode of one turn, so that held-out issues are independent tasks."""

import re
import unicodedata
from collections import Counter
from typing import Any, Literal

from openenv.core.env_server import Action
from pydantic import create_model

from envs.bundled.base import UserData
from envs.bundled.triage.queue import Item
from envs.core.spec import EnvSpec
from envs.tables.records import DataError, Row
from envs.tables.splits import describe_split, labelled_rows, limit_rows, split_rows
from envs.tables.table import Column, read_table

COLUMNS = (
    Column("title", aliases=("summary", "subject", "issue_title"), need="required"),
    Column("body", aliases=("description", "text", "issue_body"), need="expected"),
    Column("label", aliases=("labels", "category", "type"), need="required"),
)
MIN_LABELS = 2
MAX_LABELS = 100


def read_issues(source: str, spec: EnvSpec) -> UserData:
    """One task for each labelled issue. The only action is `label`, with the file's labels as its choices."""
    sheet = read_table(source, COLUMNS, spec)
    sheet = labelled_rows(sheet, "label", lambda row: bool(_labels_in_cell(row)), spec)
    sheet = limit_rows(sheet, spec.rows)

    labels = _with_usual_spelling([_label(row) for row in sheet.rows])
    choices = sorted(set(labels))
    if not MIN_LABELS <= len(choices) <= MAX_LABELS:
        raise DataError(
            f"{source} has {len(choices)} distinct labels, and triage takes {MIN_LABELS} to {MAX_LABELS}. "
            "Set `env.columns.label` to the column that holds them."
        )
    issues = [_issue(row) for row in sheet.rows]
    queues = [
        [Item("own", shown={"issue": issue}, answer={"action_type": "label", "label": label})]
        for issue, label in zip(issues, labels, strict=True)
    ]
    split = split_rows(source, sheet.rows, contents=issues)
    return UserData(
        queues,
        split,
        action_type=_label_action(choices),
        goal="Give each issue its label.",
        assumptions=[*sheet.assumptions, describe_split(split)],
    )


def _label_action(choices: list[str]) -> type[Action]:
    fields: dict[str, Any] = {"action_type": Literal["label"], "label": Literal[tuple(choices)]}
    return create_model("LabelAction", __base__=Action, **fields)


def _with_usual_spelling(labels: list[str]) -> list[str]:
    """Makes one label of `Bug` and `bug`, spelled as most rows spell it."""
    usual: dict[str, str] = {}
    # Sorted, so that the order of the rows does not break a tie.
    for label, _ in Counter(sorted(labels)).most_common():
        usual.setdefault(label.casefold(), label)
    return [usual[label.casefold()] for label in labels]


def _issue(row: Row) -> str:
    text = f"{row.text('title')}\n{row.text('body')}".strip()
    if not text:
        raise row.error("it has neither a title nor a body.")
    return text


def _label(row: Row) -> str:
    """The row's one label, without extra spaces or a final full stop."""
    labels = _labels_in_cell(row)
    if len(labels) > 1:
        raise row.error(f"it has {len(labels)} labels, and an issue needs one. Mend or remove the row.")
    if labels[0] is None:
        raise row.error("its label has no `name`. Mend or remove the row.")
    words = unicodedata.normalize("NFKC", str(labels[0])).split()
    return " ".join(words).removesuffix(".")


def _labels_in_cell(row: Row) -> list[Any]:
    """All labels of the row. A tracker's export may list them, as text or as objects with a `name`."""
    cell = row.cells.get("label", [])
    if isinstance(cell, str):
        names = [piece.strip("'\" ") for piece in re.split(r"[,;]", cell.strip("[]"))]
        return [name for name in names if name]
    entries = cell if isinstance(cell, list) else [cell]
    return [entry.get("name") if isinstance(entry, dict) else entry for entry in entries]
