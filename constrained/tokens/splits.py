"""How a lexeme splits the vocabulary: into the tokens that end inside it, and those that leave it.

A *frontier* is a set of trie nodes: the tokens still undecided after some lexemes. Splitting a
frontier by a position gives tokens, and a smaller frontier for whatever follows the lexeme. A mask
is a short chain of splits from the root. A split depends on no request, so all requests share it,
and a new one mostly looks splits up. Only names, keys and enums are walked afresh.

When the splits outgrow their budget they are all dropped. A frontier in use stays valid.
"""

from __future__ import annotations

import threading
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..automaton.positions import Along, Counted, Unlisted, Word, language_of
from ..automaton.spelling import Position, Spelled
from ..counters import Counters
from ..grammar.ir import Words
from ..limits import LIMITS
from . import kernels, scans
from .scanner import Exit, Groups, Scanner
from .trie import Ints, Trie
from .words import WordWalker

Exits = Sequence[tuple[int, "Frontier"]]  # by the label that the lexeme ends with
_ROOT = bytes(4)
_NO_IDS = np.zeros(0, np.int32)


class Frontier:
    __slots__ = ("less", "nodes", "scans", "splits")

    def __init__(self, nodes: bytes) -> None:
        self.nodes = nodes  # as int32s
        self.splits: dict[Any, Split] = {}  # by position, or by a Common rule
        self.scans: dict[Position, Groups] = {}
        self.less: dict[Frontier, Frontier] = {}


class Split:
    """`ids` holds the tokens, or else `bits` does, if they are many. `stays` holds those that change nothing."""

    __slots__ = ("bits", "exits", "ids", "stays")

    def __init__(self, ids: Ints, exits: Exits, bits: Ints | None = None) -> None:
        self.ids, self.exits, self.bits = ids, exits, bits
        self.stays: Ints | None = None

    @property
    def size(self) -> int:
        return 500 + self.ids.nbytes + (0 if self.bits is None else 2 * self.bits.nbytes)

    def listed(self) -> Ints:
        return self.ids if self.bits is None else unpack(self.bits, 32 * len(self.bits))


def pack(ids: Ints, words: int) -> Ints:
    """A row of a bitmask with the bits of `ids` set."""
    bits = np.zeros(words, np.int32)
    kernels.set_bits(bits, ids)
    return bits


def unpack(bits: Ints, most: int) -> Ints:
    if not most:
        return _NO_IDS
    ids = np.empty(most, np.int32)
    count = kernels.unpack(bits, ids)
    return ids if count == most else ids[:count].copy()


