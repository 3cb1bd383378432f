"""One request's place in a grammar."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from ..drafts.prompt import Prompt
from .kernels import fill_rows
from .masks import Mask
from .propose import propose, read_prompt
from .steps import Step, StepTable

_ALL = slice(None)


class Matcher:
    """Steps are immutable, so the history is a chain of them, which forks share.

    A link of the chain is an earlier step, the index of the token that left it, and the link before.
    """

    __slots__ = (
        "_array",
        "_bitmask",
        "_history",
        "_memory",
        "_prompt",
        "_row",
        "_step",
        "_table",
        "_tokens",
    )

    _step: Step
    _tokens: list[int]
    _history: Any

    def __init__(self, table: StepTable, prompt: str | Sequence[int] | Prompt) -> None:
        self._table = table
        self._prompt = prompt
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
    def is_reasoning(self) -> bool:
        """Whether the reply is inside its reasoning block."""
        return any(rest.hosts for _, rest, _ in self._step.threads())

    @property
    def stop_token_ids(self) -> list[int]:
        return sorted(self._table.masker.stops)

    def fill_bitmask(self, bitmask: Any, row: int = 0) -> None:
        """Sets bit `t % 32` of `bitmask[row, t // 32]` if token `t` is allowed, and clears all others."""
        if bitmask is not self._bitmask or row != self._row:
            self._array, self._memory = self._table.masker.rows(bitmask)[row]
            self._bitmask, self._row = bitmask, row
        plain = self._step.plain
        if plain is None or self._memory is None:
            fill_rows(self._array, self._step.code or self._table.find_mask(self._step).code)
        else:
            self._memory[_ALL] = plain  # Half the time of a call into numba.

    def mask(self) -> Mask:
        """What `fill_bitmask` would write, for a MaskTable."""
        return self._step.mask or self._table.find_mask(self._step)

    def accept_token(self, token_id: int) -> bool:
        """Moves past the token. If it isn't allowed, returns False and changes nothing."""
        step = self._step
        try:
            if step.stays and token_id >= 0 and step.stays[token_id]:
                self._tokens.append(token_id)
                return True
        except IndexError:
            return False
        target = step.target if token_id == step.token else step.edges and step.edges.get(token_id)
        if not target and not (target := self._table.advance(step, operator.index(token_id))):
            return False
        self._history = (step, len(self._tokens), self._history)
        self._tokens.append(token_id)
        self._step = target
        return True

    def validate_tokens(self, draft: Iterable[int]) -> int:
        """How many tokens at the start of `draft` are allowed. Changes nothing."""
        count, is_whole = self._try(draft)
        self._table.masker.counters.refused_drafts += not is_whole
        return count

    def _try(self, draft: Iterable[int]) -> tuple[int, bool]:
        step, size, history = self._step, len(self._tokens), self._history
        try:
            is_whole = all(map(self.accept_token, draft))
            return len(self._tokens) - size, is_whole
        finally:
            self._step, self._history = step, history
            del self._tokens[size:]

    def propose(self, count: int) -> list[int]:
        """Up to `count` allowed tokens that are likely to come next. Changes nothing."""
        if not isinstance(self._prompt, Prompt):
            self._prompt = read_prompt(self._table.masker, self._prompt)
        draft = propose(self._table.masker, self._step, self._tokens, self._history, self._prompt, count)
        # A guess follows one reading, and may hold a banned token.
        return draft[: self._try(draft)[0]]

    def rollback(self, count: int = 1) -> None:
        """Takes back the last `count` tokens."""
        kept = len(self._tokens) - count
        if count < 0 or kept < 0:
            raise ValueError(f"can't roll back {count} tokens: only {len(self._tokens)} were accepted")
        del self._tokens[kept:]
        while self._history and self._history[1] >= kept:
            self._step, _, self._history = self._history

    def fork(self) -> Matcher:
        """An independent matcher at the same place, with the same history."""
        other = Matcher(self._table, self._prompt)
        other._step, other._tokens, other._history = self._step, self._tokens.copy(), self._history
        return other

    def reset(self) -> None:
        self._step = self._table.start()
        self._tokens = []
        self._history = None
