"""The parts of a format that no request changes, as terms."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from typing import cast

from ..schema.keywords import Hard
from ..schema.regex import BadPattern
from ..schema.search import compile_pattern
from .ir import EMPTY, Chars, Mark, Measured, Rule, Term, Words, choice, literal, sequence, stretch
from .syntax import Expression
from .text import whitespace

_MARKS = {"@id": Mark.ID, "@id end": Mark.ID_END}


def terminal(atom: Expression) -> Words | Chars:
    """For a text, `ws` or `@match`."""
    if not atom.pattern:
        return literal(atom.text) if atom.text else whitespace(None, atom.usual)
    try:
        chars = _matching(atom.pattern)
    except (BadPattern, Hard) as error:
        raise atom.error(f"@match can't take this regular expression: {error}") from None
    fits = cast(Measured, chars.language).fits
    if not fits(chars.state, chars.least, chars.most) or (not chars.least and fits(chars.state, 0, 0)):
        raise atom.error("@match must match some text, and not the empty one")
    return chars


@lru_cache(maxsize=256)
def _matching(source: str) -> Chars:
    pattern, least, most = compile_pattern(f"^(?:{source})$", f"text that matches /{source}/")
    return Chars(pattern, pattern.start, least=least, most=most)


class Template:
    """A part of a format, with gaps where its built-ins stand. All that lies between them is built once."""

    def __init__(self, tree: Expression) -> None:
        self._tree = tree
        self._parts: list[Template | Term] = []
        children = () if tree.kind[0] == "@" else tree.children
        for is_fixed, run in groupby(children, lambda part: part.kind in ("text", "ws", "@match")):
            if is_fixed:
                terminals = list(map(terminal, run))
                self._parts += [stretch(*terminals)] if tree.kind == "chain" else terminals
            else:
                self._parts += [_MARKS.get(part.kind) or Template(part) for part in run]

    def fill(self, builtin: Callable[[Expression], Term]) -> Term:
        kind = self._tree.kind
        if kind[0] == "@":
            return builtin(self._tree)
        parts = [part.fill(builtin) if isinstance(part, Template) else part for part in self._parts]
        if kind == "chain":
            return sequence(*parts)
        if kind == "choice":
            return choice(parts)
        if kind == "?":
            return choice([*parts, EMPTY])
        more: Term = Rule("more", lambda: choice([sequence(*parts, more), EMPTY]))
        return more if kind == "*" else sequence(*parts, more)


def template(parts: list[Expression]) -> Template:
    flat = [inner for part in parts for inner in (part.children if part.kind == "chain" else [part])]
    return Template(Expression("chain", "", flat))


def fixed(parts: list[Expression]) -> Term:
    return template(parts).fill(lambda builtin: EMPTY)
