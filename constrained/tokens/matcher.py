"""One request's place in a grammar."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from ..drafts.prompt import Prompt
from .kernels import fill_row
from .masks import Mask
from .propose import propose, read_prompt
from .steps import Step, StepTable

_ALL = slice(None)


class Matcher:
    """Steps are immutable, so its past is only a list: the tokens, and before each that left a step, that step."""

    __slots__ = ("_address", "_array", "_bitmask", "_memory", "_past", "_prompt", "_row", "_step", "_table")

    def __init__(self, table: StepTable, prompt: str | Sequence[int] | Prompt) -> None:
        self._table = table
        self._prompt = prompt
        self._step = table._start or table.start()
        self._past: list[Any] = []
        self._bitmask: Any = ()  # the one filled last, with its row and where that is
        self._row = self._address = -1
        self._array: Any = None
        self._memory: Any = None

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
            self._address, self._array, self._memory = self._table.masker.rows(bitmask)[row]
            self._bitmask, self._row = bitmask, row
        plain = self._step.plain
        if plain is None or self._memory is None:
            fill_row(
                self._address, len(self._array), self._step.code or self._table.find_mask(self._step).code
            )
        else:
            self._memory[_ALL] = plain  # A call into numba takes longer.

    def mask(self) -> Mask:
        """What `fill_bitmask` would write, for a MaskTable."""
        return self._step.mask or self._table.find_mask(self._step)

    def accept_token(self, token_id: int) -> bool:
        """Moves past the token. If it isn't allowed, returns False and changes nothing."""
        step = self._step
        try:
            if step.stays and token_id >= 0 and step.stays[token_id]:
                self._past.append(token_id)
                return True
        except IndexError:
            return False
        target = step.target if token_id == step.token else step.edges and step.edges.get(token_id)
        if not target and not (target := self._table.advance(step, operator.index(token_id))):
            return False
        self._past.append(step)
        self._past.append(token_id)
        self._step = target
        return True

    def validate_tokens(self, draft: Iterable[int]) -> int:
        """How many tokens at the start of `draft` are allowed. Changes nothing."""
        count, is_whole = self._try(draft)
        self._table.masker.counters.refused_drafts += not is_whole
        return count

    def _try(self, draft: Iterable[int]) -> tuple[int, bool]:
        step, size, count = self._step, len(self._past), 0
        try:
            for token in draft:
                if not self.accept_token(token):
                    return count, False
                count += 1
            return count, True
        finally:
            self._step = step
            del self._past[size:]

    def propose(self, count: int) -> list[int]:
        """Up to `count` allowed tokens that are likely to come next. Changes nothing."""
        if not isinstance(self._prompt, Prompt):
            self._prompt = read_prompt(self._table.masker, self._prompt)
        draft = propose(self._table.masker, self._step, self._past, self._prompt, count)
        # A guess follows one reading, and may hold a banned token.
        return draft[: self._try(draft)[0]]

    def rollback(self, count: int = 1) -> None:
        """Takes back the last `count` tokens."""
        past, step, size = self._past, self._step, len(self._past)
        left = count
        while left > 0 and size:
            left, size = left - 1, size - 1
            if size and type(past[size - 1]) is Step:
                step, size = past[size - 1], size - 1
        if left:
            accepted = sum(type(item) is not Step for item in past)
            raise ValueError(f"can't roll back {count} tokens: only {accepted} were accepted")
        self._step = step
        del past[size:]

    def fork(self) -> Matcher:
        """An independent matcher at the same place, with the same history."""
        other = Matcher(self._table, self._prompt)
        other._step, other._past = self._step, self._past.copy()
        return other

    def reset(self) -> None:
        self._step, self._past = self._table.start(), []
