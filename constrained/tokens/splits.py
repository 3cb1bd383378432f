"""How a lexeme splits the vocabulary: into the tokens that end inside it, and those that leave it.

A *frontier* is a set of trie nodes: the tokens still undecided after some lexemes. Splitting a
frontier by a position gives tokens, and a smaller frontier for whatever follows the lexeme. A mask
is a short chain of splits from the root. A split depends on no request, so all requests share it,
and a new one mostly looks splits up. Only names, keys and enums are walked afresh, in Python.

When the splits outgrow their budget they are all dropped. A frontier in use stays valid.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..automaton.positions import Along, Counted, Unlisted, Word
from ..automaton.spelling import Position
from ..limits import LIMITS
from . import kernels
from .scanner import Scanner, Visits
from .trie import Ints, Trie
from .words import WordWalker

Exits = list[tuple[int, "Frontier"]]  # by the label that the lexeme ends with


class Frontier:
    __slots__ = ("children", "counted", "escapes", "follows_alphanumeric", "less", "nodes", "splits", "words")

    def __init__(self, nodes: tuple[int, ...]) -> None:
        self.nodes = nodes
        self.splits: dict[Position, Split] = {}
        self.counted: dict[Position, _Counts] = {}
        self.less: dict[Frontier, Frontier] = {}
        self.follows_alphanumeric: bool | None = None
        self.children: dict[int, Any] = {}  # These three are the WordWalker's.
        self.escapes: dict[tuple[str, int], Any] = {}
        self.words: dict[Any, Any] = {}


class Split:
    """`ids` holds the tokens, or else `bits` does, if they are many. `stays` holds those that change nothing."""

    __slots__ = ("bits", "exits", "ids", "stays")

    def __init__(self, ids: Ints, exits: Exits, words: int, stays: Ints | None = None) -> None:
        self.exits = exits
        self.bits: Ints | None
        self.ids, self.bits = (ids[:0].copy(), pack(ids, words)) if len(ids) > words else (ids, None)
        self.stays = pack(stays, words) if stays is not None and len(stays) > words else None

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
    labels: Ints


class Splitter:
    max_bytes = LIMITS.vocabulary_cache_bytes

    def __init__(self, texts: list[bytes]) -> None:
        self.trie = Trie(texts)
        self.words = (len(texts) + 31) // 32  # in a row of a bitmask
        self.word_walker = WordWalker(self)
        self._lock = threading.Lock()
        self._reset()

    def _reset(self) -> None:
        self.frontiers: dict[tuple[int, ...], Frontier] = {}
        self._scanner = Scanner(self.trie)
        self._size = 0
        self.derived: dict[Any, Any] = {}  # what the masks make of splits; it goes when they go
        self.root = self.frontiers[0,] = Frontier((0,))

    def charge(self, size: int) -> None:
        self._size += size
        if self._size + self._scanner.size > self.max_bytes:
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
            return self.word_walker.walk(frontier, position, silent, words)
        if type(position) is Unlisted:
            # Any token that stays inside the key is fine. One that leaves it must not have spelled a declared key.
            exits, declared = self.collect(frontier, position.inner, silent, splits, words), position.declared
            if exits and (declared.label is not None or self._may_end(declared, exits)):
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

    def _may_end(self, declared: Any, exits: Exits) -> bool:
        """In most vocabularies no token has a quote after a letter or a digit, and most keys end in one."""
        if type(declared) is not Word or not declared.words.ends_in_alphanumerics():
            return True
        for _, end in exits:
            if end.follows_alphanumeric is None:
                end.follows_alphanumeric = any(
                    chr(byte).isalnum() for byte in self.trie.labels[[*end.nodes]].tolist() if byte < 0x80
                )
            if end.follows_alphanumeric:
                return True
        return False

    def _less(self, frontier: Frontier, taken: Frontier) -> Frontier:
        if taken not in frontier.less:
            nodes = set(taken.nodes)
            frontier.less[taken] = self.frontier(node for node in frontier.nodes if node not in nodes)
            self.charge(100)
        return frontier.less[taken]

    def _split(self, frontier: Frontier, position: Position) -> Split:
        if type(position) is Counted:
            return self._count(frontier, position)
        inside, exits, labels, _ = self.scan(frontier, position)
        stays = None
        if frontier.nodes == (0,) and len(inside.values) > self.words:
            stays = self.trie.ids(inside.values[inside.rows == inside.start])
            if type(position) is not Along:  # A byte that could leave the lexeme may start another reading.
                stays = stays[~self.trie.holds_any(position.follow)[stays]]
        return Split(self.trie.ids(inside.values), self._exits(exits.values, labels), self.words, stays)

    def scan(self, frontier: Frontier, position: Position) -> tuple[Visits, Visits, Ints, list[Any]]:
        with self._lock:
            scanner = self._scanner
            inside, exits = scanner.scan(frontier.nodes, position)
            return inside, exits, scanner.labels(exits.rows), scanner.positions

    def _exits(self, nodes: Ints, labels: Ints) -> Exits:
        ends = defaultdict(set)
        for node, label in zip(nodes.tolist(), labels.tolist(), strict=True):
            ends[label].add(node)
        return [(label, self.frontier(sorted(found))) for label, found in ends.items()]

    def _count(self, frontier: Frontier, position: Counted) -> Split:
        inner, least, most = position[:3]
        counts = frontier.counted.get(inner)
        if counts is None:
            inside, exits, labels, positions = self.scan(frontier, inner)
            width = self.trie.depth + 1
            keys = inside.rows.astype(np.int64) * width + inside.counts
            distinct, groups = np.unique(keys, return_inverse=True)
            ends = [(positions[key // width], key % width) for key in distinct.tolist()]
            frontier.counted[inner] = counts = _Counts(
                inside.values, groups.astype(np.int32), ends, exits, labels
            )
            self.charge(8 * len(groups) + 100 * len(ends) + 16 * len(labels))
        limit = self.trie.depth if most is None else min(most, self.trie.depth)
        fits = [
            count <= limit and end.fits(max(least - count, 0), None if most is None else most - count)
            for end, count in counts.ends
        ]
        leaves = (counts.exits.counts >= min(least, limit + 1)) & (counts.exits.counts <= limit)
        ids = self.trie.ids(counts.tokens[np.array(fits, np.bool_).take(counts.groups)])
        return Split(ids, self._exits(counts.exits.values[leaves], counts.labels[leaves]), self.words)