class Splitter:
    max_bytes = LIMITS.vocabulary_cache_bytes

    def __init__(self, texts: list[bytes]) -> None:
        self.trie = Trie(texts)
        self.words = (len(texts) + 31) // 32  # in a row of a bitmask
        self.word_walker = WordWalker(self)
        self.counters = Counters()
        self._scanner, self._lock = Scanner(self.trie), threading.Lock()
        self._reset()

    def _reset(self) -> None:
        self.frontiers: dict[bytes, Frontier] = {}
        with self._lock:
            self._scanner.forget()
        self.size = 0
        self.derived: dict[Any, Any] = {}  # what the masks make of splits; it goes when they go
        self.root = self.frontiers[_ROOT] = Frontier(_ROOT)

    def charge(self, size: int) -> None:
        self.size += size
        if self.size > self.max_bytes:
            self._reset()

    def frontier(self, nodes: Iterable[int]) -> Frontier:
        key = array("i", nodes).tobytes()
        found = self.frontiers.get(key)
        if found is None:
            found = self.frontiers.setdefault(key, Frontier(key))
            self.charge(600 + len(key))
        return found

    def collect(
        self,
        frontier: Frontier,
        position: Position,
        audible: Ints,
        splits: list[Split],
        words: list[bytes],
    ) -> Exits:
        """Adds the tokens that end inside the lexeme to `splits`; or, for a request's own words, to `words`.

        Those are int32 ids, and only those whose bit in `audible` is set.
        """
        if type(position) is Word and not position.words.shared:
            if position.spent:
                return [(position.low, frontier)]
            if position.words.is_covered and self.is_far_from_end(position):
                return []
            return self.word_walker.walk(frontier, position, audible, words)
        if type(position) is Unlisted:
            # Any token that stays inside the key is fine. One that leaves it must not have spelled a declared key.
            declared = position.declared
            exits = self.collect(frontier, position.inner, audible, splits, words)
            if exits and not self.is_far_from_end(declared):
                for _, taken in self.collect(frontier, declared, audible, [], []):
                    exits = [(label, left) for label, end in exits if (left := self._less(end, taken)).nodes]
            return exits
        if type(position) is Counted:
            position = position.within(self.trie.depth)
        split = frontier.splits.get(position)
        if split is None:
            frontier.splits[position] = split = self.split(frontier, position)
            self.charge(split.size)
        splits.append(split)
        return split.exits

    def join(self, frontier: Frontier, key: Any, splits: list[Split], ends: list[Frontier]) -> Split:
        """Keeps several splits as one, which leaves the nodes of all `ends`."""
        bits = pack(np.concatenate([split.ids for split in splits]), self.words)
        for split in splits:
            bits |= 0 if split.bits is None else split.bits
        exits = [(node, 0, 0) for end in ends for node in array("i", end.nodes)]
        joint = self._made(bits, int.from_bytes(bits).bit_count(), exits)
        frontier.splits[key] = joint
        self.charge(joint.size)
        return joint

    def is_far_from_end(self, position: Any) -> bool:
        """Whether no token can both finish one of these words and leave it, as for most keys and vocabularies."""
        return type(position) is Word and position.label is None and self.ends_apart(position.words)

    def ends_apart(self, words: Words) -> bool:
        """Whether no token has the last character of one of `words`, and then what follows it."""
        return words.ends_in_alphanumerics() and not self.trie.has_after_alphanumeric(words.follow)

    def _less(self, frontier: Frontier, taken: Frontier) -> Frontier:
        if taken not in frontier.less:
            nodes = set(array("i", taken.nodes))
            frontier.less[taken] = self.frontier(
                node for node in array("i", frontier.nodes) if node not in nodes
            )
            self.charge(100)
        return frontier.less[taken]

    def split(self, frontier: Frontier, position: Position) -> Split:
        language = language_of(position)
        if hasattr(language, "nbytes") and language not in self.derived:  # Its splits keep a pattern alive.
            self.charge(language.nbytes)
            self.derived[language] = None
        if type(position) is Counted:
            return self._count(frontier, position)
        with self._lock:
            bits, count, exits = self._scanner.sweep(frontier.nodes, position)
        split = self._made(bits[0], count, exits)
        if split.bits is not None and frontier.nodes == _ROOT:
            stays = bits[1]
            if type(position) is not Along:  # A byte that could leave the lexeme may start another reading.
                stays &= ~self.trie.holders(position.follow)
            if type(position) in (Along, Spelled) and np.count_nonzero(stays) > self.words // 8:
                split.stays = stays.copy()
        return split

    def _made(self, bits: Ints, count: int, exits: Iterable[Exit]) -> Split:
        """`count` is a bound on the bits that are set."""
        nodes: dict[int, set[int]] = {}
        for node, label, _ in exits:
            nodes.setdefault(label, set()).add(node)
        after = tuple([(label, self.frontier(sorted(nodes[label]))) for label in sorted(nodes)])
        return Split(_NO_IDS, after, bits.copy()) if count > self.words else Split(unpack(bits, count), after)

    def _count(self, frontier: Frontier, position: Counted) -> Split:
        """The scan is kept whole, so that each bound on the length only has to filter it."""
        inner, least, most = position[:3]
        scan = frontier.scans.get(inner)
        if scan is None:
            with self._lock:
                frontier.scans[inner] = scan = self._scanner.group(frontier.nodes, inner)
            self.charge(8 * len(scan.tokens) + 100 * len(scan.ends) + 100 * len(scan.exits))
        limit = self.trie.depth if most is None else most
        fits = bytes(
            [
                count <= limit and end.fits(max(least - count, 0), None if most is None else most - count)
                for end, count in scan.ends
            ]
        )
        bits = np.zeros(self.words, np.int32)
        count = scans.select(scan.tokens, scan.groups, fits, bits)
        return self._made(bits, count, [exit for exit in scan.exits if least <= exit[2] <= limit])
