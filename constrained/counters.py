"""What an operator can read about a Compiler. Threads count without a lock, so a rare count may be lost."""

from __future__ import annotations

from collections import Counter

SLOW_STEP = 0.005  # seconds for one mask


class Counters:
    __slots__ = ("refused_drafts", "relaxed", "slow_steps", "slowest_step")

    def __init__(self) -> None:
        self.slow_steps = self.refused_drafts = 0
        self.slowest_step = 0.0
        self.relaxed = Counter[str]()  # by keyword, over the grammars that were compiled

    def time_step(self, seconds: float) -> None:
        self.slow_steps += seconds > SLOW_STEP
        self.slowest_step = max(self.slowest_step, seconds)
