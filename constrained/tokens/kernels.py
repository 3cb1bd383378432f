"""The hot loops. Each has one signature, so it is compiled or loaded on import and never during a request.

None releases the interpreter's lock: getting it back from a busy thread takes 5 ms, longer than any
of them runs.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numba import carray, njit, typeof, types  # type: ignore[attr-defined]
from numba.extending import intrinsic

DEAD = 0  # the table's row for no position
_BANNED = np.float32(-np.inf)


@njit(
    "UniTuple(int64, 2)(int32[::1], uint8[::1], int32[:, ::1], int32[:, ::1], int32[:, ::1], int64, int64)",
    cache=True,
)
def scan(
    first: Any, labels: Any, table: Any, facts: Any, queue: Any, done: int, size: int
) -> tuple[int, int]:
    """Walks the trie below the queued nodes, breadth first, and skips the subtrees that `table` kills.

    `queue` has three rows: trie nodes, table rows, and characters begun. `facts[row]` starts with
    whether the row is filled and whether it stands between characters. Returns the new `done` and
    `size`. They differ if it met a row that isn't filled, or if the queue is about to be full.
    """
    while done < size:
        node, row = queue[0, done], queue[1, done]
        if first[node] < first[node + 1]:
            if not facts[row, 0] or size + 256 > queue.shape[1]:
                break
            count = queue[2, done] + facts[row, 1]
            for child in range(first[node], first[node + 1]):
                target = table[row, labels[child]]
                if target != DEAD:
                    queue[0, size], queue[1, size], queue[2, size] = child, target, count
                    size += 1
        done += 1
    return done, size


@njit(types.void(types.int32[::1], types.Array(types.int32, 1, "C", readonly=True)), cache=True)
def set_bits(row: Any, tokens: Any) -> None:
    for token in tokens:
        row[token >> 5] |= 1 << (token & 31)


def _lower_pointer(_: Any, address: Any) -> Any:
    kind = types.CPointer(types.int32)
    return kind(types.uint64), lambda context, builder, _, given: builder.inttoptr(
        given[0], context.get_value_type(kind)
    )


_pointer: Any = intrinsic(_lower_pointer)


def code_of(row: Any) -> bytes:
    """How `fill_rows` is told to copy an int32 array. The caller keeps the array alive."""
    return struct.pack("<iQ", ~len(row), row.ctypes.data)


CODE_BYTES = 12
OPEN_CODE = struct.pack("<iQ", -1, 0)
SKIP_CODE = struct.pack("<iQ", -1, 1)  # Leaves the row as it is.


@njit(types.void(types.int32[:, :], typeof(b"")), cache=True)
def _fill_rows(bitmask: Any, codes: Any) -> None:
    """Writes a whole row for each code, and allows there the int32 tokens that follow the code.

    The codes hold addresses because one call then serves a batch: a call takes longer than a row's copy.
    The caller checks that the rows are contiguous.
    """
    items, width = np.frombuffer(codes, np.int32), bitmask.shape[1]
    index = 0
    for number in range(len(bitmask)):
        if index == len(items):
            break
        row, size = carray(_pointer(bitmask[number].ctypes.data), width), ~items[index]
        address = np.uint64(np.uint32(items[index + 1])) | np.uint64(items[index + 2]) << np.uint64(32)
        if size > width:
            raise ValueError("the rows are too short for the mask's vocabulary")
        base = carray(_pointer(address), size)
        for word in range(size):
            row[word] = base[word]
        if size:
            row[size:] = 0
        elif not address:
            row[:] = -1
        index = start = index + 3
        while index < len(items) and items[index] >= 0:
            index += 1
        set_bits(row, items[start:index])


# The compiled function itself. Choosing it by the arguments' types would take as long as running it.
fill_rows = _fill_rows.get_overload(_fill_rows.signatures[0])


@njit("void(int32[:, ::1], int32[:, ::1], float32[:, ::1])", cache=True)
def mask_logits(table: Any, records: Any, logits: Any) -> None:
    """A MaskTable's kernel for the CPU."""
    width = logits.shape[1]
    for row in range(len(records)):
        if records[row, 0] < 0:
            continue
        target, bits, extras = logits[row], table[records[row, 0]].copy(), records[row, 1:]
        set_bits(bits, extras[extras < 32 * len(bits)])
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
