"""The numbers that a numeric node allows, as a finite grid to draw from."""

import math
from dataclasses import dataclass
from fractions import Fraction

from envs.schema.keywords import BOUNDS
from envs.schema.nodes import Schema

OPEN_SPAN = 10  # The width that is given to a range with a missing bound.
FRACTION_DIGITS = 2  # A range of real numbers is cut into 100 to 1,000 points.


@dataclass(frozen=True)
class Grid:
    """The numbers `index * unit`, for each index from `first` to `last`. A fraction keeps a unit like 0.1 exact."""

    first: int
    last: int
    unit: Fraction
    is_integer: bool

    def value(self, index: int) -> int | float:
        number = index * self.unit
        return int(number) if self.is_integer else float(number)


def grid_of(node: Schema) -> Grid:
    bounds = {key: Fraction(str(node[key])) for key in BOUNDS if key in node}
    low = max((bounds[key] for key in ("minimum", "exclusiveMinimum") if key in bounds), default=None)
    high = min((bounds[key] for key in ("maximum", "exclusiveMaximum") if key in bounds), default=None)
    unit = Fraction(str(node.get("multipleOf", 1)))
    span = OPEN_SPAN * max(unit, Fraction(1))
    if low is None:
        low = Fraction(0) if high is None or high > 0 else high - span
    if high is None:
        high = low + span

    is_integer = node["type"] == "integer"
    if is_integer:
        unit = Fraction(unit.numerator)  # The smallest whole multiple of the unit.
    elif "multipleOf" not in node and high > low:
        unit = Fraction(10) ** (math.floor(math.log10(high - low)) - FRACTION_DIGITS)
    elif "multipleOf" not in node and low != 0:
        unit = abs(low)  # The range is a single number.

    first = math.ceil(low / unit)
    if first * unit == bounds.get("exclusiveMinimum"):
        first += 1
    last = math.floor(high / unit)
    if last * unit == bounds.get("exclusiveMaximum"):
        last -= 1
    return Grid(min(first, last), last, unit, is_integer)
