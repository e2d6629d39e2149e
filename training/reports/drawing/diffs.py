"""Unified diffs, and diffs whose lines each begin with their number."""

import re

from training.reports.drawing.shapes import Diff, DiffLine

HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@")
UNIFIED_START = re.compile(r"diff -|--- .*\n\+\+\+ |\+\+\+ .*\n@@ |@@ -\d")
FILE_NAME = re.compile(r"[\w./-]+[./]\w+")
NUMBERED = re.compile(r"(\d{1,9}) (?:([+ ])(.*))?")
NUMBERED_REMOVAL = "  -"


def diff(text: str) -> Diff | None:
    text = text.strip("\n")
    lines = text.split("\n")
    if UNIFIED_START.match(text):
        return Diff(_unified(lines))
    if len(lines) > 1 and FILE_NAME.fullmatch(lines[0]):
        read = list(map(_numbered, lines))
        headers = [line.text for line in read if line.role == "header"]
        if any(line.role in ("added", "removed") for line in read) and all(" " not in name for name in headers):
            return Diff(read)
    return None


def _unified(lines: list[str]) -> list[DiffLine]:
    read: list[DiffLine] = []
    number: int | None = None  # of the next line in the new file
    for before, line, after in zip(["", *lines[:-1]], lines, [*lines[1:], ""], strict=True):
        # Inside a hunk, a line that starts with --- or +++ is content, unless the two come as a pair.
        is_old_name = line.startswith("--- ") and after.startswith("+++ ")
        is_new_name = line.startswith("+++ ") and (before.startswith("--- ") or not read)
        if hunk := HUNK.match(line):
            number = int(hunk[1])
        if hunk or is_old_name or is_new_name or line[:1] not in ("+", "-", " ", ""):
            read.append(DiffLine("header", line))
        elif line.startswith("-"):
            read.append(DiffLine("removed", line[1:]))
        else:
            read.append(DiffLine("added" if line.startswith("+") else "same", line[1:], number))
            number = None if number is None else number + 1
    return read


def _numbered(line: str) -> DiffLine:
    if match := NUMBERED.fullmatch(line):
        return DiffLine("added" if match[2] == "+" else "same", match[3] or "", int(match[1]))
    if line.startswith(NUMBERED_REMOVAL):
        return DiffLine("removed", line.removeprefix(NUMBERED_REMOVAL))
    return DiffLine("header", line)
