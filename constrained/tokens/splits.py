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
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..automaton.positions import MUST_ESCAPE, Counted, Unlisted, Word, first_character, word
from ..automaton.spelling import BACKSLASH, Position, spell
from ..grammar.ir import Words
from ..limits import LIMITS
from . import kernels
from .scanner import Scanner, Visits
from .trie import NO_TOKEN, Ints, Trie

_FEW = 6  # Up to this many tokens travel as ids. More go into a mask's shared row.


class Frontier:
    __slots__ = ("children", "counted", "nodes", "splits")

    def __init__(self, nodes: tuple[int, ...]) -> None:
        self.nodes = nodes
        self.splits: dict[Position, Split] = {}
        self.children: dict[int, list[int]] = {}  # by byte
        self.counted: dict[Position, _Counts] = {}


class Bulk:
    """Many tokens, as ids or as bits, whichever is smaller."""

    __slots__ = ("_data", "_is_bits")

    def __init__(self, ids: Ints, words: int) -> None:
        self._is_bits = len(ids) > words
        self._data = np.zeros(words, np.int32) if self._is_bits else ids
        if self._is_bits:
            kernels.set_bits(self._data, ids)

    @property
    def size(self) -> int:
        return self._data.nbytes

    def add_to(self, row: Ints) -> None:
        if self._is_bits:
            row |= self._data
        else:
            kernels.set_bits(row, self._data)


