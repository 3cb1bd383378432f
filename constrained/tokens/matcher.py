"""One request's place in a grammar."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from .kernels import fill_row
from .steps import Step, StepTable

_ALL = slice(None)


class Matcher:
    """Steps are immutable, so the history is a chain of them, and a fork copies nothing.

    A link of the chain is an earlier step, how many tokens left that step as it was, and the link before.
    """

    __slots__ = (
        "_array",
        "_bitmask",
        "_history",
        "_memory",
        "_repeats",
        "_row",
        "_step",
        "_table",
    )

    _step: Step
    _repeats: int
    _history: Any

    def __init__(self, table: StepTable) -> None:
        self._table = table
        self._bitmask: Any = ()  # the one filled last, with views of the row
        self._row = -1
        self._array: Any = None
        self._memory: Any = None
        self.reset()

    @property
    def is_terminated(self) -> bool:
        """Whether a stop token has been accepted. No token is allowed after that."""
        return self._step is self._table.finished

    @property
    def stop_token_ids(self) -> list[int]:
        return sorted(self._table.masker.stops)

    def fill_bitmask(self, bitmask: Any, row: int = 0) -> None:
        """Sets bit `t % 32` of `bitmask[row, t // 32]` if token `t` is allowed, and clears all others."""
        if bitmask is not self._bitmask or row != self._row:
            self._array, self._memory = self._table.masker.rows(bitmask)[row]
            self._bitmask, self._row = bitmask, row
        step, memory = self._step, self._memory
        base = step.base
        if base is None:
            base = self._table.find_mask(step)
        if step.extras or memory is None:
            fill_row(self._array, base, step.extras)
        else:
            memory[_ALL] = base  # Half the time of a call into numba.

    def accept_token(self, token_id: int) -> bool:
        """Moves past the token. If it isn't allowed, returns False and changes nothing."""
        step = self._step
        try:
            if step.stays and token_id >= 0 and step.stays[token_id]:
                self._repeats += 1
                return True
        except IndexError:
            return False
        target = step.target if token_id == step.token else step.edges and step.edges.get(token_id)
        if not target and not (target := self._table.advance(step, operator.index(token_id))):
            return False
        self._history = (step, self._repeats, self._history)
        self._step = target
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
        step, repeats, history, left = self._step, self._repeats, self._history, count
        while left > repeats:
            if history is None:
                raise ValueError(
                    f"can't roll back {count} tokens: only {count - left + repeats} were accepted"
                )
            left -= repeats + 1
            step, repeats, history = history
        self._step, self._repeats, self._history = step, repeats - left, history

    def fork(self) -> Matcher:
        """An independent matcher at the same place, with the same history."""
        other = Matcher(self._table)
        other._step, other._repeats, other._history = self._step, self._repeats, self._history
        return other

    def reset(self) -> None:
        self._step = self._table.start()
        self._repeats = 0
        self._history = None
