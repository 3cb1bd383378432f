"""Thinking budgets, kept by the masks.

A server that forces the closer after masking can cut a character in two, which no grammar accepts.
Here the closer is forced at the first place past the budget where it is allowed.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..tokens.kernels import fill_rows
from ..tokens.masks import Mask
from ..tokens.matcher import Matcher
from ..tokens.rows import as_array


class BudgetMatcher:
    """Stands in for a Matcher. `closer` is the tokens that end reasoning."""

    def __init__(self, matcher: Matcher, budget: int, closer: list[int]) -> None:
        self.matcher = matcher
        self._budget = budget
        self._closer = closer
        self._states = [self._state(0, [])]  # one more than the accepted tokens

    def _state(self, spent: int, forced: list[int]) -> tuple[int, list[int]]:
        """The tokens of reasoning so far, and those that must come next."""
        matcher, closer = self.matcher, self._closer
        is_due = not forced and spent >= self._budget and matcher.is_reasoning
        return spent, closer if is_due and matcher.validate_tokens(closer) == len(closer) else forced

    def simplest(self, count: int) -> Matcher | BudgetMatcher:
        """The plain matcher, which is faster, if it has the right masks here and for `count` tokens more."""
        spent, forced = self._states[-1]
        is_idle = not forced and (
            spent + count < self._budget or (spent > 0 and not self.matcher.is_reasoning)
        )
        return self.matcher if is_idle else self

    @property
    def is_terminated(self) -> bool:
        return self.matcher.is_terminated

    def mask(self) -> Mask:
        forced = self._states[-1][1]
        return self.matcher._table.masker.only(forced[:1]) if forced else self.matcher.mask()

    def fill_bitmask(self, bitmask: Any, row: int = 0) -> None:
        fill_rows(as_array(bitmask)[row][None], self.mask().code)

    def accept_token(self, token_id: int) -> bool:
        (spent, forced), is_reasoning = self._states[-1], self.matcher.is_reasoning
        if (forced and token_id != forced[0]) or not self.matcher.accept_token(token_id):
            return False
        self._states.append(self._state(spent + is_reasoning, forced[1:]))
        return True

    def propose(self, count: int) -> list[int]:
        draft = self._states[-1][1][:count] or self.matcher.propose(count)
        return draft[: self.validate_tokens(draft)]

    def validate_tokens(self, draft: Iterable[int]) -> int:
        size = len(self._states)
        all(map(self.accept_token, draft))
        self.rollback(count := len(self._states) - size)
        return count

    def rollback(self, count: int = 1) -> None:
        self.matcher.rollback(count)
        del self._states[len(self._states) - count :]

    def reset(self) -> None:
        self.rollback(len(self._states) - 1)
