"""One `@value` of a format file: a value in the styles that it names."""

from __future__ import annotations

import re

from ..schema.pattern import with_patterns
from ..schema.shapes import Array, Constants, Node, Object, Shape, String, Strings
from .ir import EMPTY, NEVER, Chars, Mark, Switch, Term, Then, choice, literal, sequence, span, words
from .links import Links
from .syntax import Expression
from .text import GAP, LINE_START, Ban, free_text, raw_string
from .values import JSON, PYTHON, PYTHON_WORDS, Values

_TYPES = {String: "string", Strings: "string", Object: "object", Array: "array"}
_CONSTANTS = {"true": "boolean", "false": "boolean", "null": "null"}


def _type_of(shape: Shape) -> str:
    if isinstance(shape, Constants):
        return _CONSTANTS.get(shape.texts[0], "number")
    return _TYPES.get(type(shape), "number")


class Style:
    """If it is `framed`, the newlines may be missing, but one that is there is never part of the value."""

    def __init__(self, part: Expression, links: Links, markers: set[str]) -> None:
        self._options = options = part.options
        self._is_raw, self._framed = "raw" in options, "framed" in options
        self._types = part.types - {"string"} if self._is_raw else part.types
        self.notation = PYTHON if "literal" in options else JSON
        closer = links.follow[part][0]
        if "quoted" in options:
            bans = {closer.text}
        else:
            followers = markers | {after.text for after in links.texts_after(closer)}
            bans = {closer.text + GAP + marker.lstrip() for marker in followers if marker.strip()}
        self.ends = [re.escape(ban).replace(GAP, r"\s*") for ban in bans if self._is_raw]  # as patterns
        self._text = free_text(frozenset(map(Ban, bans)), "text", closer.text, self._framed)
        self._follow = closer.text.encode()[:1] + b"\n" * self._framed
        self._frame = choice([literal("\n"), EMPTY]) if self._framed else EMPTY
        self._string = with_patterns(self._string_term)

    def term(self, node: Node, values: Values) -> Term:
        """`values` are in this style's notation."""
        exact: list[Term] = []
        free: list[Term] = []
        if shapes := [shape for shape in node.shapes if _type_of(shape) in self._types]:
            exact.append(span(Mark.PYTHON if self.notation is PYTHON else Mark.JSON, values.shapes(shapes)))
        for shape in node.shapes:
            if isinstance(shape, Constants) and "python" in self._options:
                if texts := [PYTHON_WORDS[text] for text in shape.texts if text in PYTHON_WORDS]:
                    exact.append(span(Mark.PYTHON, literal(*texts)))
            elif isinstance(shape, Strings) and self._is_raw:
                exact.append(span(Mark.RAW, words(shape.values, None, self._follow)))
            elif isinstance(shape, String) and self._is_raw:
                free.append(self._string(shape))
        return choice([sequence(self._frame, choice(exact), self._frame), *free])

    def _string_term(self, shape: String) -> Term:
        language = raw_string(self._text, shape.pattern)

        def body(not_first: str) -> Term:
            state = (language.text.start(not_first), shape.pattern.start)
            if not language.fits(state, shape.least, shape.most):
                return NEVER
            chars = Chars(language, state, None, self._follow, shape.least, shape.most)
            return Then(
                Mark.RAW, Switch(chars, self._after_string) if self._framed else Then(chars, Mark.END)
            )

        return choice([sequence(literal("\n"), body("")), body("\r\n")]) if self._framed else body("")

    def _after_string(self, label: int) -> Term:
        return sequence(Mark.END, literal("\n") if label == LINE_START else self._frame)
