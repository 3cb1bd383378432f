"""Shapes to terms: a value as JSON, or as a Python literal."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from ..schema.pattern import ANY_TEXT, Pattern, with_patterns
from ..schema.scalars import distinct_texts
from ..schema.shapes import ANYTHING, BY_TYPE, Array, Constants, Node, Number, Object, Shape, String, Strings
from . import escapes
from .escapes import Escapes
from .ir import (
    EMPTY,
    NEVER,
    Chars,
    Common,
    Record,
    Rule,
    Series,
    Syntax,
    Term,
    Then,
    Words,
    choice,
    literal,
    sequence,
    stretch,
    words,
)
from .multiples import multiples
from .numbers import numbers
from .text import whitespace

PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}


class Notation:
    """The punctuation of values. It has one or two kinds of string, and may take Python's words too."""

    def __init__(self, *strings: Escapes, is_python: bool = False) -> None:
        self.escapes = outer = strings[0].outer
        self.is_python = is_python
        space = whitespace(outer)
        comma, colon, self.open_object, close_object, self.open_array, close_array = (
            literal(sign, escapes=outer) for sign in ",:{}[]"
        )
        self.quotes = [_Quotes(kind, space, comma) for kind in strings]
        self.close_object = stretch(space, close_object)
        self.close_array = stretch(space, close_array)
        self.anything = Common("value", lambda: Values(self).shapes(ANYTHING.shapes))
        self.alone = _Spot(self)
        self.after_key = [_Spot(self, kind.quote, space, colon, space) for kind in self.quotes]
        self.item = _Spot(self, space)
        self.comma = stretch(space, comma)

    def scalar(self, shape: Any) -> Any:
        """The terminal for a number, or for true, false and null."""
        if isinstance(shape, Number):
            return _number(shape, self.escapes)
        others = [PYTHON_WORDS[text] for text in shape.texts] if self.is_python else []
        return literal(*shape.texts, *others, escapes=self.escapes)


class _Quotes:
    def __init__(self, kind: Escapes, space: Chars, comma: Words) -> None:
        self.escapes = kind
        self.quote = literal(kind.quote, escapes=kind.outer)
        self.any_text = _string(String(), kind)
        self.first_key = stretch(space, self.quote)
        self.next_key = stretch(space, comma, space, self.quote)

    def key(self, pattern: Pattern) -> Chars:
        return self.any_text if pattern is ANY_TEXT else _string(String(pattern), self.escapes)

    def syntax(self, value: Callable[[Node, str | None], Term], known: dict[Any, Words]) -> Syntax:
        return Syntax(self.key, self.first_key, self.next_key, value, known)


class _Spot:
    """A place for a value: after the punctuation `lead`, which joins the value's first stretch."""

    def __init__(self, notation: Notation, *lead: Words | Chars) -> None:
        self.lead = stretch(*lead) if lead else EMPTY
        self.anything = sequence(self.lead, notation.anything)
        self.quotes = [(stretch(*lead, kind.quote), kind) for kind in notation.quotes]
        self.whole: dict[Shape, Term] = {
            BY_TYPE[name]: stretch(*lead, notation.scalar(BY_TYPE[name]))
            for name in ("boolean", "integer", "number")
        }
        self.whole[String()] = choice(
            stretch(*lead, kind.quote, kind.any_text, kind.quote) for kind in notation.quotes
        )


# All schemas share these terminals.


@lru_cache(maxsize=1024)
def _number(shape: Number, escapes: Escapes | None) -> Chars:
    language = multiples(shape) if shape.step or shape.avoided else numbers(shape)
    return Chars(language, language.start, escapes)


@with_patterns
def _string(shape: String, escapes: Escapes) -> Chars:
    follow = b"\\" if escapes.outer else escapes.quote.encode()
    return Chars(shape.pattern, shape.pattern.start, escapes, follow, shape.least, shape.most)


JSON = Notation(escapes.JSON)
QUOTED_JSON = Notation(escapes.JSON_IN_JSON)
PYTHON = Notation(*escapes.PYTHON, is_python=True)


