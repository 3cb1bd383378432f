"""Calls that have no opener. Content may begin as they do, up to the end of a declared tool's name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..schema.request import Request
from .escapes import JSON
from .ir import Chars, Hole, Switch, Term, Undeclared, choice, literal, sequence, stretch, words
from .links import Links
from .syntax import Expression
from .template import terminal
from .text import GAP, WHITESPACE, Ban, free_text, whitespace


class Lead:
    """One way from a `@bare` to a name. `text` is that way as a ban."""

    def __init__(self, atoms: list[Expression], links: Links) -> None:
        *before, name = atoms
        closers = {after.text[:1] for after in links.follow[name]}
        if len(closers) > 1 or "" in closers or not any(atom.text for atom in before):
            raise name.error("in @bare, a quoted text must stand before @name, and one must follow it")
        self._closer = closers.pop()
        self._is_escaped = "json" in name.options
        self._term = stretch(whitespace(), *map(terminal, before))
        self._not_first = "" if before[-1].text else WHITESPACE
        self.text = GAP + "".join(atom.text or GAP for atom in before).lstrip(WHITESPACE).strip(GAP)

    def as_text(self, text: Chars, ending: Callable[[int], Term]) -> Term:
        """The part of `text` that begins with the lead: no declared name comes next. `ending` is by its label."""
        language: Any = text.language
        word = free_text(frozenset({*language.bans, Ban(self._closer)}), language.description)
        follow = self._closer.encode()[:1] + text.follow
        unnamed = Chars(word, word.start(self._not_first), None, follow)
        rest = Switch(Chars(language, language.start(), None, text.follow), ending)
        endings = [choice([sequence(literal(self._closer), rest), ending(label)]) for label in (0, 1)]

        def fill(request: Request) -> Term:
            joined = ".".join(request.names)
            is_plain = joined.replace(".", "").replace("-", "").isidentifier()
            names = map(JSON.write, request.names) if self._is_escaped and not is_plain else request.names
            declared = words(names, None, follow)
            declared.is_covered = is_plain and not any(ban.text[0] in joined for ban in word.bans)
            return Switch(Undeclared(unnamed, declared), endings.__getitem__)

        return sequence(self._term, Hole(fill))
