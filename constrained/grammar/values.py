"""Shapes to terms: a value as JSON, and a string as raw text."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, lru_cache, partial
from typing import Any

from ..schema.pattern import ANY_TEXT, Pattern
from ..schema.scalars import distinct_texts
from ..schema.shapes import ANYTHING, BY_TYPE, Array, Constants, Node, Number, Object, Shape, String, Strings
from .ir import (
    EMPTY,
    NEVER,
    Chars,
    Mark,
    Record,
    Rule,
    Series,
    Switch,
    Syntax,
    Term,
    Then,
    Words,
    choice,
    literal,
    sequence,
    span,
    stretch,
    words,
)
from .multiples import multiples
from .numbers import numbers
from .text import LINE_START, FreeText, raw_string, whitespace


class _Spot:
    """A place for a value: after the punctuation `lead`, which joins the value's first stretch."""

    def __init__(self, escapes: int, *lead: Words | Chars) -> None:
        quote = literal('"', escapes=escapes)
        self.lead = stretch(*lead) if lead else EMPTY
        self.quote = stretch(*lead, quote)
        self.whole: dict[Shape, Term] = {
            BY_TYPE[name]: stretch(*lead, _scalar(BY_TYPE[name], escapes))
            for name in ("boolean", "integer", "number")
        }
        self.whole[String()] = stretch(*lead, quote, _scalar(String(), escapes), quote)


class _Punctuation:
    def __init__(self, escapes: int) -> None:
        space = whitespace(escapes)
        self.quote, comma, colon, self.open_object, close_object, self.open_array, close_array = (
            literal(sign, escapes=escapes) for sign in '",:{}[]'
        )
        self.any_key = _scalar(String(), escapes)
        self.first_key = stretch(space, self.quote)
        self.next_key = stretch(space, comma, space, self.quote)
        self.close_object = stretch(space, close_object)
        self.close_array = stretch(space, close_array)
        self.alone = _Spot(escapes)
        self.after_key = _Spot(escapes, self.quote, space, colon, space)
        self.item = _Spot(escapes, space)
        self.comma = stretch(space, comma)
        self._escapes = escapes

    def key(self, pattern: Pattern) -> Any:
        return self.any_key if pattern is ANY_TEXT else _scalar(String(pattern), self._escapes)


_punctuation = cache(_Punctuation)


class JsonValues:
    """The terms for the nodes of one schema, each built when it is first reached."""

    __slots__ = ("_escapes", "_keys", "_rules", "_signs")

    def __init__(self, escapes: int = 0) -> None:
        self._escapes = escapes
        self._signs = _punctuation(escapes)
        self._keys: dict[Any, Words] = {}
        self._rules: dict[Node, Rule] = {}

    def shapes(self, shapes: Iterable[Shape]) -> Term:
        return choice([self._shape(shape, self._signs.alone) for shape in shapes])

    def after_key(self, node: Node) -> Term:
        return self._node(node, self._signs.after_key)

    def _node(self, node: Node, spot: _Spot) -> Term:
        if len(node.shapes) == 1 and not isinstance(node.shapes[0], Array | Object):
            return self._shape(node.shapes[0], spot)
        if node not in self._rules:
            self._rules[node] = Rule(
                node.pointer.rpartition("/")[2] or "value", partial(self.shapes, node.shapes)
            )
        return Then(spot.lead, self._rules[node])

    def _shape(self, shape: Shape, spot: _Spot) -> Term:
        signs = self._signs
        if isinstance(shape, Object):
            syntax = Syntax(signs.key, signs.first_key, signs.next_key, self.after_key, self._keys)
            return Then(signs.open_object, Then(Record(shape, syntax), signs.close_object))
        if isinstance(shape, Array):
            items = self._distinct(shape) if shape.is_unique else self._items(shape)
            return Then(signs.open_array, Then(items, signs.close_array))
        if isinstance(shape, Strings):
            return Then(
                spot.quote, Then(words(shape.values, self._escapes + 1, signs.any_key.follow), signs.quote)
            )
        if shape in spot.whole:
            return spot.whole[shape]
        if isinstance(shape, String):
            return Then(spot.quote, Then(_scalar(shape, self._escapes), signs.quote))
        if isinstance(shape, Constants) and shape.texts[0] not in _PYTHON:
            return sequence(spot.lead, words(shape.texts, self._escapes))
        return sequence(spot.lead, _scalar(shape, self._escapes))

    def _items(self, shape: Array) -> Term:
        def item(node: Node) -> Term:
            return self._node(node, self._signs.item) if node.shapes else NEVER

        quota = shape.quota
        items = [*map(item, shape.prefix), item(quota.ordinary if quota else shape.items)]
        series = Series(items, self._signs.comma, shape.least, shape.most)
        if quota:
            series.special, series.quota = item(quota.special), quota[2:]
        return series

    def _distinct(self, shape: Array) -> Term:
        """Items that come at most once are as the keys of an object, without their values."""
        signs, kinds = self._signs, shape.items.shapes
        if all(isinstance(kind, Strings) for kind in kinds):
            texts = sorted({text for kind in kinds if isinstance(kind, Strings) for text in kind.values})
            syntax = Syntax(signs.key, signs.first_key, signs.next_key, lambda node: signs.quote, {})
        else:
            texts, space = distinct_texts(shape.items), signs.item.lead
            plain = Chars(ANY_TEXT, ANY_TEXT.start, self._escapes)
            syntax = Syntax(lambda pattern: plain, space, Then(signs.comma, space), lambda node: EMPTY, {})
        keys = Object(dict.fromkeys(texts, ANYTHING), frozenset(), {}, least=shape.least, most=shape.most)
        return Record(keys, syntax)


