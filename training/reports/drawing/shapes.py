"""What a value is drawn as. `values.html` has a macro for each `kind`.

`height` is a rough count of lines on the screen, by which a long observation is folded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from markupsafe import Markup

MAX_HEIGHT = 12  # Anything taller scrolls.
LINE_CHARS = 90
MAX_SHORT_CHARS = 40


class Shape:
    kind: ClassVar[str]
    is_picture: ClassVar[bool] = False  # whether it is more than words, and so is folded last

    @property
    def height(self) -> float:
        return MAX_HEIGHT / 2

    @property
    def is_short(self) -> bool:
        """Whether it shares a line with others."""
        return False


def _text_height(text: str) -> float:
    return min(MAX_HEIGHT, text.count("\n") + 1 + len(text) // LINE_CHARS)


@dataclass(frozen=True)
class Text(Shape):
    kind = "text"
    text: str
    exact: str | None = None  # all the digits of a number that was rounded
    is_remark: bool = False  # envlab's words, and not the environment's

    @property
    def is_short(self) -> bool:
        return len(self.text) <= MAX_SHORT_CHARS and "\n" not in self.text

    @property
    def height(self) -> float:
        return (len(self.text) + 15) / LINE_CHARS if self.is_short else _text_height(self.text)


@dataclass(frozen=True)
class Tags(Shape):
    """A list of short items, on one line."""

    kind = "tags"
    items: Sequence[Text]

    @property
    def is_short(self) -> bool:
        return sum(len(item.text) + 2 for item in self.items) <= MAX_SHORT_CHARS

    @property
    def height(self) -> float:
        return min(MAX_HEIGHT, (15 + sum(len(item.text) + 3 for item in self.items)) / LINE_CHARS)


@dataclass(frozen=True)
class Code(Shape):
    kind = "code"
    is_picture = True
    html: Markup

    @property
    def height(self) -> float:
        return min(MAX_HEIGHT, self.html.count("\n") + 2)


@dataclass(frozen=True)
class Board(Code):
    """Text whose columns must stay aligned, so that it is never wrapped."""

    kind = "board"


@dataclass(frozen=True)
class Image(Shape):
    kind = "image"
    is_picture = True
    address: str


@dataclass(frozen=True)
class Document(Shape):
    kind = "document"
    is_picture = True
    page: str  # for a sandboxed frame
    source: Code
    aspect_ratio: float | None  # width over height, if the document states them


class Cell(NamedTuple):
    text: str
    tint: str  # "blank", "wall", "plain", or the number of a hue
    has_changed: bool


@dataclass(frozen=True)
class Grid(Shape):
    kind = "grid"
    is_picture = True
    rows: Sequence[Sequence[Cell]]

    @property
    def height(self) -> float:
        return min(MAX_HEIGHT, len(self.rows) + 1)


class DiffLine(NamedTuple):
    role: Literal["header", "added", "removed", "same"]
    text: str
    number: int | None = None  # in the new file


@dataclass(frozen=True)
class Diff(Shape):
    kind = "diff"
    is_picture = True
    lines: Sequence[DiffLine]

    @property
    def height(self) -> float:
        return min(MAX_HEIGHT, len(self.lines) + 1)


@dataclass(frozen=True)
class Table(Shape):
    kind = "table"
    is_picture = True
    columns: Sequence[str]
    rows: Sequence[Sequence[Shape]]

    @property
    def height(self) -> float:
        return min(MAX_HEIGHT, len(self.rows) + 2)


class Candle(NamedTuple):
    """Its prices are given as distances from the chart's top, in percent."""

    high: float
    low: float
    top: float
    bottom: float
    has_risen: bool


@dataclass(frozen=True)
class Chart(Shape):
    kind = "chart"
    is_picture = True
    heights: Sequence[float]  # of the line's points, as in `Candle`
    candles: Sequence[Candle]  # drawn in place of the line
    low: str
    high: str
    last: str
    span: str  # what the horizontal axis covers
    values: Shape | None = None

    @property
    def height(self) -> float:
        return 4


class Message(NamedTuple):
    speaker: str
    about: str  # its other fields
    body: Shape
    is_reply: bool  # whether it stands on the right


@dataclass(frozen=True)
class Conversation(Shape):
    kind = "conversation"
    is_picture = True
    earlier: Sequence[Message]  # folded, since the last turn showed them
    messages: Sequence[Message]

    @property
    def height(self) -> float:
        return min(MAX_HEIGHT, sum(1 + message.body.height for message in self.messages))


@dataclass(frozen=True)
class Stack(Shape):
    """Shapes one below the other, such as the passages of a text."""

    kind = "stack"
    items: Sequence[Shape]

    @property
    def height(self) -> float:
        return min(MAX_HEIGHT, sum(max(1, item.height) for item in self.items))


@dataclass(frozen=True)
class Bullets(Stack):
    kind = "bullets"


class Field(NamedTuple):
    key: str
    shape: Shape


@dataclass(frozen=True)
class Fields(Shape):
    kind = "fields"
    shown: Sequence[Field]
    minor: Sequence[Field] = ()  # bookkeeping, in small print
    more: Sequence[Field] = ()  # folded for lack of room, or as a copy of another
    unchanged: Sequence[Field] = ()  # folded, since the last turn showed them

    @property
    def is_flat(self) -> bool:
        """Whether it is only short values, which flow like a sentence."""
        return all(field.shape.is_short for field in self.shown)

    @property
    def height(self) -> float:
        return 1 + sum(field.shape.height for field in (*self.shown, *self.minor))
