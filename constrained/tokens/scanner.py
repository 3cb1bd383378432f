"""Runs a lexeme over the vocabulary trie. Its transition table is filled as the scan asks for rows."""

from __future__ import annotations

from array import array
from typing import Any, NamedTuple

import numpy as np

from ..automaton.spelling import Position, Spelled
from . import kernels
from .trie import NO_TOKEN, Ints, Trie


class Visits(NamedTuple):
    """Places in the trie, each with the lexeme's row or label there and the characters begun on the way."""

    values: Ints
    rows: Ints
    counts: Ints


class Scanner:
    """Not safe between threads."""

    def __init__(self, trie: Trie) -> None:
        self._trie = trie
        self._rows: dict[Position, int] = {}
        self.positions: list[Any] = [None]  # by row; row 0 is kernels.DEAD
        self._table = np.zeros((1024, 256), np.int32)
        self._facts = np.zeros((1024, kernels.LOOPS + 2), np.int64)
        self._queue = np.zeros((3, len(trie.labels) + 256), np.int32)

    @property
    def size(self) -> int:
        return self._table.nbytes + self._queue.nbytes + 400 * len(self.positions)

    def visit(self, nodes: tuple[int, ...], position: Position) -> tuple[Visits, Visits]:
        """From `nodes`: the tokens that end inside the lexeme, and the nodes where a token can leave it."""
        size = self._scan(nodes, position, False)
        visited, rows, counts = self._queue[:, :size]
        tokens = self._trie.token.take(visited)
        tokens[: len(nodes)] = NO_TOKEN  # Those ended before the lexeme began.
        inside = np.flatnonzero(tokens != NO_TOKEN)
        return Visits(tokens.take(inside), rows.take(inside), counts.take(inside)), self._exits(
            size, position
        )

    def sweep(self, nodes: tuple[int, ...], position: Position) -> tuple[Ints, int, Visits]:
        """The same, faster, with the tokens as two rows of bits, and their number. The second row's change nothing."""
        trie, size = self._trie, self._scan(nodes, position, True)
        bits = np.zeros((2, (len(trie.order) + 31) // 32), np.int32)
        count = kernels.gather(trie.spans, trie.order, self._queue, len(nodes), size, bits)
        return bits, count, self._exits(size, position)

    def _scan(self, nodes: tuple[int, ...], position: Position, skips: bool) -> int:
        trie, done, size = self._trie, 0, len(nodes)
        self._queue[0, :size], self._queue[1, :size], self._queue[2, :size] = nodes, self._row(position), 0
        while True:
            done, size = kernels.scan(
                trie.first, trie.labels, trie.below, self._table, self._facts, self._queue, done, size, skips
            )
            if done == size:
                return size
            if size + 256 > self._queue.shape[1]:
                self._queue = np.hstack([self._queue, self._queue])
            else:
                self._fill(self._queue.item(1, done))

    def _exits(self, size: int, position: Position) -> Visits:
        leads_on, exits = (
            np.frombuffer(self._trie.leads_to(position.follow), np.uint8),
            np.empty((3, size), np.int32),
        )
        found = kernels.find_exits(self._queue, size, self._facts, leads_on, exits)
        return Visits(*exits[:, :found].copy())

    def _row(self, position: Position) -> int:
        row = self._rows.setdefault(position, len(self.positions))
        if row == len(self.positions):
            self.positions.append(position)
            if row == len(self._table):
                self._table = np.vstack([self._table, np.zeros_like(self._table)])
                self._facts = np.vstack([self._facts, np.zeros_like(self._facts)])
            self._facts[row] = (
                0,
                type(position) is Spelled,
                -1 if position.label is None else position.label,
                0,
                0,
            )
        return row

    def _fill(self, row: int) -> None:
        position = self.positions[row]
        edges = position.edges()
        rows = {target: self._row(target) for target in dict.fromkeys(edges.values())}
        self._table[row, np.frombuffer(bytes(edges), np.uint8)] = array(
            "i", map(rows.__getitem__, edges.values())
        )
        self._facts[row, kernels.FILLED] = 1
        if position in rows:
            loops = self._table[row, :128] == row
            loops[[0, *(byte for byte in position.follow if byte < 128 and position.label is not None)]] = (
                False
            )
            self._facts[row, kernels.LOOPS :] = np.packbits(loops, bitorder="little").view("<i8")
