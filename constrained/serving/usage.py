"""The number of reasoning tokens that a server reports."""

from __future__ import annotations

from collections.abc import Iterable

from .plan import Plan

_OPENING = 64  # Reasoning that hasn't begun after this many tokens is not looked for.


class ReasoningCount:
    """Counts the tokens of one reply that are inside its reasoning, or close it."""

    def __init__(self, plan: Plan) -> None:
        self._matcher = plan.grammar.matcher(plan.host.stops) if plan.host.reasons else None
        self._before = self._count = 0

    def add(self, tokens: Iterable[int]) -> int:
        """Gives the count so far."""
        for token in tokens:
            if (matcher := self._matcher) is None:
                break
            if matcher.is_reasoning:
                self._count += 1
            else:
                self._before += 1
            is_over = self._before > _OPENING or not matcher.accept_token(token)
            if is_over or (self._count and not matcher.is_reasoning):
                self._matcher = None
        return self._count
