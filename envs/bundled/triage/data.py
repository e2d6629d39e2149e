"""The user's own issues. Each is an episode of one turn, so that held-out issues are independent tasks."""

import re
import unicodedata
from collections import Counter
from typing import Any, Literal

from openenv.core.env_server import Action
from pydantic import create_model

from envs.bundled.base import Data
from envs.bundled.triage.queue import Item
from envs.data.records import DataError, Row
from envs.data.table import column, limited, read_table, split_rows
from envs.spec import EnvSpec

COLUMNS = (
    column("title summary subject issue_title", "required"),
    column("body description text issue_body", "expected"),
    column("label labels category type", "required"),
)
MOST_LABELS = 100


def read_issues(source: str, spec: EnvSpec) -> Data:
    rows = limited(read_table(source, COLUMNS, spec).rows, spec.rows)
    given = list(map(_label, rows))
    # `Bug` and `bug` are one label, spelled as most rows spell it.
    spellings = {label.casefold(): label for label, _ in reversed(Counter(sorted(given)).most_common())}
    labels = sorted(spellings.values())
    if not 2 <= len(labels) <= MOST_LABELS:
        raise DataError(
            f"{source} has {len(labels)} distinct labels, and triage takes 2 to {MOST_LABELS}. "
            "Set `env.columns.label` to the column that holds them."
        )
    issues = list(map(_issue, rows))
    queues = [
        [Item("own", {"issue": issue}, {"action_type": "label", "label": spellings[label.casefold()]})]
        for issue, label in zip(issues, given, strict=True)
    ]
    fields: dict[str, Any] = {"action_type": Literal["label"], "label": Literal[tuple(labels)]}
    action = create_model("LabelAction", __base__=Action, **fields)
    return Data(queues, split_rows(source, rows, issues.__getitem__), action, "Give each issue its label.")


def _issue(row: Row) -> str:
    if not (text := f"{row.text('title')}\n{row.text('body')}".strip()):
        raise row.error("it has neither a title nor a body.")
    return text


def _label(row: Row) -> str:
    """A tracker's export may hold a list of labels, each perhaps an object with a name."""
    given = row.cells.get("label", [])
    if isinstance(given, str):
        given = [name for part in re.split(r"[,;]", given.strip("[]")) if (name := part.strip("'\" "))]
    names = [
        each.get("name") if isinstance(each, dict) else each for each in (given if isinstance(given, list) else [given])
    ]
    if len(names) != 1 or names[0] is None:
        raise row.error(f"it has {len(names) or 'no'} labels, and an issue needs one. Mend or remove the row.")
    return " ".join(unicodedata.normalize("NFKC", str(names[0])).split()).removesuffix(".")
