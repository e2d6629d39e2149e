"""The rules of `trading`: one order a day, filled at the close and rewarded by the move to the next close.

An order is handled as a change in the position: a number of shares, positive to buy and negative to sell.
"""

import random
from typing import Any

from envs.bundled.base import BundledEnvironment, RewardParts, UserData
from envs.bundled.trading import council
from envs.bundled.trading.data import read_prices
from envs.bundled.trading.market import DAILY_NOISE, LOOKBACK, Market, simulate
from envs.bundled.trading.models import MAX_ORDER, TradingAction, TradingObservation
from envs.core.spec import EnvSpec

FEE = 0.001  # as a share of the value traded
OPENING_SHARES = 100  # what the opening cash buys
IMPOSSIBLE_ORDER_PENALTY = -0.1
ROUNDING_SLACK = 1e-9  # so that cash for exactly 100 shares does not come out as 99.999...


class TradingEnvironment(BundledEnvironment):
    """A task is a stretch of prices. Rewards are in percent of the opening cash, so they sum to the return on it."""

    name = "trading"
    goal = "You moderate a council of market specialists. Weigh their votes, then buy, sell or hold until tomorrow."
    action_type = TradingAction
    observation_type = TradingObservation
    family_argument = "difficulty"
    families = tuple(DAILY_NOISE)

    @classmethod
    def read_data(cls, source: str, spec: EnvSpec) -> UserData:
        return read_prices(source, spec)

    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> Market:
        # There are no wordings to hold out, so the split goes into the simulation's seed.
        return simulate(family, random.Random(f"{split} {rng.random()}"))

    def start(self, task: Market) -> None:
        self._market = task
        self._day = LOOKBACK
        self._position = 0
        self._opening_cash = OPENING_SHARES * self._price * (1 + FEE)
        self._cash = self._opening_cash
        self._refusal: str | None = None

    def play(self, action: TradingAction) -> RewardParts:
        quantity = action.quantity or 0
        is_sale = action.action_type == "sell"
        limit = self._max_sale if is_sale else self._max_purchase
        if quantity <= limit:
            self._refusal = None
            change = -quantity if is_sale else quantity
            parts = self._reward_parts(change)
        else:
            self._refusal = f"Cannot {action.action_type} {quantity}: the most is {limit}."
            change = 0
            parts = self._reward_parts(change)
            # This ranks it below the worst possible order, whichever way the price goes.
            worst_reward = min(map(self._reward, self._extreme_changes))
            parts["impossible"] = worst_reward - self._reward(0) + IMPOSSIBLE_ORDER_PENALTY

        self._cash -= (change + FEE * abs(change)) * self._price
        self._position += change
        self._day += 1
        self.done = self._day == len(self._market.days) - 1
        return parts

    def observe(self) -> dict[str, Any]:
        indicators = council.indicators(self._market.days[: self._day + 1])
        distinct_changes = dict.fromkeys([self._max_purchase, -self._max_sale, 0])
        return {
            "market": self._market.description,
            "day": self._day - LOOKBACK + 1,
            "price": self._price,
            "cash": round(self._cash, 2) + 0.0,  # Adding 0.0 turns -0.0 into 0.0.
            "position": self._position,
            "indicators": indicators,
            "votes": council.votes(indicators),
            "orders": [_as_action(change) for change in distinct_changes],
            "refusal": self._refusal,
        }

    def oracle_action(self) -> dict[str, Any]:
        """The order that earns most today. It uses tomorrow's price, so no honest policy can match it."""
        return _as_action(max(self._extreme_changes, key=self._reward))

    @property
    def _price(self) -> float:
        return self._market.days[self._day].close

    @property
    def _max_purchase(self) -> int:
        affordable = int(self._cash / (self._price * (1 + FEE)) + ROUNDING_SLACK)
        return min(affordable, MAX_ORDER)

    @property
    def _max_sale(self) -> int:
        return min(self._position, MAX_ORDER)

    @property
    def _extreme_changes(self) -> list[int]:
        """Hold, all out and all in. The reward is linear on each side of 0, so the best and worst are among these."""
        return [0, -self._max_sale, self._max_purchase]

    def _reward_parts(self, change: int) -> RewardParts:
        """What today would earn with this change in the position."""
        move = self._market.days[self._day + 1].close - self._price
        profit = 100 * (self._position + change) * move / self._opening_cash
        fees = 100 * FEE * abs(change) * self._price / self._opening_cash
        return {"profit": profit + 0.0, "fees": 0.0 - fees, "impossible": 0.0}  # Neither is ever -0.0.

    def _reward(self, change: int) -> float:
        return sum(self._reward_parts(change).values())


def _as_action(change: int) -> dict[str, Any]:
    if change == 0:
        return {"action_type": "hold"}
    return {"action_type": "buy" if change > 0 else "sell", "quantity": abs(change)}


ENVIRONMENT = TradingEnvironment
