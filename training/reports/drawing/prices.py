"""Series of numbers and rows of prices, as a small chart."""

import itertools
from collections.abc import Sequence
from typing import Any

from training.reports.drawing.scalars import as_text, is_number, words_of
from training.reports.drawing.shapes import Candle, Chart

MIN_POINTS = 4
MAX_POINTS = 1000
MAX_CANDLES = 120
MAX_MAGNITUDE = 1e15
PRICE_NAMES = {"price", "prices", "close", "closes"}
SERIES_NAMES = PRICE_NAMES | {"series", "curve", "returns", "history", "forecast"}
TIME_COLUMNS = ("date", "time", "timestamp", "datetime", "day", "t")
OHLC = ("open", "high", "low", "close")
# Numbers under any other name may be a vector of features. They are a series only if they are many, and move little.
MIN_UNNAMED_POINTS = 12
MAX_UNNAMED_MOVE = 0.15


def series_chart(items: list[Any], key: str) -> Chart | None:
    if not MIN_POINTS <= len(items) <= MAX_POINTS or not all(map(_is_plottable, items)):
        return None
    named = words_of(key)
    has_fractions = any(isinstance(item, float) for item in items)
    is_named = named & PRICE_NAMES or (named & SERIES_NAMES and has_fractions)
    is_smooth = all(abs(new - old) < MAX_UNNAMED_MOVE * old for old, new in itertools.pairwise(items))
    if is_named or (has_fractions and is_smooth and len(items) >= MIN_UNNAMED_POINTS):
        return _chart(items, f"{len(items)} values")
    return None


def trend_chart(key: str, values: list[Any]) -> Chart | None:
    """The course of a price that each observation states only for its own turn."""
    is_price = key.lower().rpartition("_")[2] in ("price", "close")
    if is_price and all(map(_is_plottable, values)) and len(set(values)) > 1:
        return _chart(values, f"last {len(values)} turns")
    return None


def table_chart(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Chart | None:
    """Candles for rows of open, high, low and close, and a line for dated prices."""
    if not MIN_POINTS <= len(rows) <= MAX_POINTS:
        return None
    columns = {name.lower(): [row[index] for row in rows] for index, name in enumerate(header)}
    times = next((columns[name] for name in TIME_COLUMNS if name in columns), None)
    labels = [as_text(time).text for time in times or []]
    if len(set(labels)) < len(labels):  # Rows of several assets would make one false line.
        return None
    span = f"{labels[0]} to {labels[-1]}" if labels else f"{len(rows)} rows"
    opens, highs, lows, closes = (_numbers(columns.get(name, [])) for name in OHLC)
    has_candles = bool(opens and highs and lows and closes)
    if has_candles and len(rows) <= MAX_CANDLES:
        return _chart(closes, span, list(zip(opens, highs, lows, closes, strict=True)))
    line = closes or _numbers(columns.get("price", []))
    return _chart(line, span) if line and (labels or has_candles) else None


def _is_plottable(value: Any) -> bool:
    return is_number(value) and abs(value) < MAX_MAGNITUDE


def _numbers(cells: list[Any]) -> list[float]:
    """The cells as numbers, or nothing if any is not one."""
    try:
        numbers = [float(cell) if isinstance(cell, str) else cell for cell in cells]
    except ValueError:
        return []
    return numbers if all(map(_is_plottable, numbers)) else []


def _chart(line: list[float], span: str, bars: Sequence[tuple[float, float, float, float]] = ()) -> Chart:
    prices = [*line, *itertools.chain.from_iterable(bars)]
    lowest = min(prices)
    highest = max(prices)

    def from_top(price: float) -> float:
        return round(100 * (highest - price) / (highest - lowest), 1) if highest > lowest else 50

    candles = [
        Candle(from_top(high), from_top(low), from_top(max(first, last)), from_top(min(first, last)), last >= first)
        for first, high, low, last in bars
    ]
    return Chart(
        heights=list(map(from_top, line)),
        candles=candles,
        low=as_text(lowest).text,
        high=as_text(highest).text,
        last=as_text(line[-1]).text,
        span=span,
    )
