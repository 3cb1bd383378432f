"""How a lexeme splits the vocabulary: into the tokens that end inside it, and those that leave it.

A *frontier* is a set of trie nodes: the tokens still undecided after some lexemes. Splitting a
frontier by a position gives tokens, and a smaller frontier for whatever follows the lexeme. A mask
is a short chain of splits from the root. A split depends on no request, so all requests share it,
and a new one mostly looks splits up. Only names, keys and enums are walked afresh, in Python.

When the splits outgrow their budget they are all dropped. A frontier in use stays valid.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..automaton.positions import Along, Counted, Unlisted, Word
from ..automaton.spelling import Position
from ..counters import Counters
from ..limits import LIMITS
from . import kernels
from .scanner import Scanner, Visits
from .trie import Ints, Trie
from .words import WordWalker

Exits = list[tuple[int, "Frontier"]]  # by the label that the lexeme ends with
_NO_IDS = np.zeros(0, np.int32)


class Frontier:
    __slots__ = ("children", "counted", "escapes", "less", "nodes", "splits", "words")

    def __init__(self, nodes: tuple[int, ...]) -> None:
        self.nodes = nodes
        self.splits: dict[Position, Split] = {}
        self.counted: dict[Position, _Counts] = {}
        self.less: dict[Frontier, Frontier] = {}
        self.children: dict[int, Any] = {}  # These three are the WordWalker's.
        self.escapes: dict[tuple[str, Any], Any] = {}
        self.words: dict[Any, Any] = {}


class Split:
    """`ids` holds the tokens, or else `bits` does, if they are many. `stays` holds those that change nothing."""

    __slots__ = ("bits", "exits", "ids", "stays")

    def __init__(self, ids: Ints, exits: Exits, bits: Ints | None = None, stays: Ints | None = None) -> None:
        self.ids, self.exits, self.bits, self.stays = ids, exits, bits, stays

    @property
    def size(self) -> int:
        return 500 + sum(array.nbytes for array in (self.ids, self.bits, self.stays) if array is not None)


def pack(ids: Ints, words: int) -> Ints:
    """A row of a bitmask with the bits of `ids` set."""
    bits = np.zeros(words, np.int32)
    kernels.set_bits(bits, ids)
    return bits


class _Counts(NamedTuple):
    """A scan kept whole, so that each bound on the length only has to filter it."""

    tokens: Ints
    groups: Ints  # for each token, an index into `ends`
    ends: list[tuple[Any, int]]  # where tokens end, and after how many characters
    exits: Visits


class Splitter:
    max_bytes = LIMITS.vocabulary_cache_bytes

    def __init__(self, texts: list[bytes]) -> None:
        self.trie = Trie(texts)
        self.words = (len(texts) + 31) // 32  # in a row of a bitmask
        self.word_walker = WordWalker(self)
        self.counters = Counters()
        self._lock = threading.Lock()
        self._reset()

    def _reset(self) -> None:
        self.frontiers: dict[tuple[int, ...], Frontier] = {}
        self._scanner = Scanner(self.trie)
        self._size = 0
        self.derived: dict[Any, Any] = {}  # what the masks make of splits; it goes when they go
        self.root = self.frontiers[0,] = Frontier((0,))

    @property
    def size(self) -> int:
        return self._size + self._scanner.size

    def charge(self, size: int) -> None:
        self._size += size
        if self.size > self.max_bytes:
            self._reset()

    def frontier(self, nodes: Iterable[int]) -> Frontier:
        key = tuple(nodes)
        found = self.frontiers.get(key)
        if found is None:
            found = self.frontiers.setdefault(key, Frontier(key))
            self.charge(1000 + 80 * len(key))
        return found

    def collect(
        self,
        frontier: Frontier,
        position: Position,
        silent: bytes,
        splits: list[Split],
        words: list[bytes],
    ) -> Exits:
        """Adds the tokens that end inside the lexeme to `splits`; or, for a request's own words, to `words`.

        Those are int32 ids, less the ones in `silent`.
        """
        if type(position) is Word and not position.words.shared:
            if position.words.is_covered and self.is_far_from_end(position):
                return []
            return self.word_walker.walk(frontier, position, silent, words)
        if type(position) is Unlisted:
            # Any token that stays inside the key is fine. One that leaves it must not have spelled a declared key.
            exits, declared = self.collect(frontier, position.inner, silent, splits, words), position.declared
            if exits and not self.is_far_from_end(declared):
                for _, taken in self.collect(frontier, declared, silent, [], []):
                    exits = [(label, left) for label, end in exits if (left := self._less(end, taken)).nodes]
            return exits
        if type(position) is Counted:
            position = position.within(self.trie.depth)
        split = frontier.splits.get(position)
        if split is None:
            frontier.splits[position] = split = self._split(frontier, position)
            self.charge(split.size)
        splits.append(split)
        return split.exits

    def is_far_from_end(self, position: Any) -> bool:
        """Whether no token can both finish one of these words and leave it, as for most keys and vocabularies."""
        return (
            type(position) is Word
            and position.label is None
            and position.words.ends_in_alphanumerics()
            and not self.trie.has_after_alphanumeric(position.follow)
        )

    def _less(self, frontier: Frontier, taken: Frontier) -> Frontier:
        if taken not in frontier.less:
            nodes = set(taken.nodes)
            frontier.less[taken] = self.frontier(node for node in frontier.nodes if node not in nodes)
            self.charge(100)
        return frontier.less[taken]

    def _split(self, frontier: Frontier, position: Position) -> Split:
        if type(position) is Counted:
            return self._count(frontier, position)
        with self._lock:
            (bits, stays), count, exits = self._scanner.sweep(frontier.nodes, position)
        bits, ends = bits | stays, self._exits(exits.values, exits.rows)
        if count <= self.words:
            return Split(kernels.unpack(bits, count), ends)
        if type(position) is not Along:  # A byte that could leave the lexeme may start another reading.
            stays &= ~self.trie.holders(position.follow)
        is_worth = frontier.nodes == (0,) and np.count_nonzero(stays) > self.words // 8
        return Split(_NO_IDS, ends, bits, stays.copy() if is_worth else None)

    def visit(self, frontier: Frontier, position: Position) -> tuple[Visits, Visits, list[Any]]:
        with self._lock:
            scanner = self._scanner
            return *scanner.visit(frontier.nodes, position), scanner.positions

    def _exits(self, nodes: Ints, labels: Ints) -> Exits:
        found = sorted(set(labels.tolist()))
        return [(label, self.frontier(sorted(set(nodes[labels == label].tolist())))) for label in found]

    def _count(self, frontier: Frontier, position: Counted) -> Split:
        inner, least, most = position[:3]
        counts = frontier.counted.get(inner)
        if counts is None:
            inside, exits, positions = self.visit(frontier, inner)
            width = self.trie.depth + 1
            keys = inside.rows.astype(np.int64) * width + inside.counts
            distinct, groups = np.unique(keys, return_inverse=True)
            ends = [(positions[key // width], key % width) for key in distinct.tolist()]
            frontier.counted[inner] = counts = _Counts(inside.values, groups.astype(np.int32), ends, exits)
            self.charge(8 * len(groups) + 100 * len(ends) + 12 * len(exits.values))
        limit = self.trie.depth if most is None else min(most, self.trie.depth)
        fits = [
            count <= limit and end.fits(max(least - count, 0), None if most is None else most - count)
            for end, count in counts.ends
        ]
        leaves = (counts.exits.counts >= min(least, limit + 1)) & (counts.exits.counts <= limit)
        ids = self.trie.ids(counts.tokens[np.array(fits, np.bool_).take(counts.groups)])
        after = self._exits(counts.exits.values[leaves], counts.exits.rows[leaves])
        return Split(_NO_IDS, after, pack(ids, self.words)) if len(ids) > self.words else Split(ids, after)
