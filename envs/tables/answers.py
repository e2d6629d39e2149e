"""The exact match by which a table's answers are graded.

The whole reply must be the answer, so a reply that lists many answers earns nothing. What is only a matter of writing
does not count: case, spacing, quotes, a final full stop, and how a number is written.
"""

import re
import unicodedata
from decimal import Decimal

from envs.core.rendering import THINKING

FINAL_ANSWER = re.compile(r"(?:\A|\s)#### *(\S.*)\Z")  # the last line of a worked solution, as in GSM8K
NUMBER = re.compile(r"[+-]?(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?")
WRAPPERS = (('"', '"'), ("'", "'"), ("“", "”"), ("`", "`"), ("**", "**"), ("\\boxed{", "}"))


def final_answer(solution: str) -> str:
    marked = FINAL_ANSWER.search(solution.strip())
    return marked[1] if marked else solution


def matches(reply: str, answers: list[str]) -> bool:
    return _normalised(THINKING.sub("", reply)) in map(_normalised, answers)


def _normalised(text: str) -> str | Decimal:
    text = " ".join(unicodedata.normalize("NFC", text).replace("−", "-").casefold().split())
    text = _without_full_stop(text)
    for opening, closing in WRAPPERS:
        if text.startswith(opening) and text.endswith(closing) and len(text) > len(opening + closing):
            text = _without_full_stop(text[len(opening) : -len(closing)].strip())
    return Decimal(text.replace(",", "")) if NUMBER.fullmatch(text) else text


def _without_full_stop(text: str) -> str:
    return text.removesuffix(".") if text.strip(".") else text
