"""The Triton kernel.

A program takes one block of one row of logits, as a tile of 32 logits for each word of the mask. Its
loads and stores are masked by whole words, so that they compile to vector instructions: a word that
allows everything is not touched, one that bans everything is written and never read, and only the
others are both read and written.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl

from .records import RECORD

BLOCK = 128  # words


@triton.jit  # type: ignore[untyped-decorator]
def kernel(
    table: tl.tensor,
    records: tl.tensor,
    logits: tl.tensor,
    words: tl.tensor,
    width: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    RECORD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    record = records + row * RECORD
    slot = tl.load(record).to(tl.int64)
    if slot >= 0:
        start = tl.program_id(1) * BLOCK
        indexes, offsets = start + tl.arange(0, BLOCK)[:, None], tl.arange(0, 32)[None, :]
        word = tl.load(table + slot * words + indexes, mask=indexes < words, other=0)

        # The extras are sorted, so counting finds the ones in this block. Most blocks have none.
        places = tl.arange(0, RECORD)
        extras = tl.load(record + places, mask=places > 0, other=-1) >> 5
        place, end = tl.sum((extras < start).to(tl.int32)), tl.sum((extras < start + BLOCK).to(tl.int32))
        while place < end:
            token = tl.load(record + place)
            word |= tl.where(indexes == token >> 5, 1 << (token & 31), 0)
            place += 1

        tokens = indexes * 32 + offsets
        pointers = logits + row * row_stride + tokens.to(tl.int64) * column_stride
        is_touched = (tokens < width) & (word != -1)
        values = tl.load(pointers, mask=is_touched & (word != 0))
        banned = tl.full([BLOCK, 32], -float("inf"), tl.float32).to(values.dtype)
        tl.store(pointers, tl.where((word >> offsets) & 1 != 0, values, banned), mask=is_touched)


def mask_with_triton(table: torch.Tensor, records: torch.Tensor, logits: torch.Tensor) -> None:
    rows, width = logits.shape
    grid = (min(rows, len(records)), -(-width // (32 * BLOCK)))
    with torch.cuda.device(logits.get_device()):  # Triton launches on the current one.
        sizes = (table.shape[1], width, *logits.stride(), RECORD, BLOCK)
        kernel[grid](table, records, logits, *sizes, enable_fp_fusion=False)  # Unset, it draws a warning.
