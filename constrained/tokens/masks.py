"""A state's mask and token edges, found on first use and kept on the state."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..automaton.machine import Machine
from ..automaton.positions import Word
from ..automaton.spelling import BACKSLASH
from ..automaton.states import Fleeting, Inside, State
from ..automaton.walk import ahead, can_end, state_of, threads_of, walk
from . import kernels
from .splits import Bulk, Frontier, Splitter
from .trie import Ints


class Mask(NamedTuple):
    """A shared row of bits, and the few token ids that are allowed besides. Neither is ever changed."""

    base: Ints
    extras: Ints


class Masker:
    """A vocabulary with its stop tokens and its banned ones. An automaton's states serve one Masker."""

    def __init__(
        self, texts: list[bytes], splitter: Splitter, stops: frozenset[int], banned: frozenset[int]
    ) -> None:
        self.stops = stops
        self.splitter = splitter
        self._texts = texts
        self._silent = stops | banned  # never read as their bytes
        self._audible = np.zeros(splitter.words, np.int32)
        kernels.set_bits(self._audible, np.array(sorted(self._silent), np.int32))
        self._audible = ~self._audible

    def mask(self, state: State) -> Mask:
        if type(state) is Fleeting:
            like = state.owner.push(Inside(state.term.position.within(self.splitter.trie.depth)), state.rest)
            return like.mask or self.mask(like)  # type: ignore[no-any-return]
        bulks: list[Bulk] = []
        tokens: list[int] = []
        self._visit(self.splitter.root, state, bulks, tokens)
        if not self._silent.isdisjoint(tokens):
            tokens = [token for token in tokens if token not in self._silent]
        if can_end(state):
            tokens += self.stops
        key = (self._silent, *bulks)
        base = self.splitter.rows.get(key)
        if base is None:
            base = np.zeros(self.splitter.words, np.int32)
            for bulk in bulks:
                bulk.add_to(base)
            base &= self._audible
            self.splitter.rows[key] = base
            self.splitter.charge(base.nbytes)
        state.mask = mask = Mask(base, np.array(tokens, np.int32))
        state.owner.charge(4 * len(tokens))
        return mask

    def _visit(self, frontier: Frontier, state: State, bulks: list[Bulk], tokens: list[int]) -> None:
        for _, position, rest in state.entries():
            if rest.shadow:  # The reasoning around such a reading allows whatever it does.
                continue
            bulk, few, exits = frontier.splits.get(position) or self.splitter.split(frontier, position)
            if bulk is None:
                tokens += few
            else:
                bulks.append(bulk)
            for label, after in exits:
                self._visit(after, rest.after(label), bulks, tokens)

    def advance(self, state: State, token: int) -> State | None:
        """The state after `token`, or None if the token isn't allowed."""
        if token in self._silent or not 0 <= token < len(self._texts):
            return state.owner.finished if token in self.stops and can_end(state) else None
        text = self._texts[token]
        threads, read = walk([(position, rest, None) for _, position, rest in state.entries()], text)
        if not text or read < len(text):
            return None
        target = state_of(state.owner, threads)
        if type(target) is not Fleeting:
            edges = state.tokens
            if edges is None:
                state.tokens = edges = {}
            edges[token] = target
            state.owner.charge(80)
        return target

    def warm(self, machine: Machine) -> None:
        """Finds the masks along every path of `machine`, a few bytes deep in each open-ended lexeme."""
        states, seen, visits = [machine.start()], set(), Counter[State]()
        for state in states:
            self.mask(state)
            threads = threads_of(state)
            for position, rest, _ in ahead(threads):
                is_word = type(position) is Word
                edges = {target: byte for byte, target in position.edges().items() if byte < 0x80}
                for target, byte in edges.items():
                    wanted = byte != BACKSLASH if is_word else visits[rest] < 4
                    if wanted and not rest.shadow and (target, rest) not in seen:
                        seen.add((target, rest))
                        visits[rest] += 1
                        states.append(state_of(machine, walk(threads, bytes((byte,)))[0]))
