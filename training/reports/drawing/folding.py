"""Arranges an observation's fields so that it fits on a screen with the actions. Whatever is folded can be opened."""

import re
from collections.abc import Collection

from training.reports.drawing.scalars import label
from training.reports.drawing.shapes import Conversation, Field, Fields, Shape, Stack, Tags, Text

MAX_HEIGHT = 12
MIN_FOLDED_HEIGHT = 3  # Less is not worth a click.
MAX_REPEATED_SHORT_FIELDS = 6
COUNTER = r"(steps?|turns?)"
BOOKKEEPING = re.compile(
    rf"""
    (.*[ ])?(uu)?id | seed | timestamp | version
    | ((max|current|num|total|remaining)[ ])?{COUNTER}([ ](number|count|index|limit|taken|remaining|left))?
    """,
    re.VERBOSE,
)
MENU = re.compile(r"(available|legal|valid|allowed) .*|.* options")


def arranged(fields: list[Field], unchanged_keys: Collection[str], fold: bool) -> Fields:
    """`unchanged_keys` name the fields that the last turn showed too. With `fold`, what does not fit is folded."""
    minor = [field for field in fields if field.shape.is_short and _is_minor(field)]
    if len(minor) == len(fields):
        minor = []
    old_menus = [field for field in minor if _is_menu(field) and field.key in unchanged_keys]
    main = _without(fields, minor)
    has_few_short = sum(field.shape.is_short for field in main) <= MAX_REPEATED_SHORT_FIELDS
    repeated = [field for field in main if field.key in unchanged_keys]
    unchanged = [field for field in repeated if not (field.shape.is_short and has_few_short)]
    main = _without(main, unchanged)
    copies = _copies(main)
    more = (_overflow(_without(main, copies)) if fold else []) + copies
    shown = _short_ones_together(_without(main, more))
    return Fields(shown, _without(minor, old_menus), more, unchanged + old_menus)


def _is_minor(field: Field) -> bool:
    return bool(BOOKKEEPING.fullmatch(label(field.key))) or _is_menu(field)


def _is_menu(field: Field) -> bool:
    return isinstance(field.shape, Tags) and bool(MENU.fullmatch(label(field.key)))


def _copies(fields: list[Field]) -> list[Field]:
    """The long fields that repeat an earlier one, be it as the only message of a conversation."""
    seen: list[Shape] = []
    copies = []
    for field in fields:
        shape = field.shape
        if isinstance(shape, Conversation) and len(shape.messages) == 1 and not shape.earlier:
            shape = shape.messages[0].body
        if shape.height >= MIN_FOLDED_HEIGHT and shape in seen:
            copies.append(field)
        seen.append(shape)
    return copies


def _without(fields: list[Field], others: list[Field]) -> list[Field]:
    keys = {field.key for field in others}
    return [field for field in fields if field.key not in keys]


def _overflow(fields: list[Field]) -> list[Field]:
    """The fields that do not fit. Pictures have the first claim to the room, and lists of choices the last."""
    room: float = MAX_HEIGHT
    fitting: list[Field] = []
    for field in sorted(fields, key=_rank):
        if not fitting:  # It is shown however tall it is, and leaves room for the words that go with it.
            fitting.append(field)
            room -= min(field.shape.height, MAX_HEIGHT / 2)
        elif field.shape.height <= room:
            fitting.append(field)
            room -= field.shape.height
        elif field.shape.is_short:
            fitting.append(field)
    rest = _without(fields, fitting)
    return rest if sum(field.shape.height for field in rest) >= MIN_FOLDED_HEIGHT else []


def _rank(field: Field) -> int:
    shapes = field.shape.items if isinstance(field.shape, Stack) else [field.shape]
    if any(shape.is_picture for shape in shapes):
        return 0
    return 2 if _is_menu(field) else 1


def _short_ones_together(fields: list[Field]) -> list[Field]:
    """The short scalars move up to the first of them, to share its line."""
    first = next((index for index, field in enumerate(fields) if _is_short_scalar(field)), 0)
    return fields[:first] + sorted(fields[first:], key=lambda field: not _is_short_scalar(field))


def _is_short_scalar(field: Field) -> bool:
    return isinstance(field.shape, Text) and field.shape.is_short
