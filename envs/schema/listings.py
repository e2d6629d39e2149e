"""Reads lists of values out of prose: a field's description, a goal, or a server's error message."""

import re
from collections.abc import Iterator

QUOTES = "'\"`"
BARE = r"[\w.-]{0,60}\w"
QUOTED = r"""(?:'[\w .-]{1,60}'|"[\w .-]{1,60}"|`[\w .-]{1,60}`)"""
VALUE = rf"(?:{QUOTED}|{BARE})"
GLOSS = r"\s\([^()]*\)"  # The bracket in: "stop" (ends it)
SEPARATOR = r"\s*(?:,\s*(?:(?:or|and)\s+)?|\||/|\s(?:or|and)\s+)\s*"

# Values in a row, as in "One of: buy, sell or hold". The atomic groups keep long text from backtracking.
SERIES = re.compile(
    rf"(?P<lead>^|one of(?: the following)?:?|either|must be|\bare\b|:|\()\s*[\[{{(]?"
    rf"(?P<series>(?>{VALUE})(?:{GLOSS})?(?:{SEPARATOR}(?>{VALUE})(?:{GLOSS})?)++)"
    r"(?=[\]})]|[.;](?:\s|$)|[ \t]*$)",
    re.IGNORECASE | re.MULTILINE,
)

# Values that stand apart, each beside its meaning.
# As in "- look: see the room".
BULLETED_VALUE = re.compile(
    rf"^[ \t]*(?:[-*•]|\d+[.)])[ \t]+({VALUE})(?=[ \t]*(?:[:(=→\u2013\u2014]|- |$))", re.MULTILINE
)
# As in "Send 'run' first, and 'finish' last".
QUOTED_VALUE = re.compile(rf"(?<!\w)({QUOTED})(?!\w)")
# As in "run to execute code, finish to hand in".
EXPLAINED_VALUE = re.compile(rf"(?:^|[,;:])\s*(?:or\s+)?({BARE})(?=\s+(?:to|for)\s|\s*=)", re.MULTILINE)

# Words that say that the list which follows is complete.
ANNOUNCEMENT = re.compile(
    r"(one of( the following)?|\b(valid|allowed|possible|supported) (values|options|choices)( are)?)\W*$", re.IGNORECASE
)
# Words that say that a list holds only examples.
OPEN_ENDED = re.compile(
    r"e\.g|example|such as|\blike\b|\betc\b|\.\.\.|…|\bformat|separated|did you mean|\binclud", re.IGNORECASE
)
TRAILING_CHARS = 8  # How far past a series to look for such words.
MAX_TEXT_CHARS = 10_000


def listings(text: str) -> list[list[str]]:
    """Every list in the text that might be a set of choices, the most explicit first. Examples do not count."""
    text = text[:MAX_TEXT_CHARS]
    found = [_values(series) for series in _closed_series(text)]
    paragraphs = [paragraph for paragraph in text.split("\n\n") if not OPEN_ENDED.search(paragraph)]
    for pattern in (BULLETED_VALUE, QUOTED_VALUE, EXPLAINED_VALUE):
        for paragraph in paragraphs:
            found.append([value.strip(QUOTES) for value in pattern.findall(paragraph)])
    without_repeats = [tuple(dict.fromkeys(values)) for values in found]
    return [list(values) for values in dict.fromkeys(without_repeats) if len(values) > 1]


def stated_values(description: str) -> list[str]:
    """The values of a description that says that there are no others, such as "One of: buy, sell, hold"."""
    description = description.strip()[:MAX_TEXT_CHARS]
    found = list(_closed_series(description))
    if len(found) == 1 and _is_exhaustive(found[0], description):
        return _values(found[0])
    return []


def _is_exhaustive(series: re.Match[str], description: str) -> bool:
    before = description[: series.start("series")]
    if ANNOUNCEMENT.search(before):
        return True
    after = description[series.end() :].strip("]}). ")
    if after:
        return False
    if "|" in series["series"]:
        return True
    is_quoted = all(value[0] in QUOTES for value in _values_as_written(series))
    is_all_that_is_said = not before or series["lead"].lower() in ("either", "must be")
    return is_quoted and is_all_that_is_said


def _closed_series(text: str) -> Iterator[re.Match[str]]:
    """Each series that the words around it do not mark as a list of examples."""
    for series in SERIES.finditer(text):
        line_start = text.rfind("\n", 0, series.start()) + 1
        before = text[line_start : series.start("series")]
        after = text[series.end() : series.end() + TRAILING_CHARS]
        if not OPEN_ENDED.search(before + after) and "etc" not in _values(series):
            yield series


def _values_as_written(series: re.Match[str]) -> list[str]:
    """The values of a series, still in their quotes."""
    return re.findall(rf"(?:^|{SEPARATOR})({VALUE})", re.sub(GLOSS, "", series["series"]))


def _values(series: re.Match[str]) -> list[str]:
    return [value.strip(QUOTES) for value in _values_as_written(series)]
