"""Positions in a set of words, in a counted string, in an undeclared key and in a stretch.

The first three depend on a request. They are equal by value, so that no table has to hold them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import msgspec

from ..grammar.ir import ANY_BYTE, Chars, Stretch, Terminal, Undeclared, Unused, Words
from .spelling import BACKSLASH, POOL, WINDOW, Partial, Pooled, Position, Spelled, spell, spelled


class Word(msgspec.Struct, frozen=True, gc=False):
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
        words, low, high, depth = self.words, self.low, self.high, self.depth
        prefix = words.texts[low][:depth] + decoded
        low = bisect_left(words.texts, prefix, low, high)
        high = bisect_left(words.texts, prefix + b"\xff", low, high)
        return word(words, low, high, len(prefix), self.used)

    def step(self, byte: int) -> Position | None:
        words, low, high, depth = self.words, self.low, self.high, self.depth
        if words.escapes and byte in words.escapes.reserved:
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
        words, low, depth = self.words, self.low, self.depth
        reserved = words.escapes.reserved if words.escapes else b""
        if low + 1 < self.high:
            piece = data[index : index + WINDOW]
            target = piece.translate(None, reserved + words.follow) == piece and self.after(piece)
            return (target, index + len(piece)) if target else (self, index)
        text = words.texts[low]
        piece = text[depth : depth + len(data) - index]
        if not data.startswith(piece, index) or piece.translate(None, reserved) != piece:
            return self, index
        depth += len(piece)
        is_spent = depth == len(text)
        target = Word(words, low, low + 1, depth, 0, low if is_spent else None, words.follow, is_spent)
        return target, index + len(piece)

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
        return Word(words, low, high, depth, used, low, words.follow, low + 1 == high)
    return Word(words, low, high, depth, used, None, words.follow, False)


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
        piece = data[index : index + WINDOW]
        size = self.inner.skip(piece, 0) if type(self.inner) is Spelled else 0
        target = size and self._spend(self.inner, len(piece[:size].decode()))
        return (target, index + size) if target else (self, index)

    def edges(self) -> dict[int, Any]:
        return {byte: target for byte in self.inner.edges() if (target := self.step(byte))}

    def within(self, horizon: int) -> Position:
        """A position that the next `horizon` bytes can't tell from this one. Long strings share a few."""
        inner, least, most = self[:3]
        reach = language_of(inner).reach(least)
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


class Unlisted(msgspec.Struct, frozen=True, gc=False):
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
        declared, end = self.declared.run(data, index)
        inner, size = self.inner.run(data[index:end], 0)
        return (Unlisted(inner, declared), end) if index + size == end else (self, index)

    def edges(self) -> dict[int, Any]:
        return {byte: self.step(byte) for byte in self.inner.edges()}


class Along(Pooled):
    """In a Stretch: a position in each part that the bytes so far could be in. None stands for the end."""

    parts: tuple[Words | Chars, ...]
    places: tuple[tuple[int, Any], ...]
    label: int | None
    spent: bool
    _string: Spelled | None  # a string's inside, which is skipped in bulk up to where a quote could begin
    follow: ClassVar[bytes] = ANY_BYTE

    def _find_edges(self) -> dict[int, Any]:
        moves = defaultdict(list)
        for index, position in self.places:
            for byte, target in position.edges().items() if position else ():
                moves[byte].append((index, target))
        targets = {places: along(self.parts, places) for places in set(map(tuple, moves.values()))}
        return {byte: targets[tuple(places)] for byte, places in moves.items()}

    def _run(self, data: bytes, index: int) -> tuple[Position, int]:
        position, size = self, len(data)
        while index < size and position.label is None:
            if position._string:
                index = position._string.skip(data, index)
            target = index < size and (position._edges or position.edges()).get(data[index])
            if not target:
                break
            position, index = target, index + 1
        return position, index


def _new_along(parts: tuple[Words | Chars, ...], places: tuple[tuple[int, Any], ...]) -> Along:
    first, last = places[0][1], places[-1][1]
    is_string = type(first) is Spelled and first.follow != ANY_BYTE
    label = 0 if last is None else None
    return Along(None, None, b"", parts, places, label, first is None, first if is_string else None)


def along(parts: tuple[Words | Chars, ...], places: Iterable[tuple[int, Any]]) -> Along:
    todo, kept = list(places), dict[tuple[int, Any], None]()
    for index, position in todo:
        if position is None or not position.spent:
            kept[index, position] = None
        if position is not None and position.label is not None:
            todo.append((index + 1, start(parts[index + 1]) if index + 1 < len(parts) else None))
    found: Along = POOL.get(_new_along, parts, tuple(sorted(kept, key=lambda place: place[0])))
    return found


def between_characters(position: Any) -> Any:
    """The position between characters that stands for this one, if it is in a language."""
    while type(position) in (Counted, Unlisted, Partial):
        position = position.targets()[0] if type(position) is Partial else position.inner
    return position


def language_of(position: Any) -> Any:
    return getattr(between_characters(position), "language", None)


def start(terminal: Terminal) -> Any:
    """The position before `terminal`. A terminal is never empty, so there is one."""
    if isinstance(terminal, Unused):
        return word(terminal.words, 0, len(terminal.words.texts), 0, terminal.used)
    if isinstance(terminal, Undeclared):
        chars, declared = terminal
        return Unlisted(start(chars), start(declared)) if declared.texts else start(chars)
    if isinstance(terminal, Words):
        return word(terminal, 0, len(terminal.texts), 0, 0)
    if terminal.start is None:
        if isinstance(terminal, Stretch):
            terminal.start = along(terminal.parts, [(0, start(terminal.parts[0]))])
        else:
            inner = spelled(terminal.language, terminal.state, terminal.escapes, terminal.follow)
            terminal.start = counted(inner, terminal.least, terminal.most)
    return terminal.start
