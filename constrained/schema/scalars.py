"""Numbers, strings and enumerations: the keywords of several subschemas merged into one shape."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from ..errors import SchemaError
from ..limits import LIMITS
from .alternatives import Context
from .dialect import Part
from .formats import FORMATS
from .grid import Grid
from .keywords import Hard
from .pattern import ANY_TEXT, both
from .search import compile_pattern
from .shapes import BY_TYPE, Array, Constants, Node, Number, Object, Shape, String, Strings

LARGEST_INTEGER = 10**LIMITS.integer_digits - 1
_LARGEST_FLOAT = int(Fraction(repr(sys.float_info.max)))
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


def counts(parts: Sequence[Part], at_least: str, at_most: str) -> tuple[int, int | None]:
    least, most = 0, None
    for words, _ in parts:
        if at_least in words:
            least = max(least, int(words[at_least]))
        if at_most in words and (most is None or words[at_most] < most):
            most = int(words[at_most])
    return least, most


def inhabited(types: Sequence[str], values: list[Any]) -> list[str]:
    """Those of `types` that one of `values` has."""
    kinds = {"string"} if set(map(type, values)) == {str} else set(map(type_of, values))
    return [kind for kind in types if kind in kinds or (kind == "number" and "integer" in kinds)]


def is_void(words: dict[str, Any]) -> bool:
    """Whether the enum has members, none of the type declared beside it. Null is left out of account."""
    types = [kind for kind in words.get("type", ()) if kind != "null"]
    values = [value for value in words["enum"] if value is not None]
    return bool(types and values) and not inhabited(types, values)


def scalar(kind: str, parts: Sequence[Part], context: Context, is_wide: bool) -> Shape | None:
    if kind == "string":
        return _string(parts, context, is_wide)
    return _number(parts, kind == "integer", context) if kind in ("integer", "number") else BY_TYPE[kind]


def _number(parts: Sequence[Part], integer: bool, context: Context) -> Number | None:
    low = _lowest(parts, "minimum", "exclusiveMinimum", 1, integer)
    negated_high = _lowest(parts, "maximum", "exclusiveMaximum", -1, integer)
    step = None
    for words, pointer in parts:
        if "multipleOf" in words:
            common = common_multiple(step, Fraction(exact(words["multipleOf"])))
            if max(common.numerator, common.denominator) > 10**LIMITS.exact_digits:
                context.relax(f"{pointer}/multipleOf")
            else:
                step = common
    if integer and step:
        step = None if step.numerator == 1 else Fraction(step.numerator)
    shape = Number(integer, low, None if negated_high is None else -negated_high, step)
    return shape if has_number(shape) else None


def common_multiple(left: Fraction | None, right: Fraction) -> Fraction:
    if left is None:
        return right
    return Fraction(math.lcm(left.numerator, right.numerator), math.gcd(left.denominator, right.denominator))


def has_number(shape: Number) -> bool:
    largest = LARGEST_INTEGER if shape.integer else _LARGEST_FLOAT
    low = -largest if shape.low is None else max(shape.low, -largest)
    high = largest if shape.high is None else min(shape.high, largest)
    if low > high or not (shape.step or shape.avoided):
        return low <= high
    grid = Grid(shape)
    return any(grid.can_start(negative, digit) for negative in (False, True) for digit in "0123456789")


def beyond(shape: Number, bound: Fraction | int, sign: int) -> Number:
    """The part of `shape` above `bound`, or with a `sign` of -1 below it."""
    limit = float(bound) if bound % 1 else int(bound)
    first = sign * (_lowest([Part({"exclusive": limit}, "")], "", "exclusive", sign, shape.integer) or 0)
    if sign > 0:
        return shape._replace(low=first if shape.low is None else max(shape.low, first))
    return shape._replace(high=first if shape.high is None else min(shape.high, first))


def _lowest(
    parts: Sequence[Part], inclusive: str, exclusive: str, sign: int, integer: bool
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
                whole = math.ceil(exact(bound)) if keyword == inclusive else math.floor(exact(bound)) + 1
                bounds.append(max(whole, -LARGEST_INTEGER))
            elif keyword == inclusive and (isinstance(bound, float) or abs(bound) <= LARGEST_INTEGER):
                bounds.append(exact(bound))
            else:
                # The next float, so that a client that reads 0.99999999999999999999 doesn't get 1.
                bounds.append(exact(math.nextafter(bound, math.inf)))
    return max(bounds, default=None)


def exact(value: float) -> Fraction | int:
    """The decimal that the schema's author wrote."""
    return value if isinstance(value, int) else Fraction(repr(value))


