"""What several connectors need to know about the user's text."""

import os
import re

from envs.core.spec import TABLE_ENDINGS

DATA_ENDINGS = (*TABLE_ENDINGS, ".txt", ".xlsx", ".xls")
CODE_ENDINGS = (".py", ".ipynb")
FILE_ENDINGS = (*DATA_ENDINGS, *CODE_ENDINGS, ".toml", ".yaml", ".yml")
# The pages of a server that people paste in place of its root.
SERVER_PAGE = re.compile(r"/(web(/.*)?|docs|redoc|ws|mcp|health|schema|metadata|reset|step|state|openapi\.json)$")
NAME_IN_PYTHON_FILE = re.compile(r"(?<=\.py):\w+$")


def unquoted(text: str) -> str:
    """The text without the quotes or angle brackets that a pasted path or URL may come in."""
    return text.strip("<>\"'")


def is_explicit_path(text: str) -> bool:
    return text.startswith(("/", ".", "~"))


def named_file(text: str) -> str | None:
    """The file that the text names, whether or not it exists. `qa.csv` would otherwise pass for a host."""
    path = NAME_IN_PYTHON_FILE.sub("", text)
    if os.path.isfile(os.path.expanduser(path)):  # noqa: PTH111, PTH113 - pathlib raises on some bad names
        return path
    is_url = "://" in text or SERVER_PAGE.search(text)
    if not is_url and path.lower().endswith(FILE_ENDINGS):
        return path
    return None
