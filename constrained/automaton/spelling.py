"""Positions in the lexemes that a Language describes: characters, spelled as bytes.

A character is spelled in UTF-8, under any layers of escapes. Between characters the
position is a Spelled, and inside one it is a Partial, which keeps only what can still be completed:
the hex digits of `\\u00e9` and of `\\u4e2d` pass through the same few positions.

Positions know no request and no tokenizer. The process shares them, and when their edges outgrow
the budget all are forgotten; a position that is still in use then finds its edges again.
"""

from __future__ import annotations

from bisect import insort
from codecs import utf_8_decode
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, ClassVar, Protocol

import msgspec

from ..grammar.escapes import Escapes
from ..grammar.ir import ANY_BYTE, Language
from ..limits import LIMITS
from ..schema import charsets


class Position(Protocol):
    """A place inside one lexeme. An end of the lexeme can always be reached from it."""

    @property
    def label(self) -> int | None:
        """None unless the lexeme can end here."""

    @property
    def follow(self) -> bytes:
        """The bytes that can come after the lexeme. None of its own can, if it is `spent`."""

    @property
    def spent(self) -> bool: ...

    def step(self, byte: int) -> Position | None: ...

    def run(self, data: bytes, index: int) -> tuple[Position, int]:
        """Steps in bulk over bytes before which the lexeme can't be left. It may stop early."""

    def edges(self) -> dict[int, Any]: ...


Moves = tuple[tuple[int, int, Any], ...]

BACKSLASH = 0x5C
_UTF8_FORMS = ((0xC0, (0x80, 0x7FF), 1), (0xE0, (0x800, 0xFFFF), 2), (0xF0, (0x10000, 0x10FFFF), 3))
WINDOW = 256  # bytes that a run looks at in one go


class Pooled(msgspec.Struct, eq=False, gc=False):
    """Interned, with its edges found on first use. The pool cuts their cycles, so the collector needn't."""

    _edges: dict[int, Any] | None
    _runs: dict[bytes, tuple[Position, int]] | None  # Every request writes much the same few tokens here.
    _plain: bytes  # Once a run has come back here: for each byte 0 if it alone does, or else 1.

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # The default would print the whole graph.

    def _find_edges(self) -> dict[int, Any]:
        raise NotImplementedError

    def forget(self) -> None:
        self._edges = self._runs = None

    def run(self, data: bytes, index: int) -> tuple[Any, int]:
        if self._plain and not index and 1 not in data.translate(self._plain):
            return self, len(data)
        is_short = len(data) - index < 16
        if known := is_short and self._runs and self._runs.get(data[index:]):
            return known[0], index + known[1]
        position, end = self._run(data, index)
        if is_short and position is not self and len(runs := self._runs or {}) < 64:
            runs[data[index:]], self._runs = (position, end - index), runs
            POOL.charge(self, 300)
        elif position is self and end > index and not self._plain:
            self._plain = bytes(self._leaves()) + b"\1" * 128
        return position, end

    def _run(self, data: bytes, index: int) -> tuple[Any, int]:
        return self, index

    def _leaves(self: Any) -> list[bool]:
        """For each ASCII byte, whether it does anything but lead back here."""
        edges, exits = self.edges(), b"" if self.label is None else self.follow
        return [edges.get(byte) is not self or byte in exits for byte in range(128)]

    def edges(self) -> dict[int, Any]:
        edges = self._edges
        if edges is None:
            self._edges = edges = self._find_edges()
            POOL.charge(self, 1500 + 40 * len(edges))
        return edges

    def step(self, byte: int) -> Position | None:
        return (self._edges or self.edges()).get(byte)


class _Pool:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.positions: dict[Any, Any] = {}  # by what they are made of; and the first of each language
        self._expanded: list[Pooled] = []
        self._size = 0

    def charge(self, position: Pooled, size: int) -> None:
        self._size += size
        if self._size > self.max_bytes:
            expanded, self._expanded, self.positions, self._size = self._expanded, [], {}, size
            for other in expanded:
                other.forget()
        self._expanded.append(position)

    def get(self, make: Callable[..., Pooled], *key: Any) -> Any:
        return self.positions.get(key) or self.positions.setdefault(key, make(*key))


