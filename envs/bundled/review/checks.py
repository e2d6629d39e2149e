"""The tests that come with a generated change, and their log. Each check is the body of one test."""

import textwrap
from dataclasses import dataclass

# What a check may use, besides the changed function. The policy can open this as `fixtures.py`.
FIXTURES = """\
def raises(kind, call, *arguments):
    try:
        call(*arguments)
    except kind:
        return True
    return False


def database(table, *rows):
    import sqlite3

    db = sqlite3.connect(":memory:")
    db.execute(f"CREATE TABLE {table} (id, name)")
    db.executemany(f"INSERT INTO {table} VALUES (?, ?)", rows)
    return db


def closes(call, text, *arguments):
    import io

    file = io.StringIO(text)
    call.__globals__["open"] = lambda *_: file
    call("data.txt", *arguments)
    return file.closed
"""


@dataclass(frozen=True)
class CheckedModule:
    """A module's source, and the checks that its project runs on it."""

    source: str
    checks: tuple[str, ...]

    def test_file(self, module_name: str) -> str:
        """The checks as a file of tests, for the policy to read."""
        text = f"from fixtures import *\nfrom {module_name} import *\n"
        for number, check in enumerate(self.checks, 1):
            text += f"\n\ndef test_{number}():\n{textwrap.indent(check, '    ')}\n"
        return text

    def test_log(self) -> str:
        """Runs the checks, and lists how each ended.

        No sandbox is needed: this code comes from `changes.toml`, and never from a policy or the user's data.
        """
        lines = []
        for number, check in enumerate(self.checks, 1):
            try:
                exec(f"{FIXTURES}\n{self.source}\n{check}", {})
            except Exception as error:
                lines.append(f"test_{number} FAILED with {type(error).__name__}: {check.splitlines()[-1]}")
            else:
                lines.append(f"test_{number} passed")
        return "\n".join(lines) or "No tests ran."
