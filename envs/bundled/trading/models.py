"""The action and the observation of `trading`. Their schemas, with any docstring or description, shape the prompt."""

from typing import ClassVar, Literal

from pydantic import Field

from envs.bundled.actions import TaggedAction
from envs.bundled.base import BundledObservation, RewardParts, reward_parts_field

Vote = Literal["buy", "sell", "hold"]
MAX_ORDER = 1000  # shares


class TradingAction(TaggedAction):
    fields_of: ClassVar = {"buy": ("quantity",), "sell": ("quantity",)}

    action_type: Vote
    quantity: int | None = Field(default=None, ge=1, le=MAX_ORDER, description="Shares")


class TradingObservation(BundledObservation):
    reward_parts: RewardParts = reward_parts_field("trading")
    market: str = Field(default="", description="Whether the prices are simulated or the user's own")
    day: int = 0
    price: float = Field(default=0, description="Today's close, at which an order is filled")
    cash: float = 0
    position: int = Field(default=0, description="Shares held")
    indicators: dict[str, float] = Field(default_factory=dict, description="What the specialists read, up to today")
    votes: dict[str, Vote] = Field(default_factory=dict, description="Each specialist's advice")
    orders: list[dict[str, str | int]] = Field(
        default_factory=list, description="The largest possible orders, and hold"
    )
    refusal: str | None = Field(default=None, description="Why the last order was impossible")
