"""The rules: one order a day at the close, paid by the move to the next close."""

import random
from typing import Any

from envs.bundled.base import BundledEnvironment, Data, Parts
from envs.bundled.trading import council
from envs.bundled.trading.market import DIFFICULTIES, LOOKBACK, Market, read_prices, simulate
from envs.bundled.trading.models import TradingAction, TradingObservation
from envs.core.spec import EnvSpec

FEE = 0.001
OPENING_SHARES = 100  # what the opening cash buys
MAX_SHARES = 1000
IMPOSSIBLE = -0.1


class TradingEnvironment(BundledEnvironment):
    """Rewards are in percent of the opening cash, so an episode's sum is its return."""

    name = "trading"
    goal = "You moderate a council of market specialists. Weigh their votes, then buy, sell or hold until tomorrow."
    action_type = TradingAction
    observation_type = TradingObservation
    family_argument = "difficulty"
    families = tuple(DIFFICULTIES)

    @classmethod
    def read_data(cls, source: str, spec: EnvSpec) -> Data:
        return read_prices(source, spec)

    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> Market:
        return simulate(family, random.Random(f"{split} {rng.random()}"))

    def start(self, task: Market) -> None:
        self._market, self._day, self._position = task, LOOKBACK, 0
        self._cash = self._opening = OPENING_SHARES * self._price * (1 + FEE)
        self._refusal: str | None = None

    def play(self, action: TradingAction) -> Parts:
        change = (action.quantity or 0) * (-1 if action.action_type == "sell" else 1)
        fewest, most = self._limits
        self._refusal = None
        if fewest <= change <= most:
            parts = self._pay(change)
        else:
            self._refusal = (
                f"Cannot {action.action_type} {action.quantity}: the most is {most if change > 0 else -fewest}."
            )
            change, parts = 0, self._pay(0)
            # Below the worst possible order, whichever way the price goes.
            parts["impossible"] = min(0, *(self._worth(each) - self._worth(0) for each in self._limits)) + IMPOSSIBLE
        self._cash -= (change + FEE * abs(change)) * self._price
        self._position += change
        self._day += 1
        self.over = self._day == len(self._market.days) - 1
        return parts

    def observe(self) -> dict[str, Any]:
        seen = council.indicators(self._market.days[: self._day + 1])
        return {
            "market": self._market.description,
            "day": self._day - LOOKBACK + 1,
            "price": self._price,
            "cash": round(self._cash, 2) + 0.0,
            "position": self._position,
            "indicators": seen,
            "votes": council.votes(seen),
            "orders": [_order(change) for change in dict.fromkeys([*reversed(self._limits), 0])],
            "refusal": self._refusal,
        }

    def oracle_action(self) -> dict[str, Any]:
        """It knows tomorrow's price, so it is a ceiling that no honest policy can reach."""
        return _order(max((0, *self._limits), key=self._worth))

    @property
    def _price(self) -> float:
        return self._market.days[self._day].close

    @property
    def _limits(self) -> tuple[int, int]:
        affordable = int(self._cash / (self._price * (1 + FEE)) + 1e-9)
        return -min(self._position, MAX_SHARES), min(affordable, MAX_SHARES)

    def _pay(self, change: int) -> Parts:
        move = self._market.days[self._day + 1].close - self._price
        return {
            "profit": 100 * (self._position + change) * move / self._opening + 0.0,
            "fees": 0.0 - 100 * FEE * abs(change) * self._price / self._opening,
            "impossible": 0.0,
        }

    def _worth(self, change: int) -> float:
        return sum(self._pay(change).values())


def _order(change: int) -> dict[str, Any]:
    return (
        {"action_type": "buy" if change > 0 else "sell", "quantity": abs(change)} if change else {"action_type": "hold"}
    )


ENVIRONMENT = TradingEnvironment