@lru_cache(maxsize=1024)
def _scalar(shape: Any, escapes: int) -> Any:
    """The terminal for a number, for the inside of a string, or for true, false and null. All schemas share it."""
    if isinstance(shape, Constants):
        return literal(*shape.texts, escapes=escapes)
    if isinstance(shape, Number):
        language = multiples(shape) if shape.step or shape.avoided else numbers(shape)
        return Chars(language, language.start, escapes)
    return Chars(
        shape.pattern, shape.pattern.start, escapes + 1, b"\\" if escapes else b'"', shape.least, shape.most
    )


_PYTHON = {"true": "True", "false": "False", "null": "None"}


class PairValues:
    """How a format writes the value of a key/value pair.

    `styles` holds "json" for values that aren't strings, "python" for True, False and None, "raw"
    for strings, and "framed" if one newline on each side belongs to the format. Those newlines may be
    missing, but one that is there is never part of the value.
    """

    def __init__(self, styles: frozenset[str], text: FreeText) -> None:
        self._styles = styles
        self._text = text
        self._framed = "framed" in styles
        self._follow = text.closer.encode()[:1] + b"\n" * self._framed
        self._frame = choice([literal("\n"), EMPTY]) if self._framed else EMPTY
        self._string = lru_cache(maxsize=256)(self._string_term)

    def term(self, node: Node, json: JsonValues) -> Term:
        exact: list[Term] = []
        free: list[Term] = []
        if "json" in self._styles:
            exact.append(
                span(Mark.JSON, json.shapes(s for s in node.shapes if not isinstance(s, String | Strings)))
            )
        for shape in node.shapes:
            if isinstance(shape, Constants) and "python" in self._styles:
                if texts := [_PYTHON[text] for text in shape.texts if text in _PYTHON]:
                    exact.append(span(Mark.PYTHON, literal(*texts)))
            elif isinstance(shape, Strings) and "raw" in self._styles:
                exact.append(span(Mark.RAW, words(shape.values, 0, self._follow)))
            elif isinstance(shape, String) and "raw" in self._styles:
                free.append(self._string(shape))
        return choice([sequence(self._frame, choice(exact), self._frame), *free])

    def _string_term(self, shape: String) -> Term:
        language = raw_string(self._text, shape.pattern)

        def body(not_first: str) -> Term:
            state = (language.text.start(not_first), shape.pattern.start)
            if not language.fits(state, shape.least, shape.most):
                return NEVER
            chars = Chars(language, state, 0, self._follow, shape.least, shape.most)
            return Then(Mark.RAW, Switch(chars, self._after_string))

        return choice([sequence(literal("\n"), body("")), body("\r\n")]) if self._framed else body("")

    def _after_string(self, label: int) -> Term:
        return sequence(Mark.END, literal("\n") if self._framed and label == LINE_START else self._frame)
