"""Positions that depend on a request: in a set of words, in a counted string, in an undeclared key.

They are tuples, equal by value, so that no table has to hold them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..grammar.ir import Chars, Terminal, Unused, Words
from .spelling import BACKSLASH, Partial, Position, Spelled, spell, spelled

MUST_ESCAPE = bytes([*range(0x20), *b'"\\'])


class Word(NamedTuple):
    """`depth` decoded bytes into the words from `low` to `high`, less those whose bit is in `used`."""

    words: Words
    low: int
    high: int
    depth: int
    used: int
    label: int | None
    follow: bytes
    spent: bool

    def indexes(self) -> Iterable[int]:
        if not self.used:
            return range(self.low, self.high)
        return [index for index in range(self.low, self.high) if not self.used >> index & 1]

    def after(self, decoded: bytes) -> Word | None:
        words, low, high, depth = self[:4]
        prefix = words.texts[low][:depth] + decoded
        low = bisect_left(words.texts, prefix, low, high)
        high = bisect_left(words.texts, prefix + b"\xff", low, high)
        return word(words, low, high, len(prefix), self.used)

    def step(self, byte: int) -> Position | None:
        words, low, high, depth = self[:4]
        if words.escapes and byte in MUST_ESCAPE:
            return self._escaped() if byte == BACKSLASH else None
        if low + 1 == high and (self.spent or words.texts[low][depth] != byte):
            return None
        return self.after(bytes((byte,)))

    def _escaped(self) -> Position | None:
        texts, depth = self.words.texts, self.depth
        characters = {first_character(texts[index], depth) for index in self.indexes()} - {""}
        moves = [
            (ord(character), ord(character), self.after(character.encode()))
            for character in sorted(characters)
        ]
        return spell(moves, self.words.escapes).get(BACKSLASH)

    def run(self, data: bytes, index: int) -> tuple[Position, int]:
        words, low, high, depth = self[:4]
        if low + 1 == high:
            piece = words.texts[low][depth : depth + len(data) - index]
            is_plain = not words.escapes or piece.translate(None, MUST_ESCAPE) == piece
            if is_plain and data.startswith(piece, index):
                return word(words, low, high, depth + len(piece), 0) or self, index + len(piece)
        return self, index

    def edges(self) -> dict[int, Any]:
        texts, depth = self.words.texts, self.depth
        firsts = {BACKSLASH, *(texts[index][depth] for index in self.indexes() if len(texts[index]) > depth)}
        return {byte: target for byte in firsts if (target := self.step(byte))}


def first_character(text: bytes, index: int) -> str:
    """The character that starts at `index`, if one does."""
    return (
        ""
        if index == len(text) or text[index] & 0xC0 == 0x80
        else text[index : index + 4].decode(errors="ignore")[0]
    )


def word(words: Words, low: int, high: int, depth: int, used: int) -> Word | None:
    if used:
        while low < high and used >> low & 1:
            low += 1
        while low < high and used >> high - 1 & 1:
            high -= 1
        used &= (1 << high) - (1 << low)
    if low == high:
        return None
    if len(words.texts[low]) == depth:
        return tuple.__new__(Word, (words, low, high, depth, used, low, words.follow, low + 1 == high))
    return tuple.__new__(Word, (words, low, high, depth, used, None, words.follow, False))


class Counted(NamedTuple):
    """`inner`, with from `least` to `most` characters still to be begun. The count stays out of the DFA."""

    inner: Spelled | Partial
    least: int
    most: int | None
    label: int | None
    follow: bytes
    spent: bool = False

    def step(self, byte: int) -> Position | None:
        target: Any = self.inner.step(byte)
        return target and self._spend(target, type(self.inner) is Spelled)

    def _spend(self, target: Spelled | Partial, count: int) -> Position | None:
        return counted(target, self.least - count, None if self.most is None else self.most - count)

    def run(self, data: bytes, index: int) -> tuple[Position, int]:
        piece = data[
            index : index + 256
        ]  # No further, or a run past the limit would be matched again and again.
        size = self.inner.run(piece, 0)[1]
        target = size and self._spend(self.inner, len(piece[:size].decode()))
        return (target, index + size) if target else (self, index)

    def edges(self) -> dict[int, Any]:
        return {byte: target for byte in self.inner.edges() if (target := self.step(byte))}

    def within(self, horizon: int) -> Position:
        """A position that the next `horizon` bytes can't tell from this one. Long strings share a few."""
        inner, least, most = self[:3]
        boundary = inner
        while isinstance(boundary, Partial):
            boundary = boundary.targets()[0]
        reach = boundary.language.reach
        if most is not None and most >= max(least, horizon) + reach:
            most = None
        if most is None:
            least = min(least, horizon + reach)
        return counted(inner, least, most) or self


def counted(inner: Spelled | Partial, least: int, most: int | None) -> Position | None:
    least = max(least, 0)
    if not least and most is None:
        return inner
    if (most is not None and most < 0) or not inner.fits(least, most):
        return None
    return Counted(inner, least, most, None if least else inner.label, inner.follow)


class Unlisted(NamedTuple):
    """A key that so far is the start of a declared one, and may not end as one."""

    inner: Position
    declared: Position

    @property
    def label(self) -> int | None:
        return self.inner.label if self.declared.label is None else None

    @property
    def follow(self) -> bytes:
        return self.inner.follow

    @property
    def spent(self) -> bool:
        return False

    def step(self, byte: int) -> Position | None:
        inner = self.inner.step(byte)
        declared = inner and self.declared.step(byte)
        return Unlisted(inner, declared) if inner and declared else inner

    def run(self, data: bytes, index: int) -> tuple[Position, int]:
        return self, index

    def edges(self) -> dict[int, Any]:
        return {byte: self.step(byte) for byte in self.inner.edges()}


def start(terminal: Terminal) -> Any:
    """The position before `terminal`. A terminal is never empty, so there is one."""
    if type(terminal) is Words:
        terminal.start = terminal.start or word(terminal, 0, len(terminal.texts), 0, 0)
        return terminal.start
    if type(terminal) is Chars:
        if terminal.start is None:
            inner = spelled(terminal.language, terminal.state, terminal.escapes, terminal.follow)
            terminal.start = counted(inner, terminal.least, terminal.most)
        return terminal.start
    if type(terminal) is Unused:
        return word(terminal.words, 0, len(terminal.words.texts), 0, terminal.used)
    chars, declared = terminal  # type: ignore[misc]
    return Unlisted(start(chars), start(declared)) if declared.texts else start(chars)
