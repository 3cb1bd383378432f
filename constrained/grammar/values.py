"""Shapes to terms: a value as JSON, and a string as raw text."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, lru_cache

from ..schema.pattern import ANY_TEXT
from ..schema.shapes import Array, Constants, Node, Number, Object, Shape, String, Strings
from .ir import (
    EMPTY,
    NEVER,
    OTHER,
    Chars,
    Items,
    Mark,
    Members,
    Record,
    Rule,
    Series,
    Switch,
    Term,
    Then,
    Words,
    choice,
    literal,
    sequence,
    span,
    words,
)
from .numbers import numbers
from .text import LINE_START, FreeText, raw_string, whitespace


def record(
    shape: Object, any_key: Chars, before_first: Term, before_next: Term, after_key: Callable[[Node], Term]
) -> Members:
    """The members of `shape`, whose keys are spelled like `any_key`."""
    names = sorted(shape.properties)  # Code points sort as their UTF-8 does.
    required = banned = 0
    for index, name in enumerate(names):
        required |= (name in shape.required) << index
        banned |= (not shape.properties[name].shapes) << index
    built: dict[int, Term] = {}

    def after_label(label: int) -> Term:
        if label not in built:
            built[label] = after_key(shape.extra if label == OTHER else shape.properties[names[label]])
        return built[label]

    keys = Words([name.encode() for name in names], any_key.escapes, any_key.follow)
    undeclared = any_key if shape.extra.shapes else None
    return Members(Record(keys, required, banned, undeclared, before_first, before_next, after_label, shape))


class _Punctuation:
    def __init__(self, escapes: int) -> None:
        def token(text: str) -> Term:
            return literal(text, escapes=escapes)

        self.space = space = whitespace(escapes)
        self.quote = token('"')
        self.quote_start = b"\\" if escapes else b'"'
        self.any_key = Chars(ANY_TEXT, ANY_TEXT.start, escapes + 1, self.quote_start)
        self.open_object, self.close_object = sequence(token("{"), space), token("}")
        self.open_array, self.close_array = sequence(token("["), space), token("]")
        self.comma = sequence(token(","), space)
        self.next_key = sequence(token(","), space, self.quote)
        self.colon = sequence(self.quote, space, token(":"), space)


_punctuation = cache(_Punctuation)


class JsonValues:
    """The terms for the nodes of one schema, each built when it is first reached."""

    def __init__(self, escapes: int = 0) -> None:
        self._escapes = escapes
        self._signs = _punctuation(escapes)
        self._rules: dict[Node, Rule] = {}

    def node(self, node: Node) -> Term:
        if len(node.shapes) == 1 and not isinstance(node.shapes[0], Array | Object | Strings):
            return self._shape(node.shapes[0])
        if node not in self._rules:
            name = node.pointer.rpartition("/")[2] or "value"
            self._rules[node] = Rule(name, lambda: self.shapes(node.shapes))
        return self._rules[node]

    def shapes(self, shapes: Iterable[Shape]) -> Term:
        return choice(map(self._shape, shapes))

    def _shape(self, shape: Shape) -> Term:
        signs = self._signs
        if isinstance(shape, Object):
            members = record(shape, signs.any_key, signs.quote, signs.next_key, self._after_key)
            return Then(signs.open_object, Then(members, signs.close_object))
        if isinstance(shape, Array):
            items, most = [], shape.most
            for node in (*shape.prefix, shape.items):
                if not node.shapes:
                    most = len(items) if most is None else min(most, len(items))
                    break
                items.append(Then(self.node(node), signs.space))
            series = Series([*items], signs.comma, shape.least, most)
            return sequence(signs.open_array, Items(series), signs.close_array)
        if isinstance(shape, Strings):
            return sequence(
                signs.quote, words(shape.values, self._escapes + 1, signs.quote_start), signs.quote
            )
        if isinstance(shape, Constants) and shape.texts[0][0] not in "ntf":
            return words(shape.texts, self._escapes)
        return _scalar(shape, self._escapes)

    def _after_key(self, node: Node) -> Term:
        return Then(self._signs.colon, Then(self.node(node), self._signs.space))


@lru_cache(maxsize=1024)
def _scalar(shape: Constants | Number | String, escapes: int) -> Term:
    """Shared by all schemas."""
    if isinstance(shape, Constants):
        return literal(*shape.texts, escapes=escapes)
    if isinstance(shape, Number):
        language = numbers(shape)
        return Chars(language, language.start, escapes)
    signs = _punctuation(escapes)
    body = Chars(shape.pattern, shape.pattern.start, escapes + 1, signs.quote_start, shape.least, shape.most)
    return sequence(signs.quote, body, signs.quote)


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
