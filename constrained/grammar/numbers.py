"""JSON numbers within a range, as a language.

All arithmetic is on integers, in units of the smallest step that can be written. Two prefixes have
the same future if they have the same shape and their digits compare alike with those of the bounds,
so that is all that a state holds, and a range needs only a handful of states.
"""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from ..limits import LIMITS
from ..schema import charsets
from ..schema.scalars import LARGEST_INTEGER
from ..schema.shapes import Number

_LEAST_EXPONENT, _MOST_EXPONENT = -324, 308  # of a float
_EXPONENT_DIGITS = 3
_Span = tuple[int, int] | None


@dataclass(frozen=True, slots=True)
class Mantissa:
    signature: tuple[object, ...]
    text: str = field(compare=False)  # the first prefix seen with this signature


class _Exponent(NamedTuple):
    """For each count of digits still to come, the values that they may spell."""

    spans: tuple[_Span, ...]
    negative: tuple[_Span, ...] | None = None  # the same after a minus, while a sign may come


class Numbers:
    """An exponent may follow a mantissa that has one leading digit, or that is in range by itself."""

    def __init__(self, shape: Number) -> None:
        self.shape = shape
        self.description = describe(shape)
        self.start = Mantissa((), "")
        self._places = 0 if shape.integer else LIMITS.fraction_digits
        self._shift = 0 if shape.integer else -_LEAST_EXPONENT
        unit = 10 ** (self._places + self._shift)
        largest = LARGEST_INTEGER if shape.integer else Fraction(repr(sys.float_info.max))
        low = math.ceil(unit * (-largest if shape.low is None else max(shape.low, -largest)))
        high = math.floor(unit * (largest if shape.high is None else min(shape.high, largest)))
        # The bounds on the magnitude, without a minus and with one. A minus is never forced down to -0.
        self._bounds = ((max(low, 0), high), (max(-high, 0), -low if low < 0 else -1))
        self._plain = [(-(-low // 10**self._shift), high // 10**self._shift) for low, high in self._bounds]
        self._digits = [[str(max(bound, 0)) for bound in bounds] for bounds in self._bounds]

    def label(self, state: Mantissa | _Exponent) -> int | None:
        if isinstance(state, _Exponent):
            return 0 if state.spans[0] else None
        if not state.text[-1:].isdigit():
            return None
        negative, whole, fraction = split(state.text)
        value = self._value(whole, fraction or "")
        low, high = self._plain[negative]
        return 0 if low <= value <= high else None

    def moves(self, state: Mantissa | _Exponent) -> list[tuple[int, int, Mantissa | _Exponent]]:
        targets: dict[str, Mantissa | _Exponent] = {}
        if isinstance(state, _Exponent):
            if state.negative is not None:
                signs = {"+": state.spans, "-": state.negative}
                targets |= {sign: _Exponent(spans) for sign, spans in signs.items() if any(spans)}
            for digit in range(10):
                spans = tuple(_after(span, digit, rest) for rest, span in enumerate(state.spans[1:]))
                if any(spans):
                    targets[str(digit)] = _Exponent(spans)
        else:
            for run in self._runs(state.text):
                if self._is_live(state.text + run[0]):
                    targets |= dict.fromkeys(run, self._state(state.text + run[0]))
            if exponent := self._exponent(state):
                targets["E"] = targets["e"] = exponent
        return charsets.join(
            (ord(character), ord(character), targets[character]) for character in sorted(targets)
        )

    def _runs(self, text: str) -> list[str]:
        """The characters that may come next, in runs that lead to one state. Only a bound's next digit stands out."""
        negative, whole, fraction = split(text)
        signs = [] if fraction is not None else ["-"] if not text else ["."] if whole and self._places else []
        has_room = (
            whole != "0" and len(whole) < LIMITS.integer_digits
            if fraction is None
            else len(fraction) < self._places
        )
        if not has_room:
            return signs
        digits = (whole + (fraction or "")).lstrip("0")
        edges = [
            int(bound[len(digits) :][:1] or 0) for bound in self._digits[negative] if bound.startswith(digits)
        ]
        cuts = sorted({0, int(not digits), 10, *edges, *(edge + 1 for edge in edges)})
        return signs + ["0123456789"[start:end] for start, end in pairwise(cuts)]

    def _state(self, text: str) -> Mantissa:
        negative, whole, fraction = split(text)
        digits = (whole + (fraction or "")).lstrip("0")
        low, high = (bound[: len(digits)] for bound in self._digits[negative])
        order = (digits > low) - (digits < low), (digits > high) - (digits < high)
        return Mantissa((negative, len(whole), fraction and len(fraction), len(digits), order), text)

    def _value(self, whole: str, fraction: str) -> int:
        return int(whole + fraction.ljust(self._places, "0"))

    def _meets(self, negative: bool, first: int, last: int, exponent: int) -> bool:
        """Whether some mantissa from `first` to `last` is in range with this exponent."""
        low, high = self._bounds[negative]
        step: int = 10 ** (exponent + self._shift)
        return max(first, -(-low // step)) <= min(last, high // step)

    def _is_live(self, text: str) -> bool:
        negative, whole, fraction = split(text)
        if not whole:
            return self._bounds[negative][0] <= self._bounds[negative][1]
        first = self._value(whole, fraction or "")
        end = first + 10 ** (self._places - len(fraction or ""))
        grows = fraction is None and whole != "0"
        low, high = self._plain[negative]
        for more in range(LIMITS.integer_digits - len(whole) + 1 if grows else 1):
            if max(first * 10**more, low) <= min(end * 10**more - 1, high):
                return True
            if first * 10**more > high:
                break
        if not (self._places and len(whole) == 1 and whole != "0"):
            return False
        lowest = max(len(self._digits[negative][0]) - 1 - self._places - self._shift, _LEAST_EXPONENT)
        return any(self._meets(negative, first, end - 1, exponent) for exponent in (lowest, lowest + 1))

    def _exponent(self, state: Mantissa) -> _Exponent | None:
        negative, whole, fraction = split(state.text)
        if not (self._places and state.text[-1:].isdigit()):
            return None
        if self.label(state) is None and (len(whole) > 1 or whole == "0"):
            return None
        least, most = _LEAST_EXPONENT, _MOST_EXPONENT
        if value := self._value(whole, fraction or ""):
            low, high = self._bounds[negative]
            if low > value:
                least = len(str(-(-low // value) - 1)) - self._shift
            most = min(most, len(str(high // value)) - 1 - self._shift) if high >= value else least - 1
        if least > most:
            return None
        return _Exponent(_spans(least, most), _spans(-most, -least))


def split(text: str) -> tuple[bool, str, str | None]:
    whole, point, fraction = text.lstrip("-").partition(".")
    return text.startswith("-"), whole, fraction if point else None


def _clip(low: int, high: int, digits: int) -> _Span:
    low, high = max(low, 0), min(high, 10**digits - 1)
    return (low, high) if low <= high else None


def _spans(low: int, high: int) -> tuple[_Span, ...]:
    return (None, *(_clip(low, high, digits) for digits in range(1, _EXPONENT_DIGITS + 1)))


def _after(span: _Span, digit: int, rest: int) -> _Span:
    return span and _clip(span[0] - digit * 10**rest, span[1] - digit * 10**rest, rest)


def describe(shape: Number) -> str:
    bounds = [
        f" {word} {bound if bound.denominator == 1 else float(bound)}"
        for word, bound in (("from", shape.low), ("up to", shape.high))
        if bound is not None
    ]
    return ("an integer" if shape.integer else "a number") + "".join(bounds)


@lru_cache(maxsize=1024)
def numbers(shape: Number) -> Numbers:
    return Numbers(shape)
