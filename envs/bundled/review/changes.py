"""A change is a pull request with its known defects. This module generates one from a template in `changes.toml`."""

import random
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

from envs.bundled.content import in_split, read_content
from envs.bundled.review.checks import FIXTURES, CheckedModule

# The kinds of defect in each family.
FAMILIES = {
    "logic": ("boundary", "condition", "arithmetic"),
    "state": ("mutation", "default", "none"),
    "safety": ("exception", "leak", "injection"),
}
SEVERITY_OF_KIND = {
    "boundary": "medium",
    "condition": "medium",
    "arithmetic": "high",
    "mutation": "medium",
    "default": "low",
    "none": "medium",
    "exception": "high",
    "leak": "low",
    "injection": "high",
}
CLEAN_SHARE = 0.25  # of the changes, which have no defect
CHECK_SHARE = 0.5  # of a template's checks, which a change keeps. So a log without failures proves little.
HEADER_LENGTHS = (0, 2, 4)  # lines above the function, so that a defect's line number cannot be memorised


@dataclass(frozen=True)
class Defect:
    """What is wrong, and where. The user's data may give only the file and the line."""

    file: str
    line: int
    kind: str | None = None
    severity: str | None = None
    explanation: str = ""


@dataclass(frozen=True)
class Change:
    """One task: what the policy can see of a pull request, and its defects."""

    title: str
    diff: str
    lines: dict[str, list[int]]  # for each file, the line numbers that the diff shows
    defects: tuple[Defect, ...] | None  # None if they are unknown, so that only a judge can score a review
    files: dict[str, str] = field(default_factory=dict)  # the text of each file that can be opened
    module: CheckedModule | None = None  # in a generated change
    given_test_log: str = ""  # in a change from the user's data

    def test_log(self) -> str:
        if self.module:
            return self.module.test_log()
        return self.given_test_log or "There is no test log."

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It never changes, so snapshots of an episode can share it.


@cache
def content() -> dict[str, Any]:
    return read_content(__file__, "changes.toml")


def generate_change(family: str, rng: random.Random, split: str) -> Change:
    """Draws a kind of defect and a function that can have it, and only then whether to plant it.

    In that order, the choice of function says nothing of whether there is a defect.
    """
    kind = rng.choice(FAMILIES[family])
    template = rng.choice([template for template in content()[split] if kind in template])
    is_clean = rng.random() < CLEAN_SHARE
    return build_change(template, None if is_clean else kind, rng, split)


def build_change(
    template: dict[str, Any], kind: str | None, rng: random.Random, split: str, every_check: bool = False
) -> Change:
    """The change that adds the template's function, with a defect of this kind, or with none."""
    noun = rng.choice(in_split(content()["nouns"], split))
    module_name = f"{noun}s"
    path = f"{module_name}.py"

    def with_noun(text: str) -> str:
        return text.replace("THING", noun)

    full_header = [f'"""Works with {noun}s."""', "", f"VERSION = {rng.randint(1, 9)}", ""]
    header = full_header[: rng.choice(HEADER_LENGTHS)]
    function_lines = with_noun(template["code"]).strip().split("\n")
    code = dict(enumerate(function_lines, len(header) + 1))  # by line number

    defects = []
    if kind:
        right, wrong, explanation = map(with_noun, template[kind])
        [number] = [number for number, line in code.items() if right in line]
        code[number] = code[number].replace(right, wrong)
        defects.append(Defect(path, number, kind, SEVERITY_OF_KIND[kind], explanation))

    checks = [check for check in template["checks"] if every_check or rng.random() < CHECK_SHARE]
    source = "\n".join([*header, *code.values()]) + "\n"
    module = CheckedModule(source, tuple(map(with_noun, checks)))
    added_lines = [f"{number} +{line}" for number, line in code.items()]
    return Change(
        title=with_noun(template["title"]),
        diff="\n".join([path, *added_lines]),
        lines={path: [number for number, line in code.items() if line]},
        defects=tuple(defects),
        files={path: source, f"test_{path}": module.test_file(module_name), "fixtures.py": FIXTURES},
        module=module,
    )
