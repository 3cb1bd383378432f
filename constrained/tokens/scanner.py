"""Runs a lexeme over the vocabulary trie. Its transition table is filled as the scan asks for rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..automaton.spelling import Position, Spelled
from . import kernels
from .trie import NO_TOKEN, Ints, Trie

_FILLED, _BOUNDARY, _LABEL = range(3)


class Visits(NamedTuple):
    """Places in the trie, each with the lexeme's row there and the characters begun on the way."""

    values: Ints
    rows: Ints
    counts: Ints
    start: int  # the row that the scan began in


class Scanner:
    """Not safe between threads."""

    def __init__(self, trie: Trie) -> None:
        self._trie = trie
        self._rows: dict[Position, int] = {}
        self.positions: list[Any] = [None]  # by row; row 0 is kernels.DEAD
        self._table = np.zeros((1024, 256), np.int32)
        self._facts = np.zeros((1024, 3), np.int32)
        self._queue = np.zeros((3, len(trie.labels) + 256), np.int32)

    @property
    def size(self) -> int:
        return self._table.nbytes + self._queue.nbytes + 400 * len(self.positions)

    def labels(self, rows: Ints) -> Ints:
        return self._facts[:, _LABEL].take(rows)

    def scan(self, nodes: tuple[int, ...], position: Position) -> tuple[Visits, Visits]:
        """From `nodes`: the tokens that end inside the lexeme, and the nodes where a token can leave it."""
        trie, done, size = self._trie, 0, len(nodes)
        start = self._row(position)
        self._queue[:, :size] = [[0], [start], [0]]
        self._queue[0, :size] = nodes
        while True:
            done, size = kernels.scan(
                trie.first, trie.labels, self._table, self._facts, self._queue, done, size
            )
            if done == size:
                break
            if size + 256 > self._queue.shape[1]:
                self._queue = np.hstack([self._queue, self._queue])
            else:
                self._fill(int(self._queue[1, done]))
        visited, rows, counts = self._queue[:, :size]
        tokens = trie.token.take(visited)
        tokens[: len(nodes)] = NO_TOKEN  # Those ended before the lexeme began.
        inside = np.flatnonzero(tokens != NO_TOKEN)
        exits = np.flatnonzero(np.frombuffer(trie.leads_to(position.follow), np.bool_).take(visited))
        exits = exits[self.labels(rows[exits]) >= 0]
        return (
            Visits(tokens.take(inside), rows.take(inside), counts.take(inside), start),
            Visits(visited[exits], rows[exits], counts[exits], start),
        )

    def _row(self, position: Position) -> int:
        row = self._rows.setdefault(position, len(self.positions))
        if row == len(self.positions):
            self.positions.append(position)
            if row == len(self._table):
                self._table, self._facts = (
                    np.vstack([a, np.zeros_like(a)]) for a in (self._table, self._facts)
                )
            self._facts[row] = 0, type(position) is Spelled, -1 if position.label is None else position.label
        return row

    def _fill(self, row: int) -> None:
        edges = self.positions[row].edges()
        rows = {target: self._row(target) for target in set(edges.values())}
        self._table[row, list(edges)] = [rows[target] for target in edges.values()]
        self._facts[row, _FILLED] = 1
