"""A market is a stretch of daily prices. This module simulates one that is predictable by design.

The logarithm of the price moves each day by the sum of:

- the drift of the current regime, such as a rally, and in a range a pull back to where that regime began;
- a pull toward a fair value, which the specialists see through noise;
- today's news, and yesterday's again;
- noise, whose size is the difficulty.
"""

import math
import random
from dataclasses import dataclass
from typing import Self

LOOKBACK = 10  # days of history before the first day of trading
TRADING_DAYS = 20
OPENING_PRICE = 100
DAILY_NOISE = {"easy": 0.008, "medium": 0.014, "hard": 0.022}

MEAN_REGIME_DAYS = 10
NEWS_SHARE = 0.4  # of the days
NEWS_EFFECT = 0.012  # on the day of the news, and again on the next
PULL_TO_VALUE = 0.04
OPENING_VALUE_NOISE = 0.03
DAILY_VALUE_NOISE = 0.01
VALUE_ESTIMATE_NOISE = 0.02
USUAL_VOLUME = 1000
TREND_VOLUME = 0.4  # what a regime with a drift adds to the logarithm of the volume
VOLUME_NOISE = 0.25


@dataclass(frozen=True)
class Regime:
    """How the market behaves for a while."""

    weight: int  # how often it is drawn
    drift: float
    pull: float = 0.0  # toward the price at which the regime began
    noise_factor: float = 1.0


REGIMES = {
    "rally": Regime(weight=4, drift=0.008),
    "slide": Regime(weight=3, drift=-0.007),
    "range": Regime(weight=2, drift=0.0, pull=0.3),
    "panic": Regime(weight=1, drift=-0.006, noise_factor=1.8),
}


@dataclass(frozen=True)
class Day:
    """What is public at one day's close. The user's data may have only the price."""

    close: float
    volume: float | None = None
    news: float | None = None  # above 0 if good, below if bad
    fair_value: float | None = None


@dataclass(frozen=True)
class Market:
    """One task. Its first `LOOKBACK` days are history, and its last only sets the reward of the day before."""

    description: str
    days: tuple[Day, ...]

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It never changes, so snapshots of an episode can share it.


@dataclass(frozen=True)
class _SimulatedDay:
    log_price: float
    log_value: float
    volume: int
    news: float


def simulate(difficulty: str, rng: random.Random) -> Market:
    simulated = _simulate_days(LOOKBACK + TRADING_DAYS + 1, DAILY_NOISE[difficulty], rng)
    # Prices are rebased on the first day of trading. A later day would leak the future.
    base = simulated[LOOKBACK].log_price
    days = tuple(
        Day(
            close=round(OPENING_PRICE * math.exp(day.log_price - base), 2),
            volume=day.volume,
            news=day.news,
            fair_value=OPENING_PRICE * math.exp(day.log_value - base),
        )
        for day in simulated
    )
    return Market(f"simulated, {difficulty}", days)


def _simulate_days(count: int, noise: float, rng: random.Random) -> list[_SimulatedDay]:
    log_price = 0.0
    log_value = rng.gauss(0, OPENING_VALUE_NOISE)
    regime = _draw_regime(rng)
    regime_start = log_price
    yesterdays_news = 0.0
    days = []
    for _ in range(count):
        if rng.random() < 1 / MEAN_REGIME_DAYS:
            regime = _draw_regime(rng)
            regime_start = log_price
        news = rng.choice((-1.0, 1.0)) if rng.random() < NEWS_SHARE else 0.0

        log_price += regime.drift + regime.pull * (regime_start - log_price) + PULL_TO_VALUE * (log_value - log_price)
        log_price += NEWS_EFFECT * (news + yesterdays_news) + rng.gauss(0, regime.noise_factor * noise)
        # The value takes in at once the news that moves the price over two days.
        log_value += regime.drift + NEWS_EFFECT * 2 * news + rng.gauss(0, DAILY_VALUE_NOISE)

        trend_volume = TREND_VOLUME if regime.drift else 0.0
        volume = round(USUAL_VOLUME * math.exp(trend_volume + rng.gauss(0, VOLUME_NOISE)))
        estimated_value = log_value + rng.gauss(0, VALUE_ESTIMATE_NOISE)
        days.append(_SimulatedDay(log_price, estimated_value, volume, news))
        yesterdays_news = news
    return days


def _draw_regime(rng: random.Random) -> Regime:
    regimes = list(REGIMES.values())
    return rng.choices(regimes, weights=[regime.weight for regime in regimes])[0]
