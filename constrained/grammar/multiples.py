"""The numbers of a Grid, as a language.

Two prefixes have the same future if they have the same form and the same remainder, and their digits
compare alike with those of the bounds. That is all that a state holds.
"""

from __future__ import annotations

from functools import lru_cache

from ..schema import charsets
from ..schema.grid import Grid
from ..schema.shapes import Number
from .numbers import Mantissa, describe, split


class Multiples:
    def __init__(self, shape: Number) -> None:
        rules = [f", a multiple of {float(shape.step):g}"] if shape.step else []
        rules += [f", no multiple of {float(step):g}" for step in shape.avoided]
        self.description = describe(shape) + "".join(rules)
        self.start = Mantissa((), "")
        self._grid = Grid(shape)
        self._digits = [[str(max(bound, 0)) for bound in bounds] for bounds in self._grid.bounds]

    def label(self, state: Mantissa) -> int | None:
        if not state.text[-1:].isdigit():
            return None
        negative, whole, fraction = split(state.text)
        value = self._grid.value(whole, fraction or "")
        return 0 if self._grid.meets(negative, value, value) else None

    def moves(self, state: Mantissa) -> list[tuple[int, int, Mantissa]]:
        _, whole, fraction = split(state.text)
        signs = "-" * (not state.text) + "." * bool(whole and fraction is None and not self._grid.is_integer)
        signs += "0123456789" * (whole != "0" or fraction is not None)
        return charsets.join(
            (ord(sign), ord(sign), self._state(text))
            for sign in signs
            if self._is_live(text := state.text + sign)
        )

    def _is_live(self, text: str) -> bool:
        if text == "-":
            return any(self._grid.can_start(True, digit) for digit in "0123456789")
        return self._grid.can_start(*split(text))

    def _state(self, text: str) -> Mantissa:
        negative, whole, fraction = split(text)
        digits = (whole + (fraction or "")).lstrip("0")
        low, high = (bound[: len(digits)] for bound in self._digits[negative])
        order = (digits > low) - (digits < low), (digits > high) - (digits < high)
        remainder = self._grid.value(whole or "0", fraction or "") % self._grid.period
        return Mantissa(
            (negative, len(whole), fraction and len(fraction), len(digits), order, remainder), text
        )


@lru_cache(maxsize=1024)
def multiples(shape: Number) -> Multiples:
    return Multiples(shape)
