"""A grammar at the level of tokens: the places between tokens, each with its mask and its edges.

Steps are what a repeated request runs on. Like states, they are hidden from the garbage collector.
Only edges can form cycles among them, and a StepTable cuts those when it is full and when it is
deleted. So nothing that a step refers to may refer to its table. A step that was cut stays valid.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import msgspec

from ..automaton.machine import Machine
from ..automaton.positions import Counted, Unlisted, Word
from ..automaton.walk import Thread, can_end, threads_of, walk
from ..cache import Growing
from .masks import Mask, Masker

_LINKING = threading.Lock()
_EDGE_BYTES = 400  # with the step that it leads to, on average
_MANY_EDGES = 16  # A step with these is in a long text, and worth a table of `stays`.
_LONG_COUNT = 256  # Past this many characters each count is met once, and no step is kept for it.


class Step(msgspec.Struct, eq=False, gc=False):
    """One thread's position and state; or, with no position, a state alone; or, with neither, `several` threads."""

    position: Any
    state: Any
    several: Sequence[Thread] | None = None
    mask: Mask | None = None  # once it is known
    code: bytes = b""  # The mask's, here since going through it would miss the processor's cache once more.
    plain: memoryview | None = None  # its base, if it has no extras
    token: int | None = None  # The first edge is kept inline. Most steps have no other.
    target: Step | None = None
    edges: dict[int, Step] | None = None
    stays: bytes = b""  # for each token, whether it leads back here; empty if few do

    def threads(self) -> Sequence[Thread]:
        if self.position is not None:
            return [(self.position, self.state, None)]
        if self.several is not None:
            return self.several
        return threads_of(self.state)

    def __repr__(self) -> str:
        return f"<Step {self.position or self.state or self.several}>"


class _Place(msgspec.Struct, frozen=True, gc=False):
    position: Any
    state: Any


class StepTable(Growing):
    """The steps of one grammar under one set of stop tokens."""

    __slots__ = ("_start", "_steps", "finished", "machine", "masker")

    def __init__(self, machine: Machine, masker: Masker) -> None:
        super().__init__(machine.account)
        self.machine = machine
        self.masker = masker
        self.finished = Step(None, None, [])  # after a stop token
        self._steps: dict[Any, Step] = {}
        self._start: Step | None = None

    def forget(self) -> None:
        steps, self._steps, self._start = self._steps, {}, None
        super().forget()
        for step in list(steps.values()):
            step.target = step.edges = None

    __del__ = forget

    def start(self) -> Step:
        step = self._start
        if step is None:
            self._start = step = self.step(self.machine.start())
        return step

    def step(self, threads: Sequence[Thread]) -> Step:
        if len(threads) == 1:
            return self._at(threads[0][0], threads[0][1])
        return self._steps.setdefault(key := tuple(threads), Step(None, None, key))

    def _at(self, position: Any, state: Any) -> Step:
        if position.spent:
            if state.branches is not None:
                state = state.after(position.label)
            return self._steps.setdefault(state, Step(None, state))
        kind = type(position)
        if kind is Word or (kind is Counted and _is_long(position)):  # No loop comes back to these.
            return Step(position, state)
        return self._steps.setdefault(_Place(position, state), Step(position, state))

    def find_mask(self, step: Step) -> Mask:
        start, position = perf_counter(), step.position
        if position is None:
            threads: Any = step.several if step.state is None else step.state.entries()
        else:
            threads = ((position, step.state, None),)
        mask = None
        if len(threads) == 1:
            mask = self.masker.alone(threads[0][0])
        elif (
            len(threads) == 2
            and type(key := threads[1][0]) is Unlisted
            and self._is_as_any_key(threads[0][0], key)
        ):
            other = self._at(key.inner, self.masker.after_any_key(key, threads[1][1]))
            mask = other.mask or self.find_mask(other)
        if mask is None:
            mask, step.stays = self.masker.mask(threads)
        if not mask.has_extras:
            step.plain = mask.base
        step.code = code = mask.code
        step.mask = mask
        self._size += len(code)
        if (seconds := perf_counter() - start) > 1e-4:
            self.masker.counters.time_step(seconds)
        return mask

    def _is_as_any_key(self, first: Any, key: Any) -> bool:
        """Inside a key of an open object, the declared ones mostly make no difference to the next token.

        Nor do the tools' names, inside a call that has no opener and may yet be content.
        """
        if type(first) is not Word or not self.masker.splitter.is_far_from_end(key.declared):
            return False
        words = key.declared.words
        return bool(words.is_covered and (first.words is words or first.words.texts == words.texts))

    def advance(self, step: Step, token: int) -> Step | None:
        """The step after `token`, or None if the token isn't allowed."""
        masker = self.masker
        if token in masker.silent:
            if not (token in masker.stops and can_end(step.threads())):
                return None
            target = self.finished
        else:
            if not (0 <= token < masker.size and (text := masker.texts[token])):
                return None
            position, state, read = step.position, step.state, 0
            if position is None and state and (entries := state.opened) and len(entries) == 1:
                position, state, _ = entries[0]
            if position is not None:
                position, read = position.run(text, 0)
            if read == len(text):  # Most tokens stay inside one lexeme.
                target = self._at(position, state)
            else:
                threads, more = walk([(position, state, None)] if read else step.threads(), text[read:])
                if read + more < len(text):
                    return None
                target = self.step(threads)
            if type(target.position) is Counted and _is_long(target.position):
                return target
        with _LINKING:
            if step.token is None or step.token == token:
                step.target = target
                step.token = token
            elif step.edges is None:
                step.edges = {token: target}
            else:
                step.edges[token] = target
                if len(step.edges) == _MANY_EDGES:
                    step.stays = masker.stays(step.threads())
        self._size += _EDGE_BYTES
        if self._size > self._reported:
            self._report()
        return target


def _is_long(position: Counted) -> bool:
    return max(position.least, position.most or 0) > _LONG_COUNT