class Split(NamedTuple):
    bulk: Bulk | None
    tokens: list[int]
    exits: list[tuple[int, Frontier]]  # by the label that the lexeme ends with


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
        self.trie = trie = Trie(texts)
        self.words = (len(texts) + 31) // 32  # in a row of a bitmask
        self._first, self._token = memoryview(trie.first), memoryview(trie.token)
        self._find = trie.labels.tobytes().find
        self._backslash = trie.leads_to(b"\\")
        self._lock = threading.Lock()
        self._reset()

    def _reset(self) -> None:
        self._frontiers: dict[tuple[int, ...], Frontier] = {}
        self._scanner = Scanner(self.trie)
        self._size = 0
        self.rows: dict[Any, Ints] = {}  # the masks' base rows
        self.root = self._frontiers[0,] = Frontier((0,))

    def charge(self, size: int) -> None:
        self._size += size
        if self._size + self._scanner.size > self.max_bytes:
            self._reset()

    def frontier(self, nodes: Iterable[int]) -> Frontier:
        key = tuple(nodes)
        found = self._frontiers.get(key)
        if found is None:
            found = self._frontiers.setdefault(key, Frontier(key))
            self.charge(600 + 80 * len(key))
        return found

    def split(self, frontier: Frontier, position: Position) -> Split:
        if type(position) is Word and not position.words.shared:
            return self._walk(frontier, position)
        if type(position) is Unlisted:
            return self._unlisted(frontier, position)
        if type(position) is Counted:
            position = position.within(self.trie.depth)
        split = frontier.splits.get(position)
        if split is None:
            if type(position) is Word:
                split = self._walk(frontier, position)
            elif type(position) is Counted:
                split = self._count(frontier, position)
            else:
                inside, exits, labels, _ = self._scan(frontier, position)
                split = self._assemble(inside.values, exits.values, labels)
            frontier.splits[position] = split
            self.charge(500 + (split.bulk.size if split.bulk else 8 * len(split.tokens)))
        return split

    def _scan(self, frontier: Frontier, position: Position) -> tuple[Visits, Visits, Ints, list[Any]]:
        with self._lock:
            scanner = self._scanner
            inside, exits = scanner.scan(frontier.nodes, position)
            return inside, exits, scanner.labels(exits.rows), scanner.positions

    def _assemble(self, tokens: Ints, nodes: Ints, labels: Ints) -> Split:
        ids = self.trie.ids(tokens) if self.trie.twins else tokens
        ends = defaultdict(set)
        for node, label in zip(nodes.tolist(), labels.tolist(), strict=True):
            ends[label].add(node)
        exits = [(label, self.frontier(sorted(found))) for label, found in ends.items()]
        return (
            Split(Bulk(ids, self.words), [], exits) if len(ids) > _FEW else Split(None, ids.tolist(), exits)
        )

    def _count(self, frontier: Frontier, position: Counted) -> Split:
        inner, least, most = position[:3]
        counts = frontier.counted.get(inner)
        if counts is None:
            inside, exits, labels, positions = self._scan(frontier, inner)
            width = self.trie.depth + 1
            keys = inside.rows.astype(np.int64) * width + inside.counts
            distinct, groups = np.unique(keys, return_inverse=True)
            ends = [(positions[key // width], key % width) for key in distinct.tolist()]
            frontier.counted[inner] = counts = _Counts(
                inside.values, groups.astype(np.int32), ends, exits, labels
            )
            self.charge(8 * len(groups) + 100 * len(ends) + 16 * len(labels))
        limit = self.trie.depth if most is None else most
        fits = [
            count <= limit and end.fits(max(least - count, 0), None if most is None else most - count)
            for end, count in counts.ends
        ]
        leaves = (counts.exits.counts >= least) & (counts.exits.counts <= limit)
        tokens = counts.tokens[np.array(fits, np.bool_).take(counts.groups)]
        return self._assemble(tokens, counts.exits.values[leaves], counts.labels[leaves])

    def _unlisted(self, frontier: Frontier, position: Unlisted) -> Split:
        """Any token that stays inside the key is fine. One that leaves it must not have spelled a declared key."""
        split = self.split(frontier, position.inner)
        taken = {node for _, end in self.split(frontier, position.declared).exits for node in end.nodes}
        if not taken:
            return split
        exits = [(label, [node for node in end.nodes if node not in taken]) for label, end in split.exits]
        return split._replace(exits=[(label, self.frontier(nodes)) for label, nodes in exits if nodes])

    def _walk(self, frontier: Frontier, position: Word) -> Split:
        """Follows each word down the trie. This is most of the work that a new request does."""
        words, depth = position.words, position.depth
        ends_here = self.trie.leads_to(words.follow)
        tokens: list[int] = []
        exits = []
        for index in position.indexes():
            ends: list[int] = []
            self._follow(frontier, words.texts[index], depth, words.escapes, tokens, ends)
            if ends and (ends := [node for node in ends if ends_here[node]]):
                exits.append((index, self.frontier(ends)))
        if self.trie.twins:
            tokens = [index for token in tokens for index in self.trie.twins.get(token, (token,))]
        return Split(None, tokens if position.low + 1 == position.high else list(set(tokens)), exits)

    def _follow(
        self, frontier: Frontier, text: bytes, start: int, escapes: int, tokens: list[int], ends: list[int]
    ) -> None:
        size = len(text)
        if start == size:
            ends += frontier.nodes
            return
        if escapes:
            if self._children(frontier, BACKSLASH):
                self._follow_escape(frontier, text, start, escapes, tokens, ends)
            if text[start] in MUST_ESCAPE:
                return
        first, token_at, find, backslash = self._first, self._token, self._find, self._backslash
        for node in self._children(frontier, text[start]):
            index = start
            while node >= 0:
                index += 1
                if (token := token_at[node]) != NO_TOKEN:
                    tokens.append(token)
                if index == size:
                    ends.append(node)
                    break
                if escapes:
                    if backslash[node]:
                        self._follow_escape(self.frontier((node,)), text, index, escapes, tokens, ends)
                    if text[index] in MUST_ESCAPE:
                        break
                node = find(text[index], first[node], first[node + 1])

    def _follow_escape(
        self, frontier: Frontier, text: bytes, start: int, escapes: int, tokens: list[int], ends: list[int]
    ) -> None:
        """The same, where the next character is written as an escape."""
        if character := first_character(text, start):
            split = frontier.splits.get(escape := _escape(character, escapes)) or self._split_escape(
                frontier, escape
            )
            tokens += split.tokens
            for _, after in split.exits:
                self._follow(after, text, start + len(character.encode()), escapes, tokens, ends)

    def _split_escape(self, frontier: Frontier, escape: Position) -> Split:
        inside, exits, _, _ = self._scan(
            self.frontier(children := self._children(frontier, BACKSLASH)), escape
        )
        tokens = [
            self._token[node] for node in children if self._token[node] != NO_TOKEN
        ] + inside.values.tolist()
        after = [(0, self.frontier(exits.values.tolist()))] if len(exits.values) else []
        frontier.splits[escape] = split = Split(None, tokens, after)
        self.charge(500)
        return split

    def _children(self, frontier: Frontier, byte: int) -> list[int]:
        children = frontier.children.get(byte)
        if children is None:
            first, find = self._first, self._find
            found = (find(byte, first[node], first[node + 1]) for node in frontier.nodes)
            frontier.children[byte] = children = [node for node in found if node >= 0]
            self._size += 100
        return children


_DONE = word(Words([b""]), 0, 1, 0, 0)


@lru_cache(maxsize=4096)
def _escape(character: str, escapes: int) -> Position:
    """The position after the backslash that begins an escape of `character`."""
    position: Position = spell([(ord(character), ord(character), _DONE)], escapes)[BACKSLASH]
    return position
