"""Reads the user's own daily prices, and cuts them into markets."""

import itertools

from envs.bundled.base import UserData
from envs.bundled.trading.market import LOOKBACK, Day, Market
from envs.core.assumptions import Assumption
from envs.core.spec import EnvSpec
from envs.tables.dates import read_dates
from envs.tables.numbers import read_numbers
from envs.tables.records import UNNAMED, DataError, Row
from envs.tables.splits import Split, describe_split, is_held_out, row_limit_assumption
from envs.tables.table import Column, read_table

TRADING_DAYS = 10  # Held-out markets may not overlap, so shorter ones than the simulated give more tasks.
TRAIN_SHARE = 0.75
COLUMNS = (
    Column("date", aliases=("day", "time", "timestamp", "datetime", UNNAMED), need="required"),
    Column("close", aliases=("close_last", "price", "last"), need="required"),
    Column("adjusted", aliases=("adj_close", "adjusted_close")),
    Column("volume", aliases=("vol",)),
    Column("news", aliases=("sentiment",)),
    Column("fair_value"),
)
ADJUSTED_PRICES = Assumption(
    kind="column",
    subject="close",
    detail="The adjusted close is traded, so that a split of the shares is not paid as a crash.",
    undo="Set `env.columns.close` to the column to trade.",
)


def read_prices(source: str, spec: EnvSpec) -> UserData:
    """The table as markets. Its last quarter is held out, unless it has a `split` column."""
    # `env.rows` keeps the latest days, which are known only once all rows are read and sorted.
    sheet = read_table(source, COLUMNS, spec.model_copy(update={"rows": None}))
    assumptions = list(sheet.assumptions)
    price_column = "close"
    if "adjusted" in sheet.header and "close" not in spec.columns:
        price_column = "adjusted"
        assumptions.append(ADJUSTED_PRICES)

    rows = _sorted_by_date(sheet.rows)
    if spec.rows and spec.rows < len(rows):
        assumptions.append(row_limit_assumption(f"The latest {spec.rows:,} of {len(rows):,} days are used."))
        rows = rows[-spec.rows :]
    days = _read_days(rows, price_column, sheet.decimal_comma)

    has_split_column = "split" in sheet.header
    if has_split_column:
        held_out = [is_held_out(row) for row in rows]
    else:
        held_out = [index >= TRAIN_SHARE * len(rows) for index in range(len(rows))]
    markets, split = _cut_into_markets(days, held_out, has_split_column)
    if not (split.train and split.test):
        raise DataError(
            f"{source} has {len(days)} days, {sum(held_out)} of them held out. "
            f"Trading needs {LOOKBACK + TRADING_DAYS + 1} in a row to train on, "
            f"and {TRADING_DAYS + 1} in a row to hold out. Give more days."
        )
    assumptions.append(describe_split(split, default_rule="from the last quarter of the days"))
    return UserData(markets, split, assumptions=assumptions)


def _sorted_by_date(rows: list[Row]) -> list[Row]:
    """The rows from the earliest to the latest. Two rows of one date are refused."""
    dated = sorted(zip(read_dates(rows, "date"), rows, strict=True), key=lambda pair: pair[0])
    for (date, row), (next_date, next_row) in itertools.pairwise(dated):
        if date == next_date:
            raise next_row.error(f"{date} is also in {row.location}. Give one row a day, of one asset.")
    return [row for _, row in dated]


def _read_days(rows: list[Row], price_column: str, decimal_comma: bool) -> list[Day]:
    closes = read_numbers(rows, price_column, decimal_comma)
    volumes = read_numbers(rows, "volume", decimal_comma, are_counts=True)
    news = read_numbers(rows, "news", decimal_comma)
    fair_values = read_numbers(rows, "fair_value", decimal_comma)
    days = []
    for index, close in enumerate(closes):
        if close is None or close <= 0:
            raise rows[index].error(f"`close` is {'empty' if close is None else close}, and a price must be above 0.")
        days.append(Day(close, volumes[index], news[index], fair_values[index]))
    return days


def _cut_into_markets(days: list[Day], held_out: list[bool], from_column: bool) -> tuple[list[Market], Split]:
    """Cuts out the markets, and says which are for training and which are held out.

    A training market starts on any day, and has no held-out day, not even in its history. Held-out markets follow
    each other, so that no day is traded in two of them.
    """
    markets: list[Market] = []
    split = Split(train=[], test=[], from_column=from_column)
    start = LOOKBACK
    while start + TRADING_DAYS < len(days):
        traded = slice(start, start + TRADING_DAYS + 1)
        with_history = slice(start - LOOKBACK, traded.stop)
        is_test = all(held_out[traded])
        is_train = not any(held_out[with_history])
        if is_test or is_train:
            indices = split.test if is_test else split.train
            indices.append(len(markets))
            markets.append(Market("the user's own prices", tuple(days[with_history])))
        start += TRADING_DAYS if is_test else 1
    return markets, split
