"""Masks on a device: their rows stay there, and a step uploads 128 bytes for each row of logits.

Nothing here reads from the device. Copies and kernels are queued on the current stream, in order,
so a slot can be given to another row while kernels that read the old one are still waiting to run.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from ..limits import LIMITS
from ..tokens.kernels import fill_rows, mask_logits
from ..tokens.masks import OPEN, Mask
from .records import OPEN_RECORD, RECORD, Records

Kernel = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], None]  # the table, the records, the logits

_SPARE_ROWS = 64  # The masks of 370 BFCL requests have 61 rows between them.


def _row_bytes(vocab_size: int) -> int:
    return 4 * ((vocab_size + 31) // 32 + RECORD)


class MaskTable:
    """`max_bytes` of the device hold `capacity` rows, which is also the most that a batch can have.

    A table belongs to one thread and one stream.
    """

    def __init__(self, vocab_size: int, device: Any, max_bytes: int = LIMITS.mask_table_bytes) -> None:
        words = (vocab_size + 31) // 32
        self.capacity = max_bytes // _row_bytes(vocab_size)
        if vocab_size < 1 or self.capacity < 1:
            raise ValueError(f"max_bytes={max_bytes} holds no row for a vocabulary of {vocab_size}")
        with torch.inference_mode(False):  # or they could be written to only in that mode
            self._table = torch.empty((self.capacity, words), dtype=torch.int32, device=device)
            self._records = torch.full((self.capacity, RECORD), -1, dtype=torch.int32, device=device)
        self.device = self._table.device
        self._is_cuda = self.device.type == "cuda"
        self._kernel = _gpu_kernel(self.device) if self._is_cuda else None
        self._host = Records(self.capacity, words)
        self._used = 0  # All later records are open.

    @classmethod
    def for_rows(cls, rows: int, vocab_size: int, device: Any) -> MaskTable:
        """A small table, for batches of that many rows."""
        return cls(vocab_size, device, (2 * rows + _SPARE_ROWS) * _row_bytes(vocab_size))

    def upload(self, masks: Sequence[Mask], rows: Any = None) -> None:
        """Sets what `apply` does: `masks[i]` is for row `rows[i]`, or row `i`. Other rows are left alone."""
        if self._is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("a CUDA graph can capture `apply`, but `upload` must come before each replay")
        if rows is not None:
            masks = self._spread(masks, rows.tolist() if hasattr(rows, "tolist") else rows)
        self._check_room(len(masks))
        host = self._host
        data = host.join(masks) + OPEN_RECORD * (self._used - len(masks))
        if new := host.rows[host.sent :]:
            staged = self._stage(len(new), self._table.shape[1])
            fill_rows(staged.numpy(), b"".join([mask.code for mask in new]))
            self._table[host.sent : len(host.rows)].copy_(staged, non_blocking=self._is_cuda)
            host.sent = len(host.rows)
        if count := len(data) // len(OPEN_RECORD):
            staged = self._stage(count, RECORD)
            staged.numpy().data.cast("B")[:] = data
            self._records[:count].copy_(staged, non_blocking=self._is_cuda)
        self._used = len(masks)

    def _stage(self, *shape: int) -> torch.Tensor:
        """torch recycles pinned memory, and never hands out a block that a copy has yet to read."""
        return torch.empty(shape, dtype=torch.int32, device="cpu", pin_memory=self._is_cuda)

    def _check_room(self, rows: int) -> None:
        if rows > self.capacity:
            raise ValueError(f"the table holds {self.capacity} rows, not {rows}; give it a larger max_bytes")

    def _spread(self, masks: Sequence[Mask], rows: Sequence[int]) -> list[Mask]:
        rows = list(map(operator.index, rows))
        if len(rows) != len(masks) or len(set(rows)) < len(rows) or min(rows, default=0) < 0:
            raise ValueError(f"rows must be {len(masks)} different indexes from 0 up, one for each mask")
        self._check_room(size := max(rows, default=-1) + 1)
        spread = [OPEN] * size
        for row, mask in zip(rows, masks, strict=True):
            spread[row] = mask
        return spread

    def apply(self, logits: torch.Tensor) -> None:
        """Sets the banned logits to minus infinity, in place. Those past the vocabulary are banned."""
        if logits.ndim != 2 or not logits.is_floating_point() or logits.device != self.device:
            given = f"{logits.dtype} of shape {tuple(logits.shape)} on {logits.device}"
            raise ValueError(f"the logits must be floats in two dimensions on {self.device}, not {given}")
        if logits.shape[0] < self._used or (0 in logits.stride() and logits.numel() > max(logits.shape)):
            raise ValueError(f"the masks need {self._used} rows of logits, each with memory of its own")
        if self._is_cuda:  # Over every row, so that a captured graph serves later uploads.
            kernel = self._kernel if self._kernel and not logits.requires_grad else mask_with_torch
            kernel(self._table, self._records, logits)
        elif (
            logits.is_cpu
            and logits.dtype == torch.float32
            and logits.is_contiguous()
            and not logits.requires_grad
        ):
            mask_logits(self._table.numpy(), self._records.numpy()[: self._used], logits.numpy())
        else:
            mask_with_torch(self._table, self._records[: self._used], logits)


def mask_with_torch(table: torch.Tensor, records: torch.Tensor, logits: torch.Tensor) -> None:
    rows, width = min(len(logits), len(records)), logits.shape[1]
    slots, extras = records[:rows, :1].long(), records[:rows, 1:].long()
    packed = table[slots[:, 0].clamp(min=0)].view(torch.uint8)
    bits = (1 << torch.arange(8, device=table.device)).to(torch.uint8)
    allowed = (packed[:, :, None] & bits).bool().flatten(1)
    allowed = torch.nn.functional.pad(allowed, (0, width + 1 - allowed.shape[1]))  # or cuts
    allowed.scatter_(1, extras.clamp(0, width), True)  # The last column takes the padding.
    logits[:rows].masked_fill_(~allowed[:, :width] & (slots >= 0), -np.inf)


@cache
def _gpu_kernel(device: torch.device) -> Kernel | None:
    """Triton needs a recent GPU and a C compiler, and only a launch shows whether it has them."""
    try:
        from .gpu import mask_with_triton

        zeros = torch.zeros((1, RECORD), dtype=torch.int32, device=device)
        mask_with_triton(zeros, zeros, zeros.float())
    except Exception as error:
        warnings.warn(f"masking with plain torch, since Triton fails on {device}: {error}", stacklevel=3)
        return None
    return mask_with_triton
