"""Chooses what an observation, an action or any value in them is drawn as. The macros in `values.html` draw it.

A value is recognised by its shape, and at most by its field's name. Whatever is left out is counted in a remark.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from markupsafe import escape

from envs.core.observation import image_address, is_binary
from envs.core.payloads import clean
from envs.core.records import Decision
from training.reports.drawing import calls, code, conversations, folding, prices, scalars
from training.reports.drawing.diffs import diff
from training.reports.drawing.documents import document
from training.reports.drawing.grids import grid
from training.reports.drawing.passages import Passage, passages
from training.reports.drawing.scalars import is_empty, is_scalar
from training.reports.drawing.shapes import (
    Board,
    Bullets,
    Conversation,
    Field,
    Fields,
    Image,
    Message,
    Shape,
    Stack,
    Table,
    Tags,
    Text,
)
from training.reports.drawing.terminal import terminal_text
from training.spec.settings import as_text

MAX_DEPTH = 6
MAX_ITEMS = 200
MAX_COLUMNS = 30
MAX_CHARS = 6000
MAX_TREND_TURNS = 60
MIN_FILLED_SHARE = 0.5  # of a table's cells. Records with less in common are drawn one by one.


@dataclass(frozen=True)
class _Place:
    """Where a value stands."""

    key: str = ""
    depth: int = 0
    previous: Any = None  # what stood here in the last turn
    is_written: bool = False  # whether a policy wrote it

    def inside(self, key: str = "", previous: Any = None) -> "_Place":
        return _Place(key, self.depth + 1, previous, self.is_written)


class DrawnAction(NamedTuple):
    verb: str | None
    arguments: Fields
    written: str | None  # the reply, if it says more than the action


def draw(value: Any, depth: int = 0, previous: Any = None, earlier: Sequence[Any] = (), fold: bool = True) -> Shape:
    """An observation, or with a `depth` above 0 a value inside one.

    What it shares with the `previous` observation is folded away. `earlier` holds the episode's observations so far,
    from which a price gets its chart. With `fold`, what does not fit on a screen is folded too.
    """
    place = _Place(depth=depth, previous=previous)
    if depth > 0 or not isinstance(value, dict):
        return _shape(value, place)
    # A model is not shown an observation's empty fields either.
    filled = {key: item for key, item in value.items() if not is_empty(item)}
    fields = []
    for field in _fields(filled, place):
        course = [each.get(field.key) for each in [*earlier[-MAX_TREND_TURNS:], value]]
        fields.append(Field(field.key, prices.trend_chart(field.key, course) or field.shape))
    unchanged = [key for key, item in filled.items() if isinstance(previous, dict) and previous.get(key) == item]
    return folding.arranged(fields, unchanged, fold)


def draw_action(decision: Decision) -> DrawnAction | None:
    """None if the reply held no action."""
    if decision.action is None:
        return None
    verb, arguments = calls.as_call(decision.action)
    written = decision.completion if calls.says_more(decision.completion, decision.action) else None
    return DrawnAction(verb, Fields(_fields(arguments, _Place(is_written=True))), written)


def draw_rendering(rendering: str) -> Shape:
    """What `Session.render` gives: an image, or text for a terminal."""
    text = scalars.shortened(rendering.strip("\n"))
    return _image(rendering) or terminal_text(text) or Board(escape(text))


def clip(value: Any, max_chars: int = MAX_CHARS) -> str:
    """The value as text. If that is too long it is cut, and says by how much."""
    text = as_text(value)
    if len(text) <= max_chars:
        return text
    return f"{text[:max_chars]} [{len(text) - max_chars} more characters]"


def _shape(value: Any, place: _Place) -> Shape:
    if is_empty(value) or place.depth >= MAX_DEPTH:
        return scalars.as_text(value)
    if isinstance(value, dict):
        return Fields(_fields(value, place))
    if isinstance(value, list):
        return _list_shape(value, place)
    if isinstance(value, str):
        return _image(value) or _text_shape(value, place)
    return scalars.as_text(value)


def _image(text: str) -> Image | None:
    address = image_address(text)
    return Image(address) if address else None


def _fields(value: dict[str, Any], place: _Place) -> list[Field]:
    previous = place.previous if isinstance(place.previous, dict) else {}
    return [Field(str(key), _shape(item, place.inside(str(key), previous.get(key)))) for key, item in value.items()]


def _text_shape(text: str, place: _Place) -> Shape:
    if not place.is_written:  # What a policy wrote is shown as its source.
        if is_binary(text):
            return Text(f"{len(text):,} characters of encoded data", is_remark=True)
        if found := document(text, place.key) or _json_shape(text, place):
            return found
    text = scalars.shortened(text)
    if found := terminal_text(text) or diff(text) or grid(text, place.key, place.previous):
        return found
    language = None if "```" in text else code.language_of(text, place.key)
    if language:
        return code.coloured(text, language)
    if "\n" not in text.strip():
        return scalars.as_text(text)
    if not place.is_written and (found := _conversation(text, place)):
        return found
    shapes = [_passage_shape(passage, place) for passage in passages(text)]
    return shapes[0] if len(shapes) == 1 else Stack(shapes)


def _json_shape(text: str, place: _Place) -> Shape | None:
    """A tool's result is often JSON inside a string."""
    if len(text) > scalars.MAX_CHARS or not text.lstrip().startswith(('{"', "{\n", "[{", "[[", "[\n")):
        return None
    try:
        return _shape(clean(json.loads(text)), place.inside(place.key))
    except (ValueError, RecursionError):
        return None


