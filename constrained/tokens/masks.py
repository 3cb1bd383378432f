"""Masks: the splits along each thread, put together."""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Iterable, Sequence
from hashlib import sha256
from typing import Any

import msgspec
import numpy as np

from ..automaton.machine import Machine
from ..automaton.positions import Unlisted, Word
from ..automaton.states import STOP, State
from ..automaton.walk import Thread, can_end
from ..grammar.ir import ANY_BYTE, Common
from ..grammar.text import WHITESPACE
from ..schema.request import Request
from . import kernels
from .rows import Rows, aligned
from .splits import Frontier, Split, Splitter, pack, unpack
from .trie import Ints
from .vocabulary import Vocabulary

_FEW = 24  # A split with more tokens than this goes into the shared row.


class Mask(msgspec.Struct, frozen=True, eq=False, gc=False):
    """A row of bits that many masks share, and a few tokens that are allowed besides.

    With no `base` it allows everything. It refers to no grammar, so it can be kept after its request.
    """

    base: memoryview | None
    code: bytes  # for `fill_rows`: where the base is, and then the extras
    has_extras: bool = False

    @property
    def extras(self) -> bytes:
        """As int32s."""
        return self.code[kernels.CODE_BYTES :]

    @classmethod
    def of(cls, row: Any) -> Mask:
        """Takes over an int32 array."""
        return cls(row.view(np.uint8).data.toreadonly(), kernels.code_of(row))

    def allows(self, token: int) -> bool:
        if self.base is None:
            return token >= 0
        is_in_base = 0 <= token < 8 * len(self.base) and self.base[token >> 3] >> (token & 7) & 1
        return bool(is_in_base) or token in array("i", self.extras)

    def plus(self, extras: bytes) -> Mask:
        return Mask(self.base, self.code + extras, True) if extras else self


OPEN = Mask(None, kernels.OPEN_CODE)


