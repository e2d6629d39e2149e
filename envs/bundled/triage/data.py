"""The user's own issues. Each is an episode of one turn, so that held-out issues are independent tasks."""

import re
import unicodedata
from collections import Counter
from typing import Any, Literal

from openenv.core.env_server import Action
from pydantic import create_model

from envs.bundled.base import Data
from envs.bundled.triage.queue import Item
from envs.core.spec import EnvSpec
from envs.tables.records import DataError, Row
from envs.tables.splits import describe, labelled, limited, split_rows
from envs.tables.table import column, read_table

COLUMNS = (
    column("title summary subject issue_title", "required"),
    column("body description text issue_body", "expected"),
    column("label labels category type", "required"),
)
MAX_LABELS = 100


def read_issues(source: str, spec: EnvSpec) -> Data:
    sheet = labelled(read_table(source, COLUMNS, spec), "label", lambda row: bool(_labels(row)), spec)
    sheet = limited(sheet, spec.rows)
    rows = sheet.rows
    given = list(map(_label, rows))
    # `Bug` and `bug` are one label, spelled as most rows spell it.
    spellings = {label.casefold(): label for label, _ in reversed(Counter(sorted(given)).most_common())}
    labels = sorted(spellings.values())
    if not 2 <= len(labels) <= MAX_LABELS:
        raise DataError(
            f"{source} has {len(labels)} distinct labels, and triage takes 2 to {MAX_LABELS}. "
            "Set `env.columns.label` to the column that holds them."
        )
    issues = list(map(_issue, rows))
    queues = [
        [Item("own", {"issue": issue}, {"action_type": "label", "label": spellings[label.casefold()]})]
        for issue, label in zip(issues, given, strict=True)
    ]
    fields: dict[str, Any] = {"action_type": Literal["label"], "label": Literal[tuple(labels)]}
    action = create_model("LabelAction", __base__=Action, **fields)
    split = split_rows(source, rows, issues.__getitem__)
    assumptions = [*sheet.assumptions, describe(split)]
    return Data(queues, split, action, "Give each issue its label.", assumptions=assumptions)


def _issue(row: Row) -> str:
    if not (text := f"{row.text('title')}\n{row.text('body')}".strip()):
        raise row.error("it has neither a title nor a body.")
    return text


def _labels(row: Row) -> list[Any]:
    """A tracker's export may hold a list of labels, each perhaps an object with a name."""
    given = row.cells.get("label", [])
    if isinstance(given, str):
        given = [name for part in re.split(r"[,;]", given.strip("[]")) if (name := part.strip("'\" "))]
    listed = given if isinstance(given, list) else [given]
    return [each.get("name") if isinstance(each, dict) else each for each in listed]


def _label(row: Row) -> str:
    names = _labels(row)
    if len(names) > 1:
        raise row.error(f"it has {len(names)} labels, and an issue needs one. Mend or remove the row.")
    if names[0] is None:
        raise row.error("its label has no `name`. Mend or remove the row.")
    return " ".join(unicodedata.normalize("NFKC", str(names[0])).split()).removesuffix(".")
