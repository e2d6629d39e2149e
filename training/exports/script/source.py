"""Writes values as Python source. Text stays a literal, whatever it holds, and no secret is written."""

import math
import pprint
import re
import textwrap
from pathlib import Path
from typing import Any

import jinja2

from envs.core.secrets import redact, secret_values
from training.exports.submission.privacy import is_secret_argument

TEMPLATES = Path(__file__).with_name("templates")
LINE_WIDTH = 120
INDENT = "    "


class Code:
    """An expression that is written as it is."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


def render(template: str, **values: Any) -> str:
    """Fills in a template. There, every value of the user's goes through the filter `literal`."""
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"literal": literal, "paragraph": paragraph}
    return environment.from_string((TEMPLATES / template).read_text("utf-8")).render(values)


def literal(value: Any, indent: str = "", taken: int = 24) -> str:
    """The value on one line if it fits after `taken` columns, and else with a line for each item."""
    value = _writable(value)
    if taken + len(repr(value)) < LINE_WIDTH:
        return repr(value)
    inner = indent + INDENT
    if isinstance(value, dict):
        lines = [f"{key!r}: {literal(item, inner, len(f'{inner}{key!r}: '))}," for key, item in value.items()]
        brackets = "{}"
    elif isinstance(value, list):
        lines = [f"{literal(item, inner, len(inner))}," for item in value]
        brackets = "[]"
    elif isinstance(value, str):
        pieces = pprint.pformat(value, width=max(LINE_WIDTH - len(inner), LINE_WIDTH // 2))
        lines = [line.strip() for line in pieces.removeprefix("(").removesuffix(")").split("\n")]
        brackets = "()"
    else:
        return repr(value)
    return "\n".join([brackets[0], *(inner + line for line in lines), indent + brackets[1]])


def paragraph(text: str) -> str:
    """The text wrapped, and without the characters that could end a docstring or start an escape."""
    printable = "".join(each if each.isprintable() else " " for each in redact(text))
    return textwrap.fill(printable.replace("\\", "/").replace('"', ""), LINE_WIDTH)


def without_credentials(value: Any, name: str = "") -> Any:
    """The arguments, with each that is named like a credential read from an environment variable of its name.

    In a list of tasks, only an argument that all share can be one. A `token` that varies is part of the task.
    """
    if isinstance(value, dict):
        return {key: without_credentials(item, key) for key, item in value.items()}
    if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
        shared = {key: item for key, item in value[0].items() if all(row.get(key) == item for row in value)}
        return [row | without_credentials(shared) for row in value]
    if isinstance(value, str) and is_secret_argument(name, value):
        return _from_environ(re.sub(r"\W", "_", name.rpartition(".")[2]).upper())
    return value


def _from_environ(variable: str) -> Code:
    return Code(f"os.environ[{variable!r}]")


def _writable(value: Any) -> Any:
    """The value without this process's secrets, and with an expression for each number that has no literal."""
    if isinstance(value, dict):
        return {key: _writable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_writable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return Code(f"float({str(value)!r})")
    if isinstance(value, str):
        variable = next((name for name, secret in secret_values().items() if secret == value), None)
        return _from_environ(variable) if variable else redact(value)
    return value
