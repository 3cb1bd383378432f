"""One request's place in a grammar."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from ..automaton.machine import Machine
from ..automaton.states import State
from .kernels import fill_row
from .masks import Masker
from .rows import Rows


class Matcher:
    """States are immutable, so the history is a chain of them, and a fork copies nothing.

    A link of the chain is an earlier state, how many tokens left that state as it was, and the link before.
    """

    __slots__ = ("_history", "_machine", "_masker", "_repeats", "_state")

    def __init__(self, machine: Machine, masker: Masker) -> None:
        self._machine = machine
        self._masker = masker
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
        rows = self._masker.rows
        if rows.bitmask is not bitmask:
            self._masker.rows = rows = Rows(bitmask, self._masker.splitter.words)
        array, memory = rows[row]
        base, extras = self._state.mask or self._masker.mask(self._state)
        if extras or memory is None:
            fill_row(array, base, extras)
        else:
            memory[:] = base  # Half the time of a call into numba.

    def accept_token(self, token_id: int) -> bool:
        """Moves past the token. If it isn't allowed, returns False and changes nothing."""
        state = self._state
        stays = state.stays
        if stays and 0 <= token_id < len(stays) and stays[token_id]:
            self._repeats += 1
            return True
        edges = state.edges
        target = (edges and edges.get(token_id)) or self._masker.advance(state, operator.index(token_id))
        if target is None:
            return False
        self._history = (state, self._repeats, self._history)
        self._state = target
        self._repeats = 0
        return True

    def validate_tokens(self, draft: Iterable[int]) -> int:
        """How many tokens at the start of `draft` are allowed. Changes nothing."""
        accept, count = self.fork().accept_token, 0
        for token_id in draft:
            if not accept(token_id):
                break
            count += 1
        return count

    def rollback(self, count: int = 1) -> None:
        """Takes back the last `count` tokens."""
        if count < 0:
            raise ValueError(f"can't roll back {count} tokens")
        state, repeats, history, left = self._state, self._repeats, self._history, count
        while left > repeats:
            if history is None:
                raise ValueError(
                    f"can't roll back {count} tokens: only {count - left + repeats} were accepted"
                )
            left -= repeats + 1
            state, repeats, history = history
        self._state, self._repeats, self._history = state, repeats - left, history

    def fork(self) -> Matcher:
        """An independent matcher at the same place, with the same history."""
        other = Matcher(self._machine, self._masker)
        other._state, other._repeats, other._history = self._state, self._repeats, self._history
        return other

    def reset(self) -> None:
        self._state: State = self._machine.start()
        self._repeats = 0
        self._history: Any = None
