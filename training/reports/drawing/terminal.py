"""Text that was coloured for a terminal, as Gymnasium's `ansi` mode gives it."""

from markupsafe import Markup
from rich.ansi import AnsiDecoder
from rich.style import Style

from training.reports.drawing.shapes import Board

ESCAPE = "\x1b["
BASIC_COLOURS = 8  # The bright ones repeat them.


def terminal_text(text: str) -> Board | None:
    """Colours are kept, since a background may be all that shows where the player stands."""
    if ESCAPE not in text:
        return None
    lines = []
    for line in AnsiDecoder().decode(text.strip("\n").replace("\r", "")):
        html = Markup()
        position = 0
        for span in line.spans:
            html += line.plain[position : span.start]
            html += Markup('<span class="{}">{}</span>').format(_classes(span.style), line.plain[span.start : span.end])
            position = span.end
        lines.append(html + line.plain[position:])
    return Board(Markup("\n").join(lines))


def _classes(style: Style | str) -> str:
    if not isinstance(style, Style):
        return ""
    classes = ["ansi-bold"] if style.bold else []
    if style.bgcolor or style.reverse:
        classes.append("ansi-marked")
    colour = style.bgcolor or style.color
    if colour and colour.number is not None and colour.number < 2 * BASIC_COLOURS:
        classes.append(f"ansi-{colour.number % BASIC_COLOURS}")
    return " ".join(classes)
