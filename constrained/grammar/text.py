"""Whitespace and free text, as languages.

Free text is any text that holds none of some banned markers. Its end needs no look-ahead: the walk
leaves it wherever a marker could begin, and that reading takes over when the text dies on the ban.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from ..limits import LIMITS
from ..schema import charsets
from ..schema.pattern import Pattern, with_patterns
from .escapes import Escapes
from .ir import Chars

WHITESPACE = "\t\n\r "
LINE_START = 1  # the label of text that ends with a newline, where that matters

# No text holds a surrogate, so in a ban these two can stand for something else.
GAP = "\ud800"  # any run of whitespace
UNQUOTED = "\ud801"  # anything but a backtick, the end of the text included


class Blank:
    """A bounded run of whitespace. The state is how much more may come."""

    description = "whitespace"

    def __init__(self, usual: str) -> None:
        self.usual = usual  # what a model mostly writes here; only drafts depend on it

    def moves(self, state: int) -> list[tuple[int, int, int]]:
        return [(low, high, state - 1) for low, high in charsets.of(WHITESPACE)] if state else []

    def label(self, state: int) -> int | None:
        return 0


_blank = lru_cache(Blank)


@lru_cache
def whitespace(escapes: Escapes | None = None, usual: str = "") -> Chars:
    return Chars(_blank(usual), LIMITS.whitespace, escapes)


class Where(Enum):
    ANYWHERE = auto()
    LINE_START = auto()
    NOT_AFTER_BACKTICK = auto()


class Ban(NamedTuple):
    text: str
    where: Where = Where.ANYWHERE


class Watch(NamedTuple):
    """A state of free text."""

    pending: frozenset[str]  # the rest of each ban that the text's end could be a part of
    last: str  # the last character, if some ban or label depends on it


class FreeText:
    """Text without `bans`. It can't end where `closer`, coming next, would complete a ban."""

    def __init__(self, bans: Iterable[Ban], description: str, closer: str = "", lines: bool = False) -> None:
        self.description = description
        self.closer = closer
        self.bans = tuple(bans)
        self._moves: dict[Watch, list[tuple[int, int, Watch]]] = {}
        places = {ban.where for ban in self.bans}
        self._remembered = "\n" * (lines or Where.LINE_START in places) + "`" * (
            Where.NOT_AFTER_BACKTICK in places
        )
        self.alphabet = frozenset("".join(ban.text for ban in self.bans) + WHITESPACE + "`") - {
            GAP,
            UNQUOTED,
        }

    def start(self, not_first: Iterable[str] = (), at_line_start: bool = False) -> Watch:
        """The state before text that may not begin with any of `not_first`."""
        return Watch(frozenset(not_first), "\n" if at_line_start and "\n" in self._remembered else "")

    def moves(self, state: Watch) -> list[tuple[int, int, Watch]]:
        if state not in self._moves:  # The states are few, and every pattern of a raw string asks again.
            self._moves[state] = self._find_moves(state)
        return self._moves[state]

    def _find_moves(self, state: Watch) -> list[tuple[int, int, Watch]]:
        pending = state.pending.union(
            ban.text
            for ban in self.bans
            if ban.where is Where.ANYWHERE
            or (state.last == "\n" if ban.where is Where.LINE_START else state.last != "`")
        )
        special = set(self._remembered)
        for rest in pending:
            special.update({GAP: WHITESPACE + rest[1:2], UNQUOTED: "`"}.get(rest[0], rest[0]))
        moves = []
        for character in ("", *special):  # "" stands for all the others.
            after = _advance(pending, character)
            if "" not in after:
                ranges = charsets.of(character) or charsets.complement(charsets.of(special))
                target = Watch(after, character if character in self._remembered else "")
                moves += [(low, high, target) for low, high in ranges]
        return charsets.join(sorted(moves))

    def label(self, state: Watch) -> int | None:
        pending = state.pending
        if UNQUOTED in pending:
            return None
        for character in self.closer if pending else "":
            pending = _advance(pending, character)
            if "" in pending:
                return None
        return LINE_START if state.last == "\n" else 0


free_text = lru_cache(maxsize=256)(FreeText)  # One language for equal texts, so that they share their scans.


def _advance(pending: frozenset[str], character: str) -> frozenset[str]:
    """The bans that are still pending after `character`. An empty one is complete."""
    after = set()
    for rest in pending:
        if rest[0] == GAP:
            if character and character in WHITESPACE:
                after.add(rest)
            rest = rest[1:]
        if rest[0] == character or (rest[0] == UNQUOTED and character != "`"):
            after.add(rest[1:])
    return frozenset(after)


class RawString:
    """Free text that also matches a pattern: a string value without quotes."""

    def __init__(self, text: FreeText, pattern: Pattern) -> None:
        self.description = pattern.description
        self.text = text
        self.pattern = pattern
        self.nbytes = pattern.nbytes

    def moves(self, state: tuple[Watch, int]) -> list[tuple[int, int, tuple[Watch, int]]]:
        return [move for move in self._product(state) if self.fits(move[2], 0, None)]

    def _product(self, state: tuple[Watch, int]) -> list[tuple[int, int, tuple[Watch, int]]]:
        return charsets.overlay(self.text.moves(state[0]), self.pattern.moves(state[1]))

    def label(self, state: tuple[Watch, int]) -> int | None:
        """A value's comes from its text, and a key's from its pattern."""
        ours = self.pattern.label(state[1])
        theirs = None if ours is None else self.text.label(state[0])
        return None if theirs is None else ours or theirs

    def reach(self, least: int) -> int:
        return self.pattern.reach(least or 1) + len(self.text.closer)

    def fits(self, state: tuple[Watch, int], least: int, most: int | None) -> bool:
        """Away from a ban the pattern decides, since it can always avoid the closer. Near one, search."""
        todo, seen = [(state, least, most)], set()
        while todo:
            state, least, most = item = todo.pop()
            if item in seen or not self.pattern.fits(state[1], least, most):
                continue
            seen.add(item)
            if not state[0].pending or (not least and self.label(state) is not None):
                return True
            if most != 0:
                bounds = max(least - 1, 0), None if most is None else most - 1
                targets = {target for _, _, target in self._product(state)}
                todo += [(target, *bounds) for target in sorted(targets, key=lambda t: -len(t[0].pending))]
        return False


@with_patterns
def raw_string(text: FreeText, pattern: Pattern) -> RawString:
    """A pattern that spells the closer out could force a ban. It alone then says where the value ends."""
    alphabet = charsets.of(text.alphabet)
    narrow = charsets.union(
        pair
        for ranges in pattern.sets
        if ranges[-1][1] <= alphabet[-1][1] and charsets.union([*alphabet, *ranges]) == alphabet
        for pair in ranges
    )
    closers = [text.closer] if text.closer else [ban.text for ban in text.bans]
    if any(all(charsets.contains(narrow, ord(character)) for character in closer) for closer in closers):
        text = FreeText((), text.description, lines=bool(text.closer))
    return RawString(text, pattern)
