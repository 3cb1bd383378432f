"""The host's side of a MaskTable: which rows the device holds, and each mask as a record over them.

A *record* is 32 int32s: the slot of a row in the table, and then extra tokens, sorted and padded.
Over 99% of masks fit in one. A mask with more extras gets a row of its own, with them in it.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence

from ..tokens.kernels import CODE_BYTES
from ..tokens.masks import Mask

RECORD = 32
_NO_TOKEN = 0x7FFFFFFF  # past every vocabulary
_MOST_RECORDS = 1 << 15  # about 12 MB


def _record(slot: int, tokens: Sequence[int] = ()) -> bytes:
    return array("i", [slot, *tokens, *[_NO_TOKEN] * (RECORD - 1 - len(tokens))]).tobytes()


OPEN_RECORD = _record(-1)


def _beyond_base(base: memoryview, extras: bytes) -> set[int]:
    tokens = set(array("i", extras))
    return tokens if len(tokens) < RECORD else {t for t in tokens if not base[t >> 3] >> (t & 7) & 1}


class _Full(Exception):
    pass


class Records(dict[Mask, bytes]):
    """`rows[slot]` is what the table must hold there. The device has the first `sent` of them."""

    def __init__(self, capacity: int, words: int) -> None:
        self._capacity = capacity
        self._words = words
        self._evict()

    def _evict(self) -> None:
        self.clear()
        self.rows: list[Mask] = []  # These keep alive the bases whose addresses are in the keys.
        self.sent = 0
        self._slots: dict[bytes, int] = {}

    def join(self, masks: Sequence[Mask]) -> bytes:
        """A record for each of up to `capacity` masks. A full table is emptied, and refilled as rows are needed."""
        if len(self) > _MOST_RECORDS:
            self.clear()
        try:
            return b"".join(map(self.__getitem__, masks))
        except _Full:
            self._evict()
            return b"".join(map(self.__getitem__, masks))

    def __missing__(self, mask: Mask) -> bytes:
        if not isinstance(mask, Mask):
            raise TypeError(f"expected a mask from `Matcher.mask` or a Verdict, not {type(mask).__name__}")
        if mask.base is None:
            record = OPEN_RECORD
        elif len(tokens := _beyond_base(mask.base, mask.extras)) < RECORD:
            record = _record(self._slot(Mask(mask.base, mask.code[:CODE_BYTES])), sorted(tokens))
        else:
            record = _record(self._slot(mask))
        self[mask] = record
        return record

    def _slot(self, row: Mask) -> int:
        slot = self._slots.get(row.code)
        if slot is None:
            if len(row.base or b"") > 4 * self._words:
                raise ValueError("a mask's vocabulary is larger than the table's vocab_size")
            if len(self.rows) == self._capacity:
                raise _Full
            self._slots[row.code] = slot = len(self.rows)
            self.rows.append(row)
        return slot
