"""Source code, and its colouring."""

import re
from functools import lru_cache

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from training.reports.drawing.scalars import shortened, words_of
from training.reports.drawing.shapes import Code

MAX_COLOURED_CHARS = 8000  # A lexer's time can grow faster than its text.
MIN_CODE_SHARE = 0.4  # of a text's lines
SQL = re.compile(
    r"\s*(SELECT\s|WITH \w+ AS\b|INSERT INTO\s|UPDATE \S+ SET\s|DELETE FROM\s|(CREATE|ALTER|DROP) [A-Z]{4,}\s)"
)
SQL_CLAUSE = re.compile(r"\b(select|selct|from|where|join|values|set|table)\s", re.IGNORECASE)
PYTHON_LINE = re.compile(
    r"""
    (async[ ])?def[ ]\w+\(.* | class[ ]\w+[(:].* | import[ ][\w.]+([ ]as[ ]\w+|(,[ ]\w+)+)?
    | from[ ][\w.]+[ ]import[ ].+
    | (if|elif|for|while|with|except)[ ].*: | (else|try|finally): | (return|raise|assert|yield)\b.* | @[\w.]+(\(.*)?
    | [a-z_][\w.]*(\[.*\])?[ ][-+*]?=[ ].+ | [a-z_][\w.]*\(.*\)
    """,
    re.VERBOSE,
)
BRACED_LINE = re.compile(r".*[{}] ?[;,)]*|.*[)=].*;|return\b.*;|#include ?[<\"].*")
MAX_LINE_CHARS = 200
COMMENT_STARTS = ("#", "//", '"""')
# The words of a field's name that announce code, with the likeliest language.
NAMED_LANGUAGES = {
    "sql": "sql",
    "ddl": "sql",
    "python": "python",
    "code": "python",
    "script": "python",
    "bash": "bash",
    "shell": "bash",
    "cmd": "bash",
}


def language_of(text: str, key: str) -> str | None:
    """The language that a text is written in, or None if it is not code."""
    named = words_of(key)
    if SQL.match(text) or ("query" in named and len(SQL_CLAUSE.findall(text)) >= 2):
        return "sql"
    lines = [line.strip()[:MAX_LINE_CHARS] for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith(COMMENT_STARTS)]
    for language, pattern in (("javascript", BRACED_LINE), ("python", PYTHON_LINE)):
        matches = sum(bool(pattern.fullmatch(line)) for line in lines)
        if matches >= max(2, MIN_CODE_SHARE * len(lines)):
            return language
    if re.fullmatch(r"[\w.-]*", text):  # such as a status code, or a postal code
        return None
    last_word = key.lower().rpartition("_")[2]
    return NAMED_LANGUAGES.get(last_word)


@lru_cache(256)
def coloured(text: str, language: str) -> Code:
    """The code, escaped. It stays plain in a language that Pygments does not know."""
    text = shortened(text.strip("\n"))
    try:
        lexer = get_lexer_by_name(language if len(text) <= MAX_COLOURED_CHARS else "text")
    except ClassNotFound:
        lexer = get_lexer_by_name("text")
    html = highlight(text, lexer, HtmlFormatter(nowrap=True, classprefix="syntax-"))
    return Code(Markup(html.rstrip("\n")))
