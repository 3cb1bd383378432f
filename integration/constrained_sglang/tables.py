"""A batch's masks. They stay a list of Masks until they are applied, and then go to the device as row ids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from constrained import Mask, MaskTable

_LEAST_ROWS = 256


class Tables:
    """The scheduler's MaskTable, which grows with the largest batch."""

    def __init__(self, vocab_size: int) -> None:
        self.vocab_size = vocab_size
        self._table: MaskTable | None = None

    def upload(self, masks: Sequence[Mask], device: Any) -> MaskTable:
        table = self._table
        if table is None or table.capacity < len(masks) or table.device != device:
            self._table = table = MaskTable.for_rows(max(len(masks), _LEAST_ROWS), self.vocab_size, device)
        table.upload(masks)
        return table


class Masks(list[Mask]):
    def to(self, device: Any, non_blocking: bool = False) -> Masks:
        """SGLang takes it for a tensor."""
        return self
