"""Reads lists of values out of prose: a field's description, a goal, or a server's complaint."""

import re
from collections.abc import Iterator

QUOTES = "'\"`"
BARE = r"[\w.-]{0,60}\w"
QUOTED = r"""(?:'[\w .-]{1,60}'|"[\w .-]{1,60}"|`[\w .-]{1,60}`)"""
VALUE = rf"(?:{QUOTED}|{BARE})"
GLOSS = r"\s\([^()]*\)"  # As in "stop" (ends it).
SEPARATOR = r"\s*(?:,\s*(?:(?:or|and)\s+)?|\||/|\s(?:or|and)\s+)\s*"
SERIES = re.compile(
    rf"(?P<lead>^|one of(?: the following)?:?|either|must be|\bare\b|:|\()\s*[\[{{(]?"
    rf"(?P<series>(?>{VALUE})(?:{GLOSS})?(?:{SEPARATOR}(?>{VALUE})(?:{GLOSS})?)++)"
    r"(?=[\]})]|[.;](?:\s|$)|[ \t]*$)",
    re.IGNORECASE | re.MULTILINE,
)
# Lists whose values stand apart, each with its meaning.
SCATTERED = (
    re.compile(rf"^[ \t]*(?:[-*•]|\d+[.)])[ \t]+({VALUE})(?=[ \t]*(?:[:(=→\u2013\u2014]|- |$))", re.MULTILINE),
    re.compile(rf"(?<!\w)({QUOTED})(?!\w)"),
    re.compile(rf"(?:^|[,;:])\s*(?:or\s+)?({BARE})(?=\s+(?:to|for)\s|\s*=)", re.MULTILINE),
)
ANNOUNCEMENT = re.compile(
    r"(one of( the following)?|\b(valid|allowed|possible|supported) (values|options|choices)( are)?)\W*$", re.IGNORECASE
)
OPEN_ENDED = re.compile(
    r"e\.g|example|such as|\blike\b|\betc\b|\.\.\.|…|\bformat|separated|did you mean|\binclud", re.IGNORECASE
)
TAIL_CHARS = 8
MAX_TEXT_CHARS = 10_000


def listings(text: str) -> list[list[str]]:
    """Every list that might be a set of choices, the plainest first. Examples do not count."""
    text = text[:MAX_TEXT_CHARS]
    found = [_values(series) for series in _series(text)]
    paragraphs = [paragraph for paragraph in text.split("\n\n") if not OPEN_ENDED.search(paragraph)]
    for pattern in SCATTERED:
        found += [[value.strip(QUOTES) for value in pattern.findall(paragraph)] for paragraph in paragraphs]
    distinct = dict.fromkeys(tuple(dict.fromkeys(values)) for values in found)
    return [list(values) for values in distinct if len(values) > 1]


def stated_values(description: str) -> list[str]:
    """The values of a description that says that there are no others, such as "One of: buy, sell, hold"."""
    description = description.strip()[:MAX_TEXT_CHARS]
    found = list(_series(description))
    if len(found) != 1:
        return []
    [series] = found
    before = description[: series.start("series")]
    is_last = not description[series.end() :].strip("]}). ")
    is_quoted = all(value[0] in QUOTES for value in _spellings(series))
    is_bare_list = not before or series["lead"].lower() in ("either", "must be")
    is_stated = ANNOUNCEMENT.search(before) or (is_last and ("|" in series["series"] or (is_quoted and is_bare_list)))
    return _values(series) if is_stated else []


def _series(text: str) -> Iterator[re.Match[str]]:
    for series in SERIES.finditer(text):
        line_start = text.rfind("\n", 0, series.start()) + 1
        around = text[line_start : series.start("series")] + text[series.end() : series.end() + TAIL_CHARS]
        if not OPEN_ENDED.search(around) and "etc" not in _values(series):
            yield series


def _spellings(series: re.Match[str]) -> list[str]:
    return re.findall(rf"(?:^|{SEPARATOR})({VALUE})", re.sub(GLOSS, "", series["series"]))


def _values(series: re.Match[str]) -> list[str]:
    return [value.strip(QUOTES) for value in _spellings(series)]
