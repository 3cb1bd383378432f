"""Number ranges as expressions. An exponent is printed only for the decades that lie wholly in range."""

from __future__ import annotations

import math
from fractions import Fraction
from itertools import groupby

from ...limits import LIMITS
from ...schema.scalars import LARGEST_INTEGER
from ...schema.shapes import Number
from .notation import Expression, chain, characters, either, repeat, text

_DIGIT = "[0-9]"
_PLACES = 21  # of a bound: the most that Python writes without an exponent
_FRACTION = repeat(chain('"."', repeat(_DIGIT, 1, LIMITS.fraction_digits)), 0, 1)


def number(shape: Number) -> Expression:
    largest = LARGEST_INTEGER if shape.integer else 10**308
    low = Fraction(-largest if shape.low is None else shape.low)
    high = Fraction(largest if shape.high is None else shape.high)
    plain = _magnitudes(max(low, Fraction(0)), high, shape.integer)
    negative = _magnitudes(max(-high, Fraction(0)), -low, shape.integer) if low < 0 else None
    if plain and plain == negative:
        return chain('"-"?', plain)
    return either([plain, chain('"-"', negative)]) or text(repr(float(low)))


def _magnitudes(low: Fraction, high: Fraction, integer: bool) -> Expression:
    if low > high:
        return None
    if integer:
        return _wholes(math.ceil(low), math.floor(high))
    unit = 10**_PLACES
    first, first_rest = divmod(math.ceil(low * unit), unit)
    last, last_rest = divmod(math.floor(high * unit), unit)
    above, below = (f"{rest:0{_PLACES}}".rstrip("0") for rest in (first_rest, last_rest))
    options = [chain(_wholes(first + bool(above), last - 1), _FRACTION), _scientific(low, high)]
    if first < last and above:
        options.append(chain(_wholes(first, first), _fraction(above, None)))
    if (first, first_rest) <= (last, last_rest):
        options.append(chain(_wholes(last, last), _fraction(above if first == last else "", below)))
    return either(options)


def _digits(low: int, high: int) -> Expression:
    return characters(((0x30 + low, 0x30 + high),)) if low <= high else None


def _wholes(low: int, high: int) -> Expression:
    high = min(high, LARGEST_INTEGER)
    if low > high:
        return None
    shortest, longest = len(str(low)), len(str(high))
    if shortest == longest:
        return _same_length(str(low), str(high))
    # The digits after the first, for the lengths of which every number is in range.
    fewest = shortest - (low in (0, 10 ** (shortest - 1)))
    most = longest - 1 - (high != 10**longest - 1)
    return either(
        [
            '"0"' if low == 0 else None if fewest < shortest else _same_length(str(low), "9" * shortest),
            chain("[1-9]", repeat(_DIGIT, fewest, most)) if fewest <= most else None,
            _same_length(str(10 ** (longest - 1)), str(high)) if most < longest - 1 else None,
        ]
    )


def _same_length(low: str, high: str) -> Expression:
    if low == high:
        return text(low)
    first, last, rest = int(low[0]), int(high[0]), len(low) - 1
    if first == last:
        return chain(text(low[0]), _same_length(low[1:], high[1:]))
    cut_low, cut_high = low[1:] != "0" * rest, high[1:] != "9" * rest
    return either(
        [
            chain(text(low[0]), _same_length(low[1:], "9" * rest)) if cut_low else None,
            chain(_digits(first + cut_low, last - cut_high), repeat(_DIGIT, rest, rest)),
            chain(text(high[0]), _same_length("0" * rest, high[1:])) if cut_high else None,
        ]
    )


def _fraction(above: str, below: str | None) -> Expression:
    """A point and digits, from `.above` to `.below`."""
    return repeat(chain('"."', _places(above, below, LIMITS.fraction_digits)), bool(above), 1)


def _places(above: str, below: str | None, room: int) -> Expression:
    if not above and not below:
        return repeat(_DIGIT if below is None else '"0"', 1, room)
    first, last = int(above[:1] or 0), 9 if below is None else int(below[0])

    def bounds(digit: int) -> tuple[str, str | None]:
        return above[1:] if digit == first else "", below[1:] if below is not None and digit == last else None

    options = []
    for (low, high), run in groupby(range(first, last + 1), bounds):
        digits = list(run)
        options.append(
            chain(_digits(digits[0], digits[-1]), repeat(_places(low, high, room - 1), bool(low), 1))
        )
    return either(options)


def _scientific(low: Fraction, high: Fraction) -> Expression:
    decades = [
        k for k in range(-323, 308) if float(low) <= float(f"1e{k}") and float(f"1e{k + 1}") <= float(high)
    ]
    if not decades:
        return None

    def exponents(least: int, most: int) -> Expression:
        return either([_wholes(least, most), chain('"0"', _digits(least, min(most, 9)))])

    first, last = decades[0], decades[-1]
    signed = [chain('"-"', exponents(max(-last, 1), -first)), chain('"+"?', exponents(max(first, 0), last))]
    return chain("[1-9]", _FRACTION, "[eE]", either(signed))
