"""The numbers of a shape that has multiples to meet or to avoid.

They are written without an exponent, and unless the type is integer with no more digits than a float holds.
So a client that reads one as a float gets the same multiple. All arithmetic is on integers.
"""

from __future__ import annotations

import math
from fractions import Fraction

from ..limits import LIMITS
from .shapes import Number

MOST_AVOIDED = 3
_TRIES = 6  # Among so many consecutive numbers, one is a multiple of none of any three numbers above 1.


class Grid:
    def __init__(self, shape: Number) -> None:
        self.is_integer = shape.integer
        self.digits = LIMITS.integer_digits if shape.integer else LIMITS.exact_digits
        self._places = 0 if shape.integer else self.digits
        unit, largest = 10**self._places, 10**self.digits
        low = math.ceil(unit * (-largest if shape.low is None else shape.low))
        high = math.floor(unit * (largest if shape.high is None else shape.high))
        # On the magnitude, without a minus and with one. There is no -0.
        self.bounds = ((max(low, 0), high), (max(-high, 1), -low))
        # A whole number of units is a multiple of a fraction just if it is one of its numerator.
        self._step = (unit * (shape.step or Fraction(1, unit))).numerator
        self._avoided = [(unit * step).numerator for step in shape.avoided]
        self.period = math.lcm(self._step, *self._avoided)

    def value(self, whole: str, fraction: str) -> int:
        return int(whole + fraction.ljust(self._places, "0"))

    def meets(self, negative: bool, first: int, last: int, grain: int = 1) -> bool:
        """Whether a multiple of `grain` from `first` to `last` is among the numbers."""
        low, high = self.bounds[negative]
        step = math.lcm(self._step, grain)
        values = range(-(-max(first, low) // step) * step, min(last, high) + 1, step)[:_TRIES]
        return any(all(value % avoided for avoided in self._avoided) for value in values)

    def can_start(self, negative: bool, whole: str, fraction: str | None = None) -> bool:
        """Whether one of the numbers begins so. `fraction` is None before the point."""
        size, places = len(whole.lstrip("0")), len(fraction or "")
        if size + (0 if fraction is None else max(places, 1)) > self.digits:
            return False
        first = self.value(whole, fraction or "")
        end = first + 10 ** (self._places - places)
        for more in range(self.digits - size + 1 if fraction is None and size else 1):
            if first * 10**more > self.bounds[negative][1]:
                break
            grain = 1 if self.is_integer else 10 ** (size + more)
            if self.meets(negative, first * 10**more, end * 10**more - 1, grain):
                return True
        return False