POOL = _Pool(LIMITS.position_cache_bytes)


class Spelled(Pooled):
    """Between two characters."""

    language: Any
    state: Hashable
    escapes: Escapes | None
    follow: bytes
    label: int | None
    _stops: bytes = b""
    spent: ClassVar[bool] = False

    def _find_edges(self) -> dict[int, Any]:
        moves = self.language.moves(self.state)
        targets = {state: spelled(self.language, state, self.escapes, self.follow) for _, _, state in moves}
        return spell([(low, high, targets[state]) for low, high, state in moves], self.escapes)

    def _run(self, data: bytes, index: int) -> tuple[Position, int]:
        position, size = self, len(data)
        while index < size:
            if position.label is not None and data[index] in position.follow:
                break
            target = (position._edges or position.edges()).get(data[index])
            if target is position or (type(target) is Partial and data[index] > 0x7F):
                index, before = position.skip(data, index), index
                if index == before:
                    break
            elif type(target) is Spelled:
                position, index = target, index + 1
            else:
                break
        return position, index

    def skip(self, data: bytes, index: int) -> int:
        """Past the characters that lead back here."""
        stops = self._stops or self._find_stops()
        while True:
            piece = data[index : index + WINDOW]
            size = piece.translate(stops).find(1)
            if size >= 0:
                piece = piece[:size]
            size = len(piece) if piece.isascii() else whole_characters(piece)
            index += size
            if size < WINDOW:
                return index

    def _find_stops(self) -> bytes:
        """For each byte 1, or 0 if it is of a character that leads back here."""
        if self in self.edges().values():
            self._stops = bytes(self._leaves() + [not self.loops_past_ascii()] * 128)
        else:
            self._stops = b"\1" * 256
        return self._stops

    def loops_past_ascii(self) -> bool:
        """Whether every other character leads back here, and none can leave."""
        same = [move[:2] for move in self.language.moves(self.state) if move[2] == self.state]
        return (self.label is None or self.follow.isascii()) and not charsets.complement([(0, 0x7F), *same])

    def fits(self, least: int, most: int | None) -> bool:
        return bool(self.language.fits(self.state, least, most))


def whole_characters(data: bytes) -> int:
    """How many bytes at the start are valid UTF-8."""
    try:
        return utf_8_decode(data, "strict", False)[1]
    except UnicodeDecodeError as error:
        return error.start


class Partial(Pooled):
    """Inside a character. `rule` gives the edges from the `moves` that are left."""

    _rule: _Rule
    _moves: Moves
    _detail: Any  # the count of digits that are left, or the Escapes that a backslash has begun
    _escapes: Any
    label: ClassVar[int | None] = None
    follow: ClassVar[bytes] = ANY_BYTE
    spent: ClassVar[bool] = False

    def _find_edges(self) -> dict[int, Any]:
        return spell(self._rule(self._moves, self._detail, self._escapes), self._escapes)

    def targets(self) -> list[Any]:
        return list(dict.fromkeys(target for _, _, target in self._moves))

    def fits(self, least: int, most: int | None) -> bool:
        return any(target.fits(least, most) for target in self.targets())


_Rule = Callable[[Moves, Any, Any], Sequence[tuple[int, int, Any]]]
_new_partial = partial(Partial, None, None, b"")
_BYTES = False  # in place of escapes: the moves are over bytes already


def _new_spelled(language: Language, state: Hashable, escapes: Escapes | None, follow: bytes) -> Spelled:
    position = Spelled(None, None, b"", language, state, escapes, follow, language.label(state))
    if language not in POOL.positions:
        POOL.charge(position, getattr(language, "nbytes", 0))
        POOL.positions[language] = position
    return position


def spelled(language: Language, state: Hashable, escapes: Escapes | None, follow: bytes) -> Spelled:
    position: Spelled = POOL.get(_new_spelled, language, state, escapes, follow)
    return position


def _partial(rule: _Rule, moves: Sequence[tuple[int, int, Any]], detail: Any, escapes: Any) -> Partial:
    position: Partial = POOL.get(_new_partial, rule, tuple(moves), detail, escapes)
    return position