class Values:
    """The terms for the nodes of one schema, each built when it is first reached."""

    __slots__ = ("_keys", "_rules", "_signs")

    def __init__(self, notation: Notation = JSON) -> None:
        self._signs = notation
        self._keys: tuple[dict[Any, Words], ...] = ({}, {})  # for each kind of quotes
        self._rules: dict[Node, Rule] = {}

    def shapes(self, shapes: Sequence[Shape]) -> Term:
        if len(shapes) == 1:
            return self._shape(shapes[0], self._signs.alone)
        return choice([self._shape(shape, self._signs.alone) for shape in shapes])

    def _node(self, spot: _Spot, node: Node, key: str | None = None) -> Term:
        if len(node.shapes) == 1 and type(node.shapes[0]) not in (Array, Object):
            return self._shape(node.shapes[0], spot)
        if node is ANYTHING:
            return spot.anything
        if node not in self._rules:
            self._rules[node] = Rule(rule_name(node), partial(self.shapes, node.shapes))
        return Then(spot.lead, self._rules[node])

    def _shape(self, shape: Shape, spot: _Spot) -> Term:
        signs = self._signs
        if isinstance(shape, Object):
            syntaxes = []
            for index, kind in enumerate(signs.quotes):
                syntaxes.append(kind.syntax(partial(self._node, signs.after_key[index]), self._keys[index]))
            return Then(signs.open_object, Then(_record(shape, syntaxes), signs.close_object))
        if isinstance(shape, Array):
            item = partial(self._node, signs.item)
            items = self._distinct(shape) if shape.is_unique else items_of(shape, item, signs.comma)
            return Then(signs.open_array, Then(items, signs.close_array))
        if isinstance(shape, Strings):
            return choice(
                Then(opener, Then(words(shape.values, kind.escapes, kind.any_text.follow), kind.quote))
                for opener, kind in spot.quotes
            )
        if shape in spot.whole:
            return spot.whole[shape]
        if isinstance(shape, String):
            return choice(
                Then(opener, Then(_string(shape, kind.escapes), kind.quote)) for opener, kind in spot.quotes
            )
        if isinstance(shape, Constants) and shape.texts[0] not in PYTHON_WORDS:
            return sequence(spot.lead, words(shape.texts, signs.escapes))
        return sequence(spot.lead, signs.scalar(shape))

    def _distinct(self, shape: Array) -> Term:
        """Items that come at most once are as the keys of an object. That is faster than a term for each."""
        signs, kinds = self._signs, shape.items.shapes
        if all(isinstance(kind, Strings) for kind in kinds):
            texts = sorted({text for kind in kinds if isinstance(kind, Strings) for text in kind.values})
            syntaxes = [kind.syntax(partial(_just, kind.quote), {}) for kind in signs.quotes]
        elif signs.is_python:
            return items_of(shape, partial(self._node, signs.item), signs.comma)
        else:
            texts, space = distinct_texts(shape.items), signs.item.lead
            plain = Chars(ANY_TEXT, ANY_TEXT.start, signs.escapes)
            syntaxes = [
                Syntax(partial(_just, plain), space, Then(signs.comma, space), partial(_just, EMPTY), {})
            ]
        return _record(_set_of(dict.fromkeys(texts, ANYTHING), shape), syntaxes)


def rule_name(node: Node) -> str:
    return node.pointer.rpartition("/")[2] or "value"


def items_of(shape: Array, item: Callable[[Node], Term], separator: Term) -> Term:
    """The inside of an array, in any notation."""
    if shape.is_unique:
        members = {
            text: Node([Strings((json.loads(text),)) if text[0] == '"' else Constants((text,))])
            for text in distinct_texts(shape.items)
        }
        unwritten = partial(_just, Chars(ANY_TEXT, ANY_TEXT.start))
        syntax = Syntax(unwritten, EMPTY, separator, lambda node, key: item(node), {}, has_keys=False)
        return Record(_set_of(members, shape), syntax)
    quota = shape.quota
    nodes = [*shape.prefix, *((quota.ordinary, quota.special) if quota else (shape.items,))]
    series = Series(
        [item(node) if node.shapes else NEVER for node in nodes], separator, shape.least, shape.most
    )
    if quota:
        series.special, series.quota = series.items.pop(), quota[2:]
    return series


def _set_of(members: dict[str, Node], shape: Array) -> Object:
    return Object(members, frozenset(), {}, least=shape.least, most=shape.most)


def _just(term: Any, *_: Any) -> Any:
    return term


def _record(shape: Object, syntaxes: list[Syntax]) -> Record:
    record = Record(shape, syntaxes[0])
    for syntax in syntaxes[1:]:
        record.twin = twin = Record(shape, syntax)
        twin.twin = record
    return record
