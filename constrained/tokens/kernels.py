"""The hot loops over rows of bits."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numba import carray, types  # type: ignore[attr-defined]

from .jit import BYTES, INTS, TABLE, helper, kernel, pointer

_BANNED = np.float32(-np.inf)


@helper
def _set_bits(row: Any, tokens: Any) -> None:
    for token in tokens:
        row[token >> 5] |= 1 << (token & 31)


set_bits = kernel(types.void(INTS, INTS))(_set_bits.py_func)


@kernel(types.int64(INTS, INTS))
def unpack(bits: Any, found: Any) -> int:
    """Lists the indexes of the bits that are set, as far as there is room, and counts them."""
    size = 0
    for index, word in enumerate(bits):
        for bit in range(32 if word else 0):
            if word >> bit & 1 and size < len(found):
                found[size] = 32 * index + bit
                size += 1
    return size


@kernel(types.uint64(INTS))
def address(row: Any) -> Any:
    """Faster than the same in Python."""
    return row.ctypes.data


def code_of(row: Any) -> bytes:
    """How `fill_rows` is told to copy an int32 array. The caller keeps the array alive."""
    return struct.pack("<iQ", ~len(row), address(row))


def code_of_zeros(words: int) -> bytes:
    return struct.pack("<iQ", ~words, 0)


CODE_BYTES = 12
OPEN_CODE = struct.pack("<iQ", -1, 0)
SKIP_CODE = struct.pack("<iQ", -1, 1)  # Leaves the row as it is.


@helper
def _fill(start: int, width: int, items: Any, index: int) -> int:
    """Writes the row at `start` by the code at `index`, and says where the next code begins."""
    row, size = carray(pointer(start), width), ~items[index]
    source = np.uint64(np.uint32(items[index + 1])) | np.uint64(items[index + 2]) << np.uint64(32)
    if size > width:
        raise ValueError("the rows are too short for the mask's vocabulary")
    base, copied = carray(pointer(source), size), size if source else 0
    for word in range(copied):
        row[word] = base[word]
    if size:
        row[copied:] = 0
    elif not source:
        row[:] = -1
    index = first = index + 3
    while index < len(items) and items[index] >= 0:
        index += 1
    _set_bits(row, items[first:index])
    return index


@kernel(types.void(types.int32[:, :], BYTES))
def fill_rows(bitmask: Any, codes: Any) -> None:
    """Writes a whole row for each code, and allows there the int32 tokens that follow the code.

    The codes hold addresses because one call then serves a batch: a call takes longer than a row's copy.
    The caller checks that the rows are contiguous.
    """
    items, index = np.frombuffer(codes, np.int32), 0
    for number in range(len(bitmask)):
        if index < len(items):
            index = _fill(bitmask[number].ctypes.data, bitmask.shape[1], items, index)


@kernel(types.void(types.uint64, types.int64, BYTES))
def fill_row(start: int, width: int, code: Any) -> None:
    """The same for one row. Its address is quicker to hand over than an array."""
    _fill(start, width, np.frombuffer(code, np.int32), 0)


@kernel(types.void(TABLE, TABLE, types.float32[:, ::1]), is_checked=True)
def mask_logits(table: Any, records: Any, logits: Any) -> None:
    """A MaskTable's kernel for the CPU."""
    width = logits.shape[1]
    for row in range(len(records)):
        if records[row, 0] < 0:
            continue
        target, bits, extras = logits[row], table[records[row, 0]].copy(), records[row, 1:]
        _set_bits(bits, extras[extras < 32 * len(bits)])
        whole = min(len(bits), width // 32)
        tiles = target[: whole * 32].reshape(whole, 32)
        for index in range(whole):
            word = bits[index]
            if word == 0:
                for bit in range(32):
                    tiles[index, bit] = _BANNED
            elif word != -1:
                for bit in range(32):
                    tiles[index, bit] = tiles[index, bit] if word >> bit & 1 else _BANNED
        for token in range(whole * 32, width):
            if token >> 5 >= len(bits) or not bits[token >> 5] >> (token & 31) & 1:
                target[token] = _BANNED
