"""Numbers, strings and enumerations: the keywords of several subschemas merged into one shape."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from ..errors import SchemaError
from ..limits import LIMITS
from .dialect import Part
from .pattern import ANY_TEXT, compile_pattern
from .regex import BadPattern, HardPattern
from .shapes import Constants, Number, Shape, String, Strings

LARGEST_INTEGER = 10**LIMITS.integer_digits - 1
_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    tuple: "array",
    dict: "object",
}


def type_of(value: Any) -> str:
    kind = _JSON_TYPES.get(type(value))
    if kind is None:
        kind = next((name for base, name in _JSON_TYPES.items() if isinstance(value, base)), "unknown")
    return "integer" if kind == "number" and value % 1 == 0 else kind


def counts(parts: list[Part], at_least: str, at_most: str) -> tuple[int, int | None]:
    least, most = 0, None
    for words, _ in parts:
        if at_least in words:
            least = max(least, int(words[at_least]))
        if at_most in words and (most is None or words[at_most] < most):
            most = int(words[at_most])
    return least, most


def number(parts: list[Part], integer: bool) -> Number | None:
    low = _lowest(parts, "minimum", "exclusiveMinimum", 1, integer)
    negated_high = _lowest(parts, "maximum", "exclusiveMaximum", -1, integer)
    high = None if negated_high is None else -negated_high
    largest = LARGEST_INTEGER if integer else _exact(sys.float_info.max)
    if (-largest if low is None else low) > (largest if high is None else min(high, largest)):
        return None
    return Number(integer, low, high)


def _lowest(
    parts: list[Part], inclusive: str, exclusive: str, sign: int, integer: bool
) -> Fraction | int | None:
    """The tightest lower bound on `sign` times the value, made inclusive."""
    bounds: list[Fraction | int] = []
    for words, _ in parts:
        for keyword in inclusive, exclusive:
            if keyword not in words:
                continue
            bound = max(-sys.float_info.max, min(sign * words[keyword], sys.float_info.max))
            if sign * words[keyword] > bound or (keyword == exclusive and bound == sys.float_info.max):
                bounds.append(10**309)  # past every number
            elif integer:
                whole = math.ceil(_exact(bound)) if keyword == inclusive else math.floor(_exact(bound)) + 1
                bounds.append(max(whole, -LARGEST_INTEGER))
            elif keyword == inclusive and (isinstance(bound, float) or abs(bound) <= LARGEST_INTEGER):
                bounds.append(_exact(bound))
            else:
                # The next float, so that a client that reads 0.99999999999999999999 doesn't get 1.
                bounds.append(_exact(math.nextafter(bound, math.inf)))
    return max(bounds, default=None)


def _exact(value: float) -> Fraction | int:
    """The decimal that the schema's author wrote."""
    return value if isinstance(value, int) else Fraction(repr(value))


def string(parts: list[Part], relax: Callable[[str, str, str], None]) -> String | None:
    shape = String(ANY_TEXT, *counts(parts, "minLength", "maxLength"))
    enforced = None
    for words, pointer in parts:
        source = words.get("pattern", enforced)
        if source == enforced:
            continue
        try:
            pattern, least, most = compile_pattern(source)
            if enforced is not None:
                raise HardPattern("another pattern applies to the same string")
            if most is None or (shape.most is not None and shape.most < most):
                most = shape.most
            least = max(least, shape.least)
            if not pattern.fits(pattern.start, least, most):
                return None
            shape, enforced = String(pattern, least, most), source
        except BadPattern as error:
            raise SchemaError(f"not a regular expression: {error}", f"{pointer}/pattern") from None
        except HardPattern as error:
            relax(pointer, "pattern", str(error))
    return shape if shape.most is None or shape.least <= shape.most else None


def identity(value: Any) -> Any:
    """Equal for values that JSON Schema calls equal: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, identity(member)) for key, member in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    return (bool, value) if isinstance(value, bool) else value


def enumerated(shape: Shape, values: list[Any], pointer: str) -> Shape | None:
    """Those of `values` that a scalar `shape` admits."""
    if isinstance(shape, String):
        strings = {value for value in values if isinstance(value, str)}
        check_text("".join(strings), pointer)
        if shape != String():
            most = math.inf if shape.most is None else shape.most
            strings = {s for s in strings if shape.least <= len(s) <= most and shape.pattern.matches(s)}
        return Strings(tuple(strings)) if strings else None
    texts: set[str] = set()
    for value in values:
        if isinstance(shape, Constants):
            if (value is None or isinstance(value, bool)) and json.dumps(value) in shape.texts:
                texts.add(json.dumps(value))
        elif isinstance(shape, Number) and type_of(value) in ("integer", "number") and in_range(shape, value):
            if value % 1 == 0:
                texts.add(str(int(value)))
            if not shape.integer and (isinstance(value, float) or abs(value) <= 2**53):
                texts.add(repr(float(value)))
    return Constants(tuple(texts)) if texts else None


def in_range(shape: Number, value: float) -> bool:
    if not abs(value) <= sys.float_info.max or (shape.integer and value % 1):
        return False
    exact = _exact(value)
    return (shape.low is None or shape.low <= exact) and (shape.high is None or exact <= shape.high)


def check_text(text: str, pointer: str | None) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise SchemaError("a name or a value holds a lone surrogate, which is not text", pointer) from None
