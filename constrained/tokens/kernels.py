"""The hot loops. Each has one signature, so it is compiled or loaded on import and never during a request.

None releases the interpreter's lock: getting it back from a busy thread takes 5 ms, longer than any
of them runs.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit, typeof, types

DEAD = 0  # the table's row for no position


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


@njit(types.void(types.int32[::1], typeof(memoryview(b"")), typeof(b"")), cache=True)
def _fill_row(row: Any, base: Any, extras: Any) -> None:
    """Writes the whole row, which is at least as long as `base`."""
    words = np.frombuffer(base, np.int32)
    for index in range(len(words)):
        row[index] = words[index]
    row[len(words) :] = 0
    set_bits(row, np.frombuffer(extras, np.int32))


# The compiled function itself. Choosing it by the arguments' types would take as long as running it.
fill_row = _fill_row.get_overload(_fill_row.signatures[0])


@njit("void(int32[:, ::1], float32[:, ::1], float32[:, ::1])", cache=True)
def mask_logits(bitmask: Any, logits: Any, masked: Any) -> None:
    """Copies the allowed logits into `masked`, and sets the others there to minus infinity."""
    width = logits.shape[1]
    for row in range(len(logits)):
        source, target = logits[row], masked[row]
        target[:] = -np.inf
        for index in range(min(bitmask.shape[1], (width + 31) // 32)):
            word, start = bitmask[row, index], index * 32
            if word == -1 and start + 32 <= width:
                for token in range(np.uint64(start), np.uint64(start + 32)):
                    target[token] = source[token]
            elif word:
                for bit in range(min(32, width - start)):
                    if word >> bit & 1:
                        target[start + bit] = source[start + bit]
