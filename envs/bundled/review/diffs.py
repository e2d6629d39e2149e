"""Numbers the lines of a unified diff, so that a policy can name a line without counting from a hunk's header."""

import re
from dataclasses import dataclass

HUNK_HEADER = re.compile(r"@@ -\d+(?:,\d+)? \+(?P<first_line>\d+)(?:,\d+)? @@.*")


@dataclass(frozen=True)
class NumberedDiff:
    text: str
    lines: dict[str, list[int]]  # for each file, the numbers of its added and unchanged lines


def number_lines(diff: str) -> NumberedDiff:
    """Puts before each line its number in the new file. A removed line has none.

    A hunk's stated length is ignored, since a diff in a table is often cut short or edited by hand.
    """
    shown: list[str] = []
    numbers: dict[str, list[int]] = {}
    file = ""
    number: int | None = None  # of the next line; None outside a hunk
    lines = diff.split("\n")
    for previous, line, following in zip(["", *lines[:-1]], lines, [*lines[1:], ""], strict=True):
        # Inside a hunk, a line that starts with --- or +++ is content, unless the two come as a pair.
        names_old_file = line.startswith("--- ") and following.startswith("+++ ")
        names_new_file = line.startswith("+++ ") and (previous.startswith("--- ") or number is None)
        hunk = HUNK_HEADER.fullmatch(line)
        if names_new_file:
            file = line.removeprefix("+++ ").split("\t")[0].removeprefix("b/")
            number = None
            shown.append(file)
        elif file and hunk:
            number = max(1, int(hunk["first_line"]))
        elif line.startswith("diff ") or names_old_file:
            number = None
        elif number is None or line.startswith("\\"):
            continue  # Git's other headers, and "\ No newline at end of file".
        elif line.startswith("-"):
            shown.append(f"  {line}")
        else:
            shown.append(f"{number} {line}")
            numbers.setdefault(file, []).append(number)
            number += 1
    return NumberedDiff("\n".join(shown), numbers)
