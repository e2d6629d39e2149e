"""The parts that all charts share. A chart is a Plotly figure as plain data, which `static/envlab.js` draws."""

import html
from typing import Any

Figure = dict[str, Any]
Trace = dict[str, Any]

# These read well on light and dark pages alike. The script sets the colours that depend on the theme.
BLUE = "#3b78e7"
ORANGE = "#e08a1e"
GREEN = "#1a9e6c"
RED = "#d9485f"
GREY = "#8a919e"
WHITE = "#ffffff"
PALETTE = (BLUE, ORANGE, GREEN, RED, "#9061d9", "#1ea5b8", "#b5844f", GREY)


def figure(title: str, traces: list[Trace], height: int, x_title: str = "", **layout: Any) -> Figure:
    """A figure. The page shows its title as a caption, and `layout` goes to Plotly as it is."""
    return {
        "title": title,
        "data": traces,
        "layout": {"height": height, "xaxis": {"title": {"text": x_title}}, **layout},
    }


def label(text: str) -> str:
    """The text, escaped for Plotly, which reads a little HTML in its labels, links included."""
    return html.escape(text, quote=False)