def _formatted(name: str, is_wide: bool) -> String:
    if (format := FORMATS[name]) is None:
        raise Hard(f"the format {name!r} is not a regular language")
    source = (is_wide and format.wide) or format.source
    return String(compile_pattern(f"^(?:{source})$", f"text in the format {name!r}")[0], 0, format.most)


def _string(parts: Sequence[Part], context: Context, is_wide: bool) -> String | None:
    shape = String(ANY_TEXT, *counts(parts, "minLength", "maxLength"))
    for words, pointer in parts:
        for keyword in "format", "pattern":
            if keyword not in words:
                continue
            here, value = f"{pointer}/{keyword}", words[keyword]
            try:
                pattern, least, most = (
                    _formatted(value, is_wide) if keyword == "format" else context.pattern(value, here)
                )
                limit = min((limit for limit in (most, shape.most) if limit is not None), default=None)
                joint = String(
                    pattern
                    if shape.pattern is ANY_TEXT
                    else context.charge(both(shape.pattern, pattern), here),
                    max(least, shape.least),
                    limit,
                )
                if not has_text(joint):
                    return None
                shape = joint
            except Hard as error:
                context.relax(here, error)
    return shape if shape.most is None or shape.least <= shape.most else None


def has_text(shape: String) -> bool:
    """Raises Hard."""
    return shape.pattern.fits(shape.pattern.start, shape.least, shape.most)


def identity(value: Any) -> Any:
    """Equal for values that JSON Schema calls equal: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, identity(member)) for key, member in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    return (bool, value) if isinstance(value, bool) else value


def kind_of(shape: Shape) -> str:
    if type(shape) is Constants:
        return {"n": "null", "t": "boolean", "f": "boolean"}.get(shape.texts[0][0], "number")
    return _KINDS[type(shape)]


_KINDS = {Strings: "string", String: "string", Number: "number", Array: "array", Object: "object"}


def values_of(shape: Strings | Constants) -> Sequence[Any]:
    return shape.values if isinstance(shape, Strings) else list(map(json.loads, shape.texts))


def admitter(shape: Shape) -> Callable[[Any], bool]:
    """Tests a value of a scalar shape's own JSON type."""
    if isinstance(shape, Strings | Constants):
        return set(values_of(shape)).__contains__
    if isinstance(shape, Number):
        return partial(_is_in, shape)
    assert isinstance(shape, String)
    most = math.inf if shape.most is None else shape.most
    return lambda text: shape.least <= len(text) <= most and shape.pattern.label_of(text) is not None


def _is_in(shape: Number, value: float) -> bool:
    if not abs(value) <= sys.float_info.max or (shape.integer and value % 1):
        return False
    number = exact(value)
    is_in_range = (shape.low is None or shape.low <= number) and (shape.high is None or number <= shape.high)
    return is_in_range and not (shape.step and number % shape.step) and all(number % s for s in shape.avoided)


def enumerated(shape: Shape, values: list[Any], pointer: str) -> Shape | None:
    """Those of `values` that a scalar `shape` admits."""
    if isinstance(shape, String):
        strings = {value for value in values if isinstance(value, str)}
        check_text("".join(strings), pointer)
        kept = tuple(strings if shape == String() else filter(admitter(shape), strings))
        return Strings(kept) if kept else None
    texts: set[str] = set()
    for value in values:
        if isinstance(shape, Constants):
            if (value is None or isinstance(value, bool)) and json.dumps(value) in shape.texts:
                texts.add(json.dumps(value))
        elif isinstance(shape, Number) and type_of(value) in ("integer", "number") and _is_in(shape, value):
            if value % 1 == 0:
                texts.add(str(int(value)))
            if not shape.integer and (isinstance(value, float) or abs(value) <= 2**53):
                texts.add(repr(float(value)))
    return Constants(tuple(texts)) if texts else None


def distinct_texts(node: Node) -> list[str]:
    """One JSON text for each value of a node that lists them all."""
    texts = {}
    for shape in node.shapes:
        assert isinstance(shape, Strings | Constants)
        for text, value in sorted(
            zip(shape[0], values_of(shape), strict=True), key=lambda pair: -len(pair[0])
        ):
            texts[identity(value)] = (
                json.dumps(text, ensure_ascii=False) if isinstance(shape, Strings) else text
            )
    return sorted(texts.values())


def check_text(text: str, pointer: str | None) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise SchemaError("a name or a value holds a lone surrogate, which is not text", pointer) from None
