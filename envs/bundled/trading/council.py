"""Seven specialists, each a fixed rule. They are given the days up to today, and so cannot see further."""

import itertools
import statistics
from collections.abc import Sequence

from envs.bundled.trading.market import LOOKBACK, Day
from envs.bundled.trading.models import Vote


def indicators(past: Sequence[Day]) -> dict[str, float]:
    """In percent, except for `news` and the ratios. What the data lacks is left out."""
    days = past[-LOOKBACK - 1 :]
    today, closes = days[-1], [day.close for day in days]
    moves = [100 * (after / before - 1) for before, after in itertools.pairwise(closes)]
    usual = statistics.fmean(map(abs, moves))
    volumes = [day.volume for day in days if day.volume]
    found = {
        "move_today": moves[-1],
        "move_5_days": 100 * (closes[-1] / closes[-6] - 1),
        "above_average": 100 * (closes[-1] / statistics.fmean(closes) - 1),
        "below_peak": 100 * (1 - closes[-1] / max(closes)),
        "usual_move": usual,
        "volatility_ratio": statistics.fmean(map(abs, moves[-3:])) / usual if usual else 1.0,
        "volume_ratio": today.volume and today.volume / statistics.fmean(volumes),
        "news": today.news,
        "below_value": today.value and 100 * (1 - today.close / today.value),
    }
    return {name: round(value, 1) + 0.0 for name, value in found.items() if value is not None}


def votes(seen: dict[str, float]) -> dict[str, Vote]:
    usual = max(seen["usual_move"], 0.1)
    return {
        "trend": _lean(seen["move_5_days"], usual),
        "reversion": _lean(-seen["above_average"], 2 * usual),
        "volatility": _lean(1 - seen["volatility_ratio"], 0.35),
        "volume": _lean(seen["move_today"] * (seen.get("volume_ratio", 0) > 1), 0),
        "news": _lean(seen.get("news", 0), 0.2),
        "fundamentals": _lean(seen.get("below_value", 0), 3),
        "risk": _lean(2 * usual - seen["below_peak"], 1.5 * usual),
    }


def _lean(signal: float, margin: float) -> Vote:
    return "buy" if signal > margin else "sell" if signal < -margin else "hold"
