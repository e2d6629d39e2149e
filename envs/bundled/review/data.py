"""Reads the user's own diffs, with their known defects or without."""

import contextlib
import json
import re
from typing import Any, get_args

from envs.bundled.base import UserData
from envs.bundled.review.changes import Change, Defect
from envs.bundled.review.diffs import number_lines
from envs.bundled.review.models import Kind, Severity
from envs.core.spec import EnvSpec
from envs.tables.records import DataError, Row, plain_name
from envs.tables.splits import describe_split, limit_rows, split_rows
from envs.tables.table import Column, read_table

COLUMNS = (
    Column("diff", aliases=("patch",), need="required"),
    Column("title"),
    Column("findings"),
    Column("file", aliases=("path",)),
    Column("line"),
    Column("kind"),
    Column("severity"),
    Column("explanation"),
    Column("test_log", aliases=("log",)),
)
ZERO_DECIMALS = re.compile(r"[.,]0+$")  # A column with empty cells is often saved with 8 as 8.0.


def read_diffs(source: str, spec: EnvSpec) -> UserData:
    """One change for each distinct diff. A diff with several defects may have a row for each."""
    sheet = limit_rows(read_table(source, COLUMNS, spec), spec.rows)
    has_answers = "findings" in sheet.header or "line" in sheet.header
    if not (has_answers or spec.judge):
        raise DataError(f"{source} has no `findings` or `line` column, so only a judge can score. Set `env.judge`.")
    rows_by_diff: dict[str, list[Row]] = {}
    for row in sheet.rows:
        rows_by_diff.setdefault(row.text("diff"), []).append(row)
    changes = [_change(rows, has_answers) for rows in rows_by_diff.values()]
    first_rows = [rows[0] for rows in rows_by_diff.values()]
    split = split_rows(source, first_rows, contents=[change.diff for change in changes])
    return UserData(changes, split, has_answers=has_answers, assumptions=[*sheet.assumptions, describe_split(split)])


def _change(rows: list[Row], has_answers: bool) -> Change:
    """The change that these rows, which have one diff, describe together."""
    first = rows[0]
    diff = first.text("diff")
    if diff.startswith("@@"):  # GitHub's API gives a file's patch without its name.
        diff = f"+++ {first.text('file') or 'file'}\n{diff}"
    numbered = number_lines(diff)
    if not numbered.lines:
        raise first.error("`diff` is not a unified diff: it needs an `@@` line, and lines after it.")
    defects = None
    if has_answers:
        listed = [_defect(row, finding, numbered.lines) for row in rows for finding in _findings(row)]
        defects = tuple(dict.fromkeys(listed))
    return Change(first.text("title"), numbered.text, numbered.lines, defects, given_test_log=first.text("test_log"))


def _findings(row: Row) -> list[dict[str, Any]]:
    """The row's findings: a JSON list of them, or one in the row's own columns. A sound change has none."""
    if "findings" not in row.cells:
        has_finding = any(name in row.cells for name in ("line", "kind", "severity"))
        return [row.cells] if has_finding else []
    findings = row.cells["findings"]
    if isinstance(findings, str):
        with contextlib.suppress(ValueError, RecursionError):  # It stays text, which is refused below.
            findings = json.loads(findings)
    if isinstance(findings, dict):
        return [findings]
    if not isinstance(findings, list) or not all(isinstance(finding, dict) for finding in findings):
        raise row.error('`findings` must be a JSON list, such as [{"file": "a.py", "line": 3}].')
    return findings


def _defect(row: Row, finding: dict[str, Any], shown_lines: dict[str, list[int]]) -> Defect:
    """A finding as a defect. It must be on a line that the diff shows, or no review could name it."""
    fields = Row(row.location, {plain_name(key): value for key, value in finding.items()})
    file = fields.text("file") or fields.text("path")
    if not file:
        if len(shown_lines) > 1:
            raise row.error("the diff has several files, so a finding needs its `file`.")
        [file] = shown_lines
    line = ZERO_DECIMALS.sub("", fields.text("line"))
    if line not in map(str, shown_lines.get(file, [])):
        raise row.error(f"a finding is at line {line or '(none)'} of {file}, which the diff does not show.")
    return Defect(
        file=file,
        line=int(line),
        kind=_optional_choice(fields, "kind", get_args(Kind)),
        severity=_optional_choice(fields, "severity", get_args(Severity)),
        explanation=fields.text("explanation"),
    )


def _optional_choice(fields: Row, name: str, choices: tuple[str, ...]) -> str | None:
    value = fields.text(name).lower()
    if value and value not in choices:
        raise fields.error(f"`{name}` is {fields.quoted(name)}. Leave it out, or use one of: {', '.join(choices)}.")
    return value or None
