"""`min_tokens` beside a grammar.

SGLang bans the stop tokens until a reply is long enough. Where the grammar allows nothing else, the row
would be all minus infinity, and torch's sampler would end the server. Such a row is opened instead. The
token that comes of it is refused, which fails that request alone.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from constrained import Mask
from constrained.tokens.kernels import fill_rows
from constrained.tokens.masks import OPEN


class MinimumMatcher:
    """Stands in for `matcher`."""

    def __init__(self, matcher: Any, least: int, stops: Collection[int], vocab_size: int) -> None:
        self._matcher = matcher
        self._missing = least
        self._stops = stops
        self._row = np.empty((1, (vocab_size + 31) // 32), np.int32)

    @property
    def is_terminated(self) -> bool:
        return bool(self._matcher.is_terminated)

    def mask(self) -> Mask:
        mask: Mask = self._matcher.mask()
        if self._missing > 0:
            fill_rows(self._row, mask.code)
            bits = self._row[0].view(np.uint32)
            for token in self._stops:
                bits[token >> 5] &= ~np.uint32(1 << (token & 31))
            if not bits.any():
                return OPEN
        return mask

    def accept_token(self, token_id: int) -> bool:
        is_accepted: bool = self._matcher.accept_token(token_id)
        self._missing -= is_accepted
        return is_accepted

    def rollback(self, count: int = 1) -> None:
        self._matcher.rollback(count)
        self._missing += count

    def propose(self, count: int) -> Any:
        return self._matcher.propose(count)