def _passage_shape(passage: Passage, place: _Place) -> Shape:
    if passage.kind == "code":
        return diff(passage.text) or code.coloured(passage.text, passage.language)
    if passage.kind == "table":
        return _table(passage.rows[0], passage.rows[1:], place)
    if passage.kind == "board":
        return grid(passage.text, place.key) or Board(escape(passage.text))
    return Text(passage.text)


def _list_shape(items: list[Any], place: _Place) -> Shape:
    if found := grid(items, place.key, place.previous) or _conversation(items, place):
        return found
    if is_binary(items):
        return Text("an array of over 1,000 numbers", is_remark=True)
    if chart := prices.series_chart(items, place.key):
        return replace(chart, values=Tags(list(map(scalars.as_text, items))))
    shown = items[:MAX_ITEMS]
    tags = list(map(_tag, shown))
    if all(tags):
        return Tags([tag for tag in tags if tag] + _rest(items))
    if len(items) > 1 and all(isinstance(item, dict) for item in items):
        header = list(dict.fromkeys(key for item in items for key in item))
        if len(header) <= MAX_COLUMNS and sum(map(len, items)) >= MIN_FILLED_SHARE * len(header) * len(items):
            return _table(header, [[item.get(key) for key in header] for item in items], place)
    if all(isinstance(item, list) and 0 < len(item) == len(items[0]) <= MAX_COLUMNS for item in items):
        return _table([], items, place)
    shapes = [_shape(item, place.inside()) for item in shown] + _rest(items)
    return shapes[0] if len(shapes) == 1 else Bullets(shapes)


def _tag(item: Any) -> Text | None:
    """An item as a few words, if it is that short: a scalar, a position, or an action that is on offer."""
    if isinstance(item, dict):
        text = Text(calls.call_text(item)) if any(key in item for key in calls.TOOL_KEYS) else None
    elif is_scalar(item) or (len(item) <= 2 and all(map(scalars.is_number, item))):
        text = scalars.as_text(item)
    else:
        text = None
    return text if text and text.is_short else None


def _rest(items: Sequence[Any]) -> list[Text]:
    return [Text(f"and {len(items) - MAX_ITEMS} more", is_remark=True)] if len(items) > MAX_ITEMS else []


def _table(header: list[str], rows: Sequence[list[Any]], place: _Place) -> Shape:
    keys = header or [""] * len(rows[0])
    cells = [[_cell(cell, place.inside(key)) for key, cell in zip(keys, row, strict=True)] for row in rows[:MAX_ITEMS]]
    table: Shape = Table(header, cells)
    if rest := _rest(rows):
        table = Stack([table, *rest])
    chart = prices.table_chart(header, rows)
    return replace(chart, values=table) if chart else table


def _cell(value: Any, place: _Place) -> Shape:
    return Text("") if value in (None, "") else _shape(value, place)


def _conversation(value: Any, place: _Place) -> Shape | None:
    said = conversations.utterances(value)
    if not said:
        return None
    before = conversations.utterances(place.previous) or []
    repliers = conversations.repliers(said)
    messages = []
    for index, utterance in list(enumerate(said))[-MAX_ITEMS:]:
        # The last message may have grown since the last turn.
        has_grown = index < len(before) and before[index] != utterance
        body = _shape(utterance.content, place.inside(previous=before[index].content if has_grown else None))
        messages.append(Message(utterance.speaker, utterance.about, body, utterance.speaker in repliers))
    if len(said) > MAX_ITEMS:
        remark = Text(f"{len(said) - MAX_ITEMS} earlier messages are not shown", is_remark=True)
        return Stack([remark, Conversation([], messages)])
    repeated = len(before) if len(said) > len(before) and said[: len(before)] == before else 0
    return Conversation(messages[:repeated], messages[repeated:])
