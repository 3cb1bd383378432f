"""One request's place in a grammar."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..automaton.machine import Machine
from ..automaton.states import State
from .kernels import fill_row
from .masks import Masker


class Matcher:
    """States are immutable, so the history is a chain of them, and forks and rollbacks copy nothing."""

    __slots__ = ("_array", "_bitmask", "_history", "_machine", "_masker", "_state")

    def __init__(self, machine: Machine, masker: Masker) -> None:
        self._machine = machine
        self._masker = masker
        self._bitmask: Any = None
        self._array: Any = None
        self.reset()

    @property
    def is_terminated(self) -> bool:
        """Whether a stop token has been accepted. No token is allowed after that."""
        return self._state is self._machine.finished

    @property
    def stop_token_ids(self) -> list[int]:
        return sorted(self._masker.stops)

    def fill_bitmask(self, bitmask: Any, row: int = 0) -> None:
        """Sets bit `t % 32` of `bitmask[row, t // 32]` if token `t` is allowed, and clears all others."""
        if bitmask is not self._bitmask:
            self._array, self._bitmask = _as_array(bitmask), bitmask
        state = self._state
        base, extras = state.mask or self._masker.mask(state)
        if not fill_row(self._array, row, base, extras):
            raise ValueError(
                f"row {row} of {len(base)} words is not in a bitmask of shape {self._array.shape}"
            )

    def accept_token(self, token_id: int) -> bool:
        """Moves past the token. If it isn't allowed, returns False and changes nothing."""
        state = self._state
        edges = state.tokens
        target = (edges and edges.get(token_id)) or self._masker.advance(state, operator.index(token_id))
        if target is None:
            return False
        self._history, self._state = (state, self._history), target
        return True

    def validate_tokens(self, draft: Iterable[int]) -> int:
        """How many tokens at the start of `draft` are allowed. Changes nothing."""
        state, history, count = self._state, self._history, 0
        try:
            for token_id in draft:
                if not self.accept_token(token_id):
                    break
                count += 1
        finally:
            self._state, self._history = state, history
        return count

    def rollback(self, count: int = 1) -> None:
        """Takes back the last `count` tokens."""
        state, history = self._state, self._history
        if count < 0:
            raise ValueError(f"can't roll back {count} tokens")
        for done in range(count):
            if history is None:
                raise ValueError(f"can't roll back {count} tokens: only {done} were accepted")
            state, history = history
        self._state, self._history = state, history

    def fork(self) -> Matcher:
        """An independent matcher at the same place, with the same history."""
        other = Matcher(self._machine, self._masker)
        other._state, other._history = self._state, self._history
        return other

    def reset(self) -> None:
        self._state: State = self._machine.start()
        self._history: Any = None


def _as_array(bitmask: Any) -> Any:
    is_tensor = getattr(bitmask, "is_cpu", False)
    array = bitmask.numpy() if is_tensor else bitmask
    if not (
        isinstance(array, np.ndarray)
        and array.dtype == np.int32
        and array.ndim in (1, 2)
        and array.flags.writeable
    ):
        raise TypeError(
            "the bitmask must be a writable int32 numpy array or CPU tensor, of one or two dimensions"
        )
    return array if array.ndim == 2 else array[None]