class Masker:
    """A vocabulary with its stop tokens and its banned ones."""

    def __init__(
        self, vocabulary: Vocabulary, splitter: Splitter, stops: frozenset[int], banned: frozenset[int]
    ) -> None:
        self.stops = stops
        self.splitter = splitter
        self.counters = splitter.counters
        self._rows = Rows(None, 0)  # of the bitmask that was filled last
        self.vocabulary = vocabulary
        self.texts, self.size = vocabulary.texts, len(vocabulary.texts)
        self.silent = stops | banned  # never read as their bytes
        self._audible = ~pack(np.fromiter(self.silent, np.int32), splitter.words)
        self._not_blank = splitter.trie.holders(ANY_BYTE.translate(None, WHITESPACE.encode()))
        self._nothing = Mask(memoryview(bytes(4 * splitter.words)), kernels.code_of_zeros(splitter.words))

    def rows(self, bitmask: Any) -> Rows:
        """Servers fill one bitmask again and again, so its views are kept."""
        rows = self._rows
        if rows.bitmask is not bitmask:
            self._rows = rows = Rows(bitmask, self.splitter.words)
        return rows

    def alone(self, position: Any) -> Mask | None:
        """The mask of a single thread, if it is known that no token leaves its lexeme, as at half of all steps."""
        if type(position) is not Word or position.words.shared:
            split = self.splitter.root.splits.get(position)
            if split is None or split.exits or position.label is not None:
                return None
            return self.splitter.derived.get((self, False, split))
        words: list[bytes] = []
        walk = self.splitter.word_walker.walk
        if position.label is not None or walk(self.splitter.root, position, self._audible, words):
            return None
        return self._nothing.plus(b"".join(words))

    def mask(self, threads: Sequence[Thread]) -> tuple[Mask, bytes]:
        """The mask, and its `stays` if another step has asked for them."""
        splits: list[Split] = []
        words: list[bytes] = []
        self._visit([(self.splitter.root, threads)], splits, words)
        derived, is_complete = self.splitter.derived, can_end(threads)
        if not (splits and splits[0].stays is not None and self._loop(threads)):
            key = (self, is_complete, *splits)
            mask = derived.get(key) or self._combine(key, splits, is_complete, b"")
            return mask.plus(b"".join(words)) if words else mask, b""
        # This one is met at step after step, so it gets all its tokens into a row of its own.
        key = (self, is_complete, *splits, listed := b"".join(words))
        mask = derived.get(key) or self._combine(key, splits, is_complete, listed)
        return mask, derived.get((self, splits[0]), b"")

    def only(self, tokens: Iterable[int]) -> Mask:
        return self._nothing.plus(array("i", tokens).tobytes())

    def _visit(self, todo: list[tuple[Frontier, Any]], splits: list[Split], words: list[bytes]) -> None:
        """Splits each frontier by its threads, and adds to `todo` the frontiers that this leaves."""
        for frontier, threads in todo:
            for position, rest, _ in threads:
                if rest.shadow:  # The reasoning around such a reading allows whatever it does.
                    continue
                if split := frontier.splits.get(position):
                    splits.append(split)
                    exits = split.exits
                elif type(position) is Common:
                    splits.append(split := self._split_rule(frontier, position))
                    exits = split.exits
                else:
                    exits = self.splitter.collect(frontier, position, self._audible, splits, words)
                    if type(position) is Unlisted and exits:
                        rest = self.after_any_key(position, rest)
                for label, after in exits:
                    state = rest if rest.branches is None else rest.after(label)
                    if type(state.term) is Common:
                        todo.append((after, [(state.term, state.rest, None)]))
                    else:
                        todo.append((after, state.opened or state.owner.open(state)))

    def after_any_key(self, key: Any, rest: State) -> State:
        """Where no token can end a declared key that it begins, one state will do for all keys of an open object."""
        declared = key.declared
        if type(declared) is Word and declared.words.is_covered and self.splitter.ends_apart(declared.words):
            return rest.owner.alike(rest)
        return rest

    def _split_rule(self, frontier: Frontier, rule: Common) -> Split:
        machine, splits = Machine(Request({}, False, False, None), rule), list[Split]()
        todo: list[tuple[Frontier, Any]] = [(frontier, machine.start())]
        self._visit(todo, splits, [])
        ends = [end for end, threads in todo if any(thread[0] is STOP for thread in threads)]
        return self.splitter.join(frontier, rule, splits, ends)

    def _combine(self, key: Hashable, splits: list[Split], is_complete: bool, words: bytes) -> Mask:
        derived, many, is_dense = self.splitter.derived, [], False
        few = set(array("i", words))
        for split in splits:
            if split.bits is not None or len(split.ids) > _FEW:
                many.append(split)
                is_dense |= split.bits is not None
            else:
                few.update(split.ids.data)
        few -= self.silent
        extras = array("i", sorted(few | self.stops if is_complete else few)).tobytes()
        folded, extras = (extras, b"") if is_dense else (b"", extras)
        row_key = (self, folded, *many)
        if (shared := derived.get(row_key) if many else self._nothing) is None:
            row = aligned(1, self.splitter.words)[0]
            for split in many:
                kernels.set_bits(row, split.ids)
                if split.bits is not None:
                    row |= split.bits
            row &= self._audible
            kernels.set_bits(row, np.frombuffer(folded, np.int32))
            derived[row_key] = shared = Mask.of(row) if is_dense else self._sparse(row)
            self.splitter.charge(300 + row.nbytes * is_dense)
        mask: Mask = shared.plus(extras)
        derived[key] = mask
        self.splitter.charge(300 + len(extras))
        return mask

    def _sparse(self, row: Ints) -> Mask:
        """Many places allow the same digits, or the same whitespace and little else. Fewer rows stay in the caches."""
        extras = unpack(row & self._not_blank, _FEW + 1)
        if len(extras) <= _FEW:
            row &= ~self._not_blank
        new = Mask.of(row)
        shared: Mask = self.splitter.derived.setdefault(sha256(row.data).digest(), new)
        self.splitter.charge(row.nbytes * (shared is new))
        return shared.plus(extras.tobytes()) if len(extras) <= _FEW else shared

    def _loop(self, threads: Sequence[Thread]) -> Split | None:
        """The split of a single thread's very position. A count or a declared key borrows one, and never stays."""
        return self.splitter.root.splits.get(threads[0][0]) if len(threads) == 1 else None

    def stays(self, threads: Sequence[Thread]) -> bytes:
        """For each token, whether it leaves these threads as they are; or nothing, if few do."""
        split = self._loop(threads)
        if split is None or split.stays is None:
            return b""
        table: bytes | None = self.splitter.derived.get((self, split))
        if table is None:
            bits = (split.stays & self._audible).astype("<i4").view(np.uint8)
            self.splitter.derived[self, split] = table = np.unpackbits(bits, bitorder="little").tobytes()
            self.splitter.charge(len(table))
        return table
