"""The user's own diffs, with known findings or without."""

import contextlib
import json
import re
from typing import Any, get_args

from envs.bundled.base import Data
from envs.bundled.review.changes import Change, Defect
from envs.bundled.review.models import Kind, Severity
from envs.core.spec import EnvSpec
from envs.tables.records import DataError, Row, plain_name
from envs.tables.splits import describe, limited, split_rows
from envs.tables.table import column, read_table

COLUMNS = (
    column("diff patch", "required"),
    column("title"),
    column("findings"),
    column("file path"),
    column("line"),
    column("kind"),
    column("severity"),
    column("explanation"),
    column("test_log log"),
)
HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d+)(?:,\d+)? @@.*")


def read_diffs(source: str, spec: EnvSpec) -> Data:
    sheet = limited(read_table(source, COLUMNS, spec), spec.rows)
    known = bool({"findings", "line"} & set(sheet.header))
    if not (known or spec.judge):
        raise DataError(f"{source} has no `findings` or `line` column, so only a judge can score. Set `env.judge`.")
    by_diff: dict[str, list[Row]] = {}  # A diff with several findings may have a row for each.
    for row in sheet.rows:
        by_diff.setdefault(row.text("diff"), []).append(row)
    first_rows = [same[0] for same in by_diff.values()]
    changes = [_change(same, known) for same in by_diff.values()]
    split = split_rows(source, first_rows, lambda number: changes[number].diff)
    return Data(changes, split, has_answers=known, assumptions=[*sheet.assumptions, describe(split)])


def _change(rows: list[Row], known: bool) -> Change:
    row, diff = rows[0], rows[0].text("diff")
    # GitHub's API gives a file's patch without its name.
    shown, visible = _numbered(f"+++ {row.text('file') or 'file'}\n{diff}" if diff.startswith("@@") else diff)
    if not visible:
        raise row.error("`diff` is not a unified diff: it needs an `@@` line, and lines after it.")
    defects = tuple(dict.fromkeys(_defect(r, each, visible) for r in rows for each in _findings(r))) if known else None
    return Change(row.text("title"), shown, visible, defects, test_log=row.text("test_log"))


def _numbered(diff: str) -> tuple[str, dict[str, list[int]]]:
    """The diff with the new files' line numbers, and the lines that it shows: a defect may be in any."""
    shown: list[str] = []
    visible: dict[str, list[int]] = {}
    file, number, lines = "", 0, diff.split("\n")
    for previous, line, following in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if line.startswith("+++ ") and (previous.startswith("--- ") or not number):
            file, number = line[4:].split("\t")[0].removeprefix("b/"), 0
            shown.append(file)
        elif file and (hunk := HUNK.fullmatch(line)):
            number = max(1, int(hunk[1]))
        elif line.startswith("diff ") or (line.startswith("--- ") and following.startswith("+++ ")):
            number = 0
        elif number and line.startswith("-"):
            shown.append(f"  {line}")
        elif number and not line.startswith("\\"):
            shown.append(f"{number} {line}")
            visible.setdefault(file, []).append(number)
            number += 1
    return "\n".join(shown), visible


def _findings(row: Row) -> list[dict[str, Any]]:
    """A list of them as JSON, or one in the row's own columns. None means that the change is sound."""
    given = row.cells.get("findings", [row.cells] if {"line", "kind", "severity"} & set(row.cells) else [])
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        given = json.loads(given)
    findings = [given] if isinstance(given, dict) else given
    if not isinstance(findings, list) or not all(isinstance(finding, dict) for finding in findings):
        raise row.error('`findings` must be a JSON list, such as [{"file": "a.py", "line": 3}].')
    return findings


def _defect(row: Row, finding: dict[str, Any], visible: dict[str, list[int]]) -> Defect:
    cells = Row(row.place, {plain_name(key): value for key, value in finding.items()})
    file, line = cells.text("file") or cells.text("path"), re.sub(r"[.,]0+$", "", cells.text("line"))
    if not file and len(visible) > 1:
        raise row.error("the diff has several files, so a finding needs its `file`.")
    file = file or next(iter(visible))
    if line not in map(str, visible.get(file, [])):
        raise row.error(f"a finding is at line {line or '(none)'} of {file}, which the diff does not show.")
    for name, words in (("kind", get_args(Kind)), ("severity", get_args(Severity))):
        if cells.text(name).lower() not in ("", *words):
            raise row.error(f"`{name}` is {cells.text(name)[:40]!r}. Leave it out, or use one of: {', '.join(words)}.")
    kind, severity = (cells.text(name).lower() or None for name in ("kind", "severity"))
    return Defect(file, int(line), kind, severity, cells.text("explanation"))