def spell(moves: Sequence[tuple[int, int, Any]], escapes: Any) -> dict[int, Any]:
    """Byte edges for moves over characters."""
    if escapes and moves:
        escape = (BACKSLASH, BACKSLASH, _partial(_after_backslash, moves, escapes, escapes.outer))
        plain = charsets.clip(moves, escapes.plain)
        insort(plain, escape, key=itemgetter(0))
        return spell(plain, escapes.outer)
    edges: dict[int, Any] = {}
    if escapes is not _BYTES and moves and moves[-1][1] > 0x7F:  # Many positions agree on all of these.
        edges |= _partial(_lead_bytes, charsets.clip(moves, ((0x80, 0x10FFFF),)), 0, _BYTES).edges()
        moves = charsets.clip(moves, ((0, 0x7F),))
    for low, high, target in moves:
        if low == high:
            edges[low] = target
        else:
            edges |= dict.fromkeys(range(low, high + 1), target)
    return edges


def _lead_bytes(moves: Moves, *_: Any) -> list[tuple[int, int, Any]]:
    return [
        (lead + first, lead + last, _partial(_continuation, rest, count, _BYTES))
        for lead, codes, count in _UTF8_FORMS
        for first, last, rest in _digits(charsets.clip(moves, (codes,)), 64**count)
    ]


def _digits(moves: Sequence[tuple[int, int, Any]], size: int) -> Iterator[tuple[int, int, Moves]]:
    """Divides codes by `size`: each run of quotients, with the moves over the remainders."""
    if moves and moves[-1][1] < size:  # as all of ASCII is, in the first digits of an escape
        yield 0, 0, tuple(moves)
        return
    cuts = {code // size + step for low, high, _ in moves for code in (low, high) for step in (0, 1)}
    for first, end in pairwise(sorted(cuts)):
        base = first * size
        if rest := charsets.clip(moves, ((base, base + size - 1),)):
            yield first, end - 1, tuple((low - base, high - base, target) for low, high, target in rest)


def _after_digit(rule: _Rule, rest: Moves, count: int, escapes: Any) -> Any:
    return rest[0][2] if count == 1 else _partial(rule, rest, count - 1, escapes)


def _continuation(moves: Moves, count: int, escapes: Any) -> list[tuple[int, int, Any]]:
    return [
        (0x80 + first, 0x80 + last, _after_digit(_continuation, rest, count, escapes))
        for first, last, rest in _digits(moves, 64 ** (count - 1))
    ]


def _hex(moves: Moves, count: int, escapes: Any) -> list[tuple[int, int, Any]]:
    targets: dict[int, Any] = {}
    for first, last, rest in _digits(moves, 16 ** (count - 1)):
        target = _after_digit(_hex, rest, count, escapes)
        targets |= {
            ord(letter): target for digit in range(first, last + 1) for letter in f"{digit:x}{digit:X}"
        }
    return [(code, code, targets[code]) for code in sorted(targets)]


def _after_backslash(moves: Moves, own: Escapes, escapes: Any) -> list[tuple[int, int, Any]]:
    targets = {
        ord(letter): target
        for character, letter in own.letters.items()
        if (target := charsets.target_of(moves, ord(character))) is not None
    }
    units = charsets.clip(moves, ((0, 0xFFFF),))
    for first, last, rest in _digits(charsets.clip(moves, ((0x10000, 0x10FFFF),)), 1024):
        target = _partial(_hex, [(0xDC00 + low, 0xDC00 + high, to) for low, high, to in rest], 4, escapes)
        for code in b"u\\":
            target = _partial(_as_given, [(code, code, target)], 0, escapes)
        units.append((0xD7C0 + first, 0xD7C0 + last, target))
    units.sort(key=lambda move: move[0])
    for letter, count in own.codes.items():
        if codes := units if letter == "u" else charsets.clip(moves, ((0, 16**count - 1),)):
            targets[ord(letter)] = _partial(_hex, codes, count, escapes)
    return [(code, code, targets[code]) for code in sorted(targets)]


def _as_given(moves: Moves, count: int, escapes: Any) -> Moves:
    return moves
