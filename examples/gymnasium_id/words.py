"""Puts an observation of Gymnasium's Blackjack in words."""

from typing import Any


def describe(observation: dict[str, Any]) -> str:
    total, dealer, has_usable_ace = observation["observation"]
    ace = " with a usable ace" if has_usable_ace else ""
    return f"The dealer shows {'an ace' if dealer == 1 else dealer}. You have {total}{ace}."
