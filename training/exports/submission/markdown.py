"""Templates for Markdown and for a notebook's cells, with filters that keep a user's text from becoming markup."""

import re
from pathlib import Path

import jinja2

from training.exports.submission.privacy import Redactor
from training.reports import pictures, words

TEMPLATES = Path(__file__).with_name("templates")
CODE_SPAN = re.compile(r"`([^`]+)`")
MARKUP = re.compile(r"[\\*\[\]<>&#$~]|(?<![^\W_])_|_(?![^\W_])")  # An underscore within a word is no markup.


def templates(redact: Redactor) -> jinja2.Environment:
    """Each filter redacts first, since a path is no longer recognised once it is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "text": lambda value: _text(redact(value)),
        "cell": lambda value: _text(redact(value)).replace("|", r"\|"),
        "code": lambda value: _code(redact(value)),
        "quote": lambda value: _quote(redact(value)),
        "block": lambda value: _block(redact(value)),
        "short_name": pictures.short_name,
        "repr": repr,
    }
    environment.globals["words"] = words
    return environment


def _text(value: str) -> str:
    """One line, in which `backticks` mark code and nothing else is markup."""
    pieces = CODE_SPAN.split(" ".join(value.split()))
    return "".join(f"`{piece}`" if index % 2 else _escaped(piece) for index, piece in enumerate(pieces))


def _escaped(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", text).replace("`", "&#96;")


def _code(value: str) -> str:
    return f"`{' '.join(value.replace('`', ' ').split()) or ' '}`"


def _quote(value: str) -> str:
    return "\n>\n".join(f"> {_text(line)}" for line in value.splitlines() if line.strip())


def _block(value: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", value))])
    return f"{fence}text\n{value}\n{fence}"
