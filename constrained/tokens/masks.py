"""Masks: the splits along each thread, put together."""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..automaton.positions import Along
from ..automaton.spelling import Spelled
from ..automaton.walk import Thread, can_end
from . import kernels
from .rows import Rows
from .splits import Frontier, Split, Splitter


# A row of bits that many masks share, and the int32 ids of the few tokens that are allowed besides.
# As bytes they can't change, and the garbage collector never looks at them.
Mask = tuple[bytes, bytes]

_FEW = 24  # A split with more tokens than this goes into the shared row.


class Masker:
    """A vocabulary with its stop tokens and its banned ones."""

    def __init__(
        self, texts: list[bytes], splitter: Splitter, stops: frozenset[int], banned: frozenset[int]
    ) -> None:
        self.stops = stops
        self.splitter = splitter
        self._rows = Rows(None, 0)  # of the bitmask that was filled last
        self.texts = texts
        self.silent = stops | banned  # never read as their bytes
        self._audible = np.zeros(splitter.words, np.int32)
        kernels.set_bits(self._audible, np.array(sorted(self.silent), np.int32))
        self._audible = ~self._audible

    def rows(self, bitmask: Any) -> Rows:
        """Servers fill one bitmask again and again, so its views are kept."""
        rows = self._rows
        if rows.bitmask is not bitmask:
            self._rows = rows = Rows(bitmask, self.splitter.words)
        return rows

    def mask(self, threads: Sequence[Thread]) -> tuple[Mask, bytes]:
        """The mask, and for a dense one the table of the tokens that change nothing."""
        splitter, position = self.splitter, threads[0][0] if len(threads) == 1 else None
        splits: list[Split] = []
        tokens: list[int] = []
        self._visit(splitter.root, threads, splits, tokens)
        is_complete = can_end(threads)
        if tokens and splitter.trie.twins:
            tokens = [index for token in tokens for index in splitter.trie.twins.get(token, (token,))]
        if splits and splits[0].bits is not None:
            # A dense mask is met at step after step, so it gets all its tokens into a row of its own.
            key = (self, is_complete, *splits, *tokens)
            mask: Mask = splitter.derived.get(key) or self._combine(key, splits, is_complete, tokens)
            if splits[0].stays is not None and type(position) in (Along, Spelled):
                return mask, splitter.derived.get((self, splits[0])) or self._stays(splits[0])
        else:
            key = (self, is_complete, *splits)
            mask = splitter.derived.get(key) or self._combine(key, splits, is_complete, [])
            if tokens:
                mask = (mask[0], mask[1] + array("i", set(tokens) - self.silent).tobytes())
        return mask, b""

    def _visit(
        self, frontier: Frontier, threads: Sequence[Thread], splits: list[Split], tokens: list[int]
    ) -> None:
        for position, rest, _ in threads:
            if rest.shadow:  # The reasoning around such a reading allows whatever it does.
                continue
            split = frontier.splits.get(position)
            if split is None:
                exits = self.splitter.collect(frontier, position, splits, tokens)
            else:
                splits.append(split)
                exits = split.exits
            for label, after in exits:
                self._visit(after, rest.after(label).entries(), splits, tokens)

    def _combine(self, key: Hashable, splits: list[Split], is_complete: bool, tokens: list[int]) -> Mask:
        derived = self.splitter.derived
        is_dense = any(split.bits is not None for split in splits)
        many = [split for split in splits if split.bits is not None or len(split.ids) > _FEW]
        few = set(tokens).union(*(split.ids.tolist() for split in splits if split not in many)) - self.silent
        extras = array("i", sorted(few | self.stops if is_complete else few)).tobytes()
        row_key = (self, extras if is_dense else b"", *many)
        if (base := derived.get(row_key)) is None:
            row = np.zeros(self.splitter.words, np.int32)
            for split in many:
                kernels.set_bits(row, split.ids)
                if split.bits is not None:
                    row |= split.bits
            row &= self._audible
            kernels.set_bits(row, np.frombuffer(row_key[1], np.int32))
            derived[row_key] = base = row.tobytes()
            self.splitter.charge(len(base))
        derived[key] = mask = (base, b"" if is_dense else extras)
        self.splitter.charge(300 + len(extras))
        return mask

    def _stays(self, split: Split) -> bytes:
        """For each token, whether it leaves the state as it is. Most tokens of prose and of strings do."""
        bits = (split.stays & self._audible).astype("<i4").view(np.uint8)
        self.splitter.derived[self, split] = table = np.unpackbits(bits, bitorder="little").tobytes()
        self.splitter.charge(len(table))
        return table
