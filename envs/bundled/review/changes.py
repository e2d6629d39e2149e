"""A pull request with what is known to be wrong with it, and how one is generated."""

import random
import textwrap
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

from envs.bundled.base import read_content, side

FAMILIES = {
    "logic": ("boundary", "condition", "arithmetic"),
    "state": ("mutation", "default", "none"),
    "safety": ("exception", "leak", "injection"),
}
SEVERITIES = {"injection": "high", "exception": "high", "arithmetic": "high", "leak": "low", "default": "low"}
CLEAN_SHARE = 0.25
# What the checks may use, beside the changed function.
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
class Defect:
    file: str
    line: int
    kind: str | None = None  # The user's data may know less.
    severity: str | None = None
    explanation: str = ""


@dataclass(frozen=True)
class Change:
    """`defects` is None where nothing is known, and only a judge can score a review."""

    title: str
    diff: str
    lines: dict[str, list[int]]  # those of each file that the diff shows
    defects: tuple[Defect, ...] | None
    files: dict[str, str] = field(default_factory=dict)
    test_log: str | None = None
    tested: tuple[str, tuple[str, ...]] | None = None  # the module's source, and the checks that its CI runs

    def __deepcopy__(self, memo: object) -> Self:
        return self


@cache
def content() -> dict[str, Any]:
    return read_content(__file__, "changes.toml")


def generate(family: str, rng: random.Random, split: str) -> Change:
    """The function is drawn by a kind of defect, and only then is it decided whether to plant that."""
    kind = rng.choice(FAMILIES[family])
    template = rng.choice([each for each in content()[split] if kind in each])
    return build(template, kind if rng.random() >= CLEAN_SHARE else None, rng, split)


def build(
    template: dict[str, Any], kind: str | None, rng: random.Random, split: str, every_check: bool = False
) -> Change:
    noun = rng.choice(side(content()["nouns"], split))
    path = f"{noun}s.py"

    def named(text: str) -> str:
        return text.replace("THING", noun)

    header = [f'"""Works with {noun}s."""', "", f"VERSION = {rng.randint(1, 9)}", ""][: rng.choice((0, 2, 4))]
    code = named(template["code"]).strip().split("\n")
    defects = []
    if kind:
        right, wrong, explanation = map(named, template[kind])
        [place] = [place for place, line in enumerate(code) if right in line]
        code[place] = code[place].replace(right, wrong)
        defects.append(Defect(path, len(header) + place + 1, kind, SEVERITIES.get(kind, "medium"), explanation))
    source = "\n".join([*header, *code]) + "\n"
    numbered = list(enumerate(code, len(header) + 1))
    # A project's tests cover only some of its behaviour, so a green log proves little.
    checks = tuple(named(check) for check in template["checks"] if every_check or rng.random() < 0.5)
    tests = "".join(f"\n\ndef test_{n}():\n{textwrap.indent(check, '    ')}\n" for n, check in enumerate(checks, 1))
    return Change(
        title=named(template["title"]),
        diff="\n".join([path, *(f"{number} +{line}" for number, line in numbered)]),
        lines={path: [number for number, line in numbered if line]},
        defects=tuple(defects),
        files={
            path: source,
            f"test_{path}": f"from fixtures import *\nfrom {noun}s import *\n{tests}",
            "fixtures.py": FIXTURES,
        },
        tested=(source, checks),
    )


def read_test_log(change: Change) -> str:
    """Really runs the checks. Only this package's own code is run, never a policy's or the user's."""
    if change.tested is None:
        return change.test_log or "There is no test log."
    source, checks = change.tested
    lines = []
    for number, check in enumerate(checks, 1):
        try:
            exec(f"{FIXTURES}\n{source}\n{check}", {})
            lines.append(f"test_{number} passed")
        except Exception as error:
            lines.append(f"test_{number} FAILED with {type(error).__name__}: {check.splitlines()[-1]}")
    return "\n".join(lines) or "No tests ran."
