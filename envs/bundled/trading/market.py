"""A stretch of daily prices: simulated from a seed, or cut from the user's file."""

import itertools
import math
import random
from dataclasses import dataclass
from typing import Self

from envs.bundled.base import Data
from envs.core.assumptions import Assumption
from envs.core.spec import EnvSpec
from envs.tables.dates import read_dates
from envs.tables.numbers import read_numbers
from envs.tables.records import DataError, Row
from envs.tables.splits import Split, describe, is_held_out, row_limit
from envs.tables.table import column, read_table

LOOKBACK = 10
SIMULATED_DAYS = 20
OWN_DAYS = 10  # Held-out stretches of real prices may not overlap, so shorter ones give more tasks.
# The daily noise, against which the same drifts must be found.
DIFFICULTIES = {"easy": 0.008, "medium": 0.014, "hard": 0.022}
# Each regime's daily drift, pull toward its opening price, and multiple of the noise.
REGIMES = {
    "rally": (0.008, 0.0, 1.0),
    "slide": (-0.007, 0.0, 1.0),
    "range": (0.0, 0.3, 1.0),
    "panic": (-0.006, 0.0, 1.8),
}
REGIME_WEIGHTS = (4, 3, 2, 1)
REGIME_DAYS = 10
NEWS_SHARE = 0.4
NEWS_EFFECT = 0.012  # on the day of the news, and again on the next
PULL_TO_VALUE = 0.04

COLUMNS = (
    column("date day time timestamp datetime unnamed", "required"),
    column("close close_last price last", "required"),
    column("adjusted adj_close adjusted_close"),
    column("volume vol"),
    column("news sentiment"),
    column("fair_value"),
)
ADJUSTED_PRICES = Assumption(
    kind="column",
    subject="close",
    detail="The adjusted close is traded, so that a split of the shares is not paid as a crash.",
    undo="Set `env.columns.close` to the column to trade.",
)


@dataclass(frozen=True)
class Day:
    """What is public at one day's close."""

    close: float
    volume: float | None = None
    news: float | None = None
    value: float | None = None


@dataclass(frozen=True)
class Market:
    """The first `LOOKBACK` days are history, and the last is only there to pay the day before."""

    description: str
    days: tuple[Day, ...]

    def __deepcopy__(self, memo: object) -> Self:
        return self


def simulate(difficulty: str, rng: random.Random) -> Market:
    days, level, value, anchor, news = [], 0.0, rng.gauss(0, 0.03), 0.0, 0.0
    regime = rng.choices(list(REGIMES), REGIME_WEIGHTS)[0]
    for _ in range(LOOKBACK + SIMULATED_DAYS + 1):
        if rng.random() < 1 / REGIME_DAYS:
            regime, anchor = rng.choices(list(REGIMES), REGIME_WEIGHTS)[0], level
        drift, pull, stress = REGIMES[regime]
        yesterday, news = news, rng.choice((-1.0, 1.0)) if rng.random() < NEWS_SHARE else 0.0
        level += drift + pull * (anchor - level) + PULL_TO_VALUE * (value - level)
        level += NEWS_EFFECT * (news + yesterday) + rng.gauss(0, stress * DIFFICULTIES[difficulty])
        value += drift + NEWS_EFFECT * 2 * news + rng.gauss(0, 0.01)
        volume = round(1000 * math.exp(0.4 * bool(drift) + rng.gauss(0, 0.25)))
        days.append(Day(level, volume, news, value + rng.gauss(0, 0.02)))
    # Prices are rebased on the first day of trading, which is known by then.
    first = days[LOOKBACK].close
    priced = (
        Day(round(100 * math.exp(d.close - first), 2), d.volume, d.news, 100 * math.exp((d.value or 0) - first))
        for d in days
    )
    return Market(f"simulated, {difficulty}", tuple(priced))


def read_prices(source: str, spec: EnvSpec) -> Data:
    """Training stretches start on any day. Held-out ones follow each other through the last quarter."""
    sheet = read_table(source, COLUMNS, spec.model_copy(update={"rows": None}))
    # Unadjusted, a split of the shares would be paid as a crash.
    price = "adjusted" if "adjusted" in sheet.header and "close" not in spec.columns else "close"
    dated = sorted(zip(read_dates(sheet.rows, "date"), sheet.rows, strict=True), key=lambda pair: pair[0])
    for (date, row), (following, twin) in itertools.pairwise(dated):
        if date == following:
            raise twin.error(f"{date} is also in {row.place}. Give one row a day, of one asset.")
    rows = [row for _, row in dated[-(spec.rows or 0) :]]
    columns = [
        read_numbers(rows, name, sheet.decimal_comma, name == "volume")
        for name in (price, "volume", "news", "fair_value")
    ]
    days = [Day(_price(row, close), *others) for row, close, *others in zip(rows, *columns, strict=True)]
    held = [is_held_out(row) if "split" in sheet.header else 4 * n >= 3 * len(rows) for n, row in enumerate(rows)]
    markets: list[Market] = []
    split = Split([], [], marked="split" in sheet.header)
    start = LOOKBACK
    while (end := start + OWN_DAYS + 1) <= len(days):
        is_test = all(held[start:end])
        if is_test or not any(held[start - LOOKBACK : end]):
            (split.test if is_test else split.train).append(len(markets))
            markets.append(Market("the user's own prices", tuple(days[start - LOOKBACK : end])))
        start += OWN_DAYS if is_test else 1
    if not (split.train and split.test):
        raise DataError(
            f"{source} has {len(days)} days, {sum(held)} of them held out. Trading needs {LOOKBACK + OWN_DAYS + 1} "
            f"in a row to train on, and {OWN_DAYS + 1} in a row to hold out. Give more days."
        )
    assumptions = list(sheet.assumptions)
    if price == "adjusted":
        assumptions.append(ADJUSTED_PRICES)
    if len(rows) < len(dated):
        assumptions.append(row_limit(f"The latest {len(rows):,} of {len(dated):,} days are used."))
    assumptions.append(describe(split, unmarked="from the last quarter of the days"))
    return Data(markets, split, assumptions=assumptions)


def _price(row: Row, close: float | None) -> float:
    if close is None or close <= 0:
        raise row.error(f"`close` is {'empty' if close is None else close}, and a price must be above 0.")
    return close
