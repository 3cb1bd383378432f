"""A state's mask and token edges, found on first use and kept on the state."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..automaton.machine import Machine
from ..automaton.positions import Along, Word, is_fleeting
from ..automaton.spelling import BACKSLASH, Spelled
from ..automaton.states import STATE_BYTES, State
from ..automaton.walk import ahead, can_end, state_of, threads_of, walk
from . import kernels
from .rows import Rows
from .splits import Frontier, Split, Splitter


# A row of bits that many states share, and the int32 ids of the few tokens that are allowed besides.
# As bytes they can't change, and the garbage collector never looks at them.
Mask = tuple[bytes, bytes]

_FEW = 24  # A split with more tokens than this goes into the shared row.


class Masker:
    """A vocabulary with its stop tokens and its banned ones. An automaton's states serve one Masker."""

    def __init__(self, texts: list[bytes], splitter: Splitter, stops: frozenset[int], banned: frozenset[int]) -> None:
        self.stops = stops
        self.splitter = splitter
        self.rows = Rows(None, 0)  # of the bitmask that was filled last
        self._texts = texts
        self._silent = stops | banned  # never read as their bytes
        self._audible = np.zeros(splitter.words, np.int32)
        kernels.set_bits(self._audible, np.array(sorted(self._silent), np.int32))
        self._audible = ~self._audible

    def mask(self, state: State) -> Mask:
        splitter, position = self.splitter, state.position
        splits: list[Split] = []
        tokens: list[int] = []
        self._visit(splitter.root, state, splits, tokens)
        is_complete = (position is None or position.label is not None) and can_end(state)
        key = (self, is_complete, *splits)
        mask: Mask = splitter.derived.get(key) or self._combine(key, splits, is_complete)
        if tokens:
            if splitter.trie.twins:
                tokens = [index for token in tokens for index in splitter.trie.twins.get(token, (token,))]
            mask = (mask[0], mask[1] + array("i", set(tokens) - self._silent).tobytes())
            state.owner.charge(len(mask[1]))
        if splits and splits[0].stays is not None and type(position) in (Along, Spelled):
            state.stays = splitter.derived.get((self, splits[0])) or self._stays(splits[0])
        state.mask = mask
        return mask

    def _visit(self, frontier: Frontier, state: State, splits: list[Split], tokens: list[int]) -> None:
        for _, position, rest in state.entries():
            if rest.shadow:  # The reasoning around such a reading allows whatever it does.
                continue
            split = frontier.splits.get(position)
            if split is None:
                exits = self.splitter.collect(frontier, position, splits, tokens)
            else:
                splits.append(split)
                exits = split.exits
            for label, after in exits:
                self._visit(after, rest.after(label), splits, tokens)

    def _combine(self, key: Hashable, splits: list[Split], is_complete: bool) -> Mask:
        """A dense mask is met at step after step, so it gets all its tokens into a row of its own."""
        derived = self.splitter.derived
        is_dense = any(split.bits is not None for split in splits)
        many = [split for split in splits if split.bits is not None or len(split.ids) > _FEW]
        few = {token for split in splits if len(split.ids) <= _FEW for token in split.ids.tolist()} - self._silent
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

    def advance(self, state: State, token: int) -> State | None:
        """The state after `token`, or None if the token isn't allowed."""
        if token in self._silent or not 0 <= token < len(self._texts):
            return state.owner.finished if token in self.stops and can_end(state) else None
        text, position = self._texts[token], state.position
        threads, read = walk(threads_of(state) if position is None else [(position, state.rest, None)], text)
        if not text or read < len(text):
            return None
        target = state_of(state.owner, threads)
        if not is_fleeting(target.position):
            edges = state.edges
            if edges is None:
                state.edges = edges = {}
            edges[token] = target
            state.owner.charge(STATE_BYTES)
        return target

    def warm(self, machine: Machine) -> None:
        """Finds the masks along every path of `machine`, a few bytes deep in each open-ended lexeme."""
        states, seen, visits = [machine.start()], set(), Counter[Any]()
        for state in states:
            self.mask(state)
            threads = threads_of(state)
            for position, rest, _ in ahead(threads):
                for index, inner in position.places if type(position) is Along else [(0, position)]:
                    is_word, lexeme = type(inner) is Word, (rest, index)
                    edges = {target: byte for byte, target in (inner.edges() if inner else {}).items() if byte < 0x80}
                    for target, byte in edges.items():
                        wanted = not (byte == BACKSLASH and inner.words.escapes) if is_word else visits[lexeme] < 3
                        if wanted and not rest.shadow and (target, lexeme) not in seen:
                            seen.add((target, lexeme))
                            visits[lexeme] += 1
                            states.append(state_of(machine, walk(threads, bytes((byte,)))[0]))
