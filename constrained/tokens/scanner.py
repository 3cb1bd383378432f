"""Runs a lexeme over the vocabulary trie. Its transition table is filled as the scan asks for rows.

Most of a large trie is never walked. A subtree is taken whole if all its characters lead back to the same position,
or if they are of a kind, such as letters, of which the pattern takes any run that long.
"""

from __future__ import annotations

import string
import struct
import sys
from array import array
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..automaton.spelling import Position, Spelled
from ..schema.pattern import Pattern
from . import scans
from .trie import Ints, Trie

_ROWS = 8192  # The table is emptied when it has half of these, and grows only for a scan that needs the rest.
_PRINTABLE = bytes(range(0x20, 0x80))
_KINDS = (_PRINTABLE + b"\x80", _PRINTABLE, string.ascii_letters.encode(), string.ascii_lowercase.encode())

# A node where a token can leave the lexeme, the label there, and the characters begun.
Exit = tuple[int, int, int]


class Groups(NamedTuple):
    """Tokens, by the position where each ends and the number of characters that it begins."""

    tokens: Ints
    groups: Ints  # for each token, an index into `ends`
    ends: list[tuple[Any, int]]
    exits: list[Exit]


class Scanner:
    """Not safe between threads."""

    def __init__(self, trie: Trie) -> None:
        self._trie = trie
        self._rows: dict[Position, int] = {}
        self._positions: list[Any] = [None]  # by row; row 0 is scans.DEAD
        self._table = np.empty((_ROWS, 256), np.int32)
        self._facts = np.zeros((_ROWS, scans.FACTS), np.int64)
        self._queue = np.empty((len(trie.nodes) + 256, 4), np.int32)

    def forget(self) -> None:
        self._facts[: len(self._positions), scans.FILLED] = 0
        self._rows, self._positions = {}, [None]

    def sweep(self, nodes: bytes, position: Position) -> tuple[Ints, int, list[Exit]]:
        """From `nodes`, the tokens that end inside the lexeme as a row of bits, and a bound on their number.

        A second row has those of them that change nothing.
        """
        trie, size = self._trie, self._scan(nodes, position, False)
        bits = np.zeros((2, (len(trie.order) + 31) // 32), np.int32)
        count = scans.gather(trie.spans, trie.order, self._queue, len(nodes) // 4, size, bits)
        return bits, count, self._exits(size, position)

    def group(self, nodes: bytes, position: Position) -> Groups:
        """The same tokens, with where they end. That takes longer."""
        trie, size = self._trie, self._scan(nodes, position, True)
        tokens, groups, ends = scans.group(
            trie.spans, trie.order, trie.lengths, self._queue, len(nodes) // 4, size, len(self._positions)
        )
        places = [(self._positions[row], count) for row, count in ends.tolist()]
        return Groups(tokens, groups, places, self._exits(size, position))

    def _scan(self, nodes: bytes, position: Position, needs_ends: bool) -> int:
        if len(self._positions) > _ROWS // 2:
            self.forget()
        trie, done, size = self._trie, 0, scans.begin(self._queue, nodes, self._row(position))
        while True:
            done, size = scans.scan(
                trie.nodes, trie.below, self._table, self._facts, self._queue, done, size, needs_ends
            )
            if done == size:
                return int(size)
            if size + 256 > len(self._queue):
                self._queue = np.vstack([self._queue, self._queue])
            else:
                self._fill(self._queue.item(done, scans.ROW))

    def _exits(self, size: int, position: Position) -> list[Exit]:
        found = scans.find_exits(self._queue, size, self._facts, self._trie.leads_to(position.follow))
        items = iter(self._queue[:found, :3].ravel().tolist())
        return list(zip(items, items, items, strict=True))

    def _row(self, position: Position) -> int:
        row = self._rows.setdefault(position, len(self._positions))
        if row == len(self._positions):
            self._positions.append(position)
            if row == len(self._table):
                self._table = np.vstack([self._table, self._table])
                self._facts = np.vstack([self._facts, np.zeros_like(self._facts)])
        return row

    def _fill(self, row: int) -> None:
        position = self._positions[row]
        if self._facts.item(row, scans.FILLED):
            self._facts[row, scans.FILLED] = scans.HAS_ROOM
            self._facts[row, scans.LOOPS] |= scans.WIDE * position.loops_past_ascii()
            self._facts[row, scans.LASTS :] = _room(position)
            return
        edges, label, is_between = position.edges(), position.label, type(position) is Spelled
        rows = {target: self._row(target) for target in set(edges.values())}
        targets = array("i", map(rows.__getitem__, edges.values())).tobytes()
        exits, label = (b"", -1) if label is None else (position.follow, label)
        scans.fill(self._table, self._facts, row, bytes(edges), targets, exits, label, is_between)


def _room(position: Spelled) -> tuple[int, int, int]:
    """A kind of characters, as a set, and how many of them can come next. The widest kind wins, if it lasts as long."""
    best, pattern = (0, 0, 0), position.language
    stops = position.follow + (position.escapes.reserved if position.escapes else b"")
    for kind, low, high in _kinds(stops) if type(pattern) is Pattern else ():
        if (room := pattern.room(position.state, kind)) > best[2]:
            best = low, high, room
        if room == sys.maxsize:
            break
    return best


@lru_cache(maxsize=64)
def _kinds(stops: bytes) -> list[tuple[int, ...]]:
    """Each less `stops`, as a Pattern takes it, and as the two words of a set."""
    kinds = [sum(1 << byte for byte in kind if byte not in stops) for kind in _KINDS if stops.isascii()]
    sets = [(kind & ~(1 << 128) | scans.WIDE * (kind >> 128)).to_bytes(16, "little") for kind in kinds]
    return [(kind, *struct.unpack("<qq", words)) for kind, words in zip(kinds, sets, strict=True)]
