"""The council: seven specialists, each a fixed rule that turns the day's indicators into a vote."""

import itertools
import statistics
from collections.abc import Sequence

from envs.bundled.trading.market import LOOKBACK, Day
from envs.bundled.trading.models import Vote

TREND_DAYS = 5
RECENT_DAYS = 3
MIN_USUAL_MOVE = 0.1  # in percent, so that a flat market still leaves a margin for holding


def indicators(past: Sequence[Day]) -> dict[str, float]:
    """The figures that the specialists read. `past` ends with today, so none of them can depend on the future.

    They are in percent, except for `news` and the ratios. One that the data does not allow is left out.
    """
    days = past[-LOOKBACK - 1 :]
    today = days[-1]
    closes = [day.close for day in days]
    moves = [_percent_above(after, before) for before, after in itertools.pairwise(closes)]
    usual_move = statistics.fmean(map(abs, moves))
    recent_move = statistics.fmean(map(abs, moves[-RECENT_DAYS:]))
    figures = {
        "move_today": moves[-1],
        "move_5_days": _percent_above(today.close, closes[-TREND_DAYS - 1]),
        "above_average": _percent_above(today.close, statistics.fmean(closes)),
        "below_peak": -_percent_above(today.close, max(closes)),
        "usual_move": usual_move,
        "volatility_ratio": recent_move / usual_move if usual_move else 1.0,
    }
    if today.volume is not None:
        volumes = [day.volume for day in days if day.volume]
        figures["volume_ratio"] = today.volume / statistics.fmean(volumes) if today.volume else 0.0
    if today.news is not None:
        figures["news"] = today.news
    if today.fair_value is not None:
        figures["below_value"] = -_percent_above(today.close, today.fair_value) if today.fair_value else 0.0
    return {name: round(value, 1) + 0.0 for name, value in figures.items()}  # Adding 0.0 turns -0.0 into 0.0.


def votes(figures: dict[str, float]) -> dict[str, Vote]:
    """Each specialist's vote on the `indicators`. One whose indicator is missing holds."""
    usual_move = max(figures["usual_move"], MIN_USUAL_MOVE)
    is_busy = figures.get("volume_ratio", 0) > 1
    return {
        "trend": _vote(figures["move_5_days"], margin=usual_move),
        "reversion": _vote(-figures["above_average"], margin=2 * usual_move),
        "volatility": _vote(1 - figures["volatility_ratio"], margin=0.35),
        "volume": _vote(figures["move_today"], margin=0) if is_busy else "hold",
        "news": _vote(figures.get("news", 0), margin=0.2),
        "fundamentals": _vote(figures.get("below_value", 0), margin=3),
        "risk": _vote(2 * usual_move - figures["below_peak"], margin=1.5 * usual_move),
    }


def _percent_above(price: float, reference: float) -> float:
    return 100 * (price / reference - 1)


def _vote(signal: float, margin: float) -> Vote:
    if signal > margin:
        return "buy"
    if signal < -margin:
        return "sell"
    return "hold"
