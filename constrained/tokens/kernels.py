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


def _can_cache() -> bool:
    """On a read-only install with no home to write to, numba refuses to. Each start then compiles."""
    try:
        njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


_CAN_CACHE = _can_cache()
DEAD = 0  # the table's row for no position
_BANNED = np.float32(-np.inf)


FILLED, BOUNDARY, LABEL, LOOPS = range(4)  # The facts of a row. The last is two words, of ASCII bytes.


@njit(
    "UniTuple(int64, 2)(int32[::1], uint8[::1], int64[:, ::1], int32[:, ::1], int64[:, ::1], int32[:, ::1], "
    "int64, int64, boolean)",
    cache=_CAN_CACHE,
)
def scan(
    first: Any, labels: Any, below: Any, table: Any, facts: Any, queue: Any, done: int, size: int, skips: bool
) -> tuple[int, int]:
    """Walks the trie below the queued nodes, breadth first, and skips the subtrees that `table` kills.

    `queue` has three rows: trie nodes, table rows, and characters begun. If it `skips`, it also passes
    over a subtree whose every byte leads back to the same row, and gives its node a count of -1. Returns
    the new `done` and `size`. They differ if it met a row that isn't filled, or if the queue is nearly full.
    """
    while done < size:
        node, row = queue[0, done], queue[1, done]
        if first[node] < first[node + 1]:
            if not facts[row, FILLED] or size + 256 > queue.shape[1]:
                break
            if skips and not (below[node, 0] & ~facts[row, LOOPS] or below[node, 1] & ~facts[row, LOOPS + 1]):
                queue[2, done] = -1
            else:
                count = queue[2, done] + facts[row, BOUNDARY]
                for child in range(first[node], first[node + 1]):
                    target = table[row, labels[child]]
                    if target != DEAD:
                        queue[0, size], queue[1, size], queue[2, size] = child, target, count
                        size += 1
        done += 1
    return done, size


@njit("int64(int32[:, ::1], int32[::1], int32[:, ::1], int64, int64, int32[:, ::1])", cache=_CAN_CACHE)
def gather(spans: Any, order: Any, queue: Any, starts: int, size: int, bits: Any) -> int:
    """Sets the bits of the tokens that a scan from `starts` nodes met, and says how many meetings there were.

    One start may lie below another, so a token can be met twice. Those that end in the row that the scan
    began in go into the second row of `bits`.
    """
    total = 0
    for index in range(size):
        node, row = queue[0, index], bits[int(queue[1, index] == queue[1, 0])]
        begin, end = spans[node, int(index < starts)], spans[node, 1 + int(queue[2, index] < 0)]
        for token in order[begin:end]:
            row[token >> 5] |= 1 << (token & 31)
        total += end - begin
    return total


@njit("int32[::1](int32[::1], int64)", cache=_CAN_CACHE)
def unpack(bits: Any, count: int) -> Any:
    """The indexes of the bits that are set, of which there are `count` at most."""
    found, size = np.empty(count, np.int32), 0
    for index in np.flatnonzero(bits):
        for bit in range(32):
            if bits[index] >> bit & 1 and size < count:
                found[size] = 32 * index + bit
                size += 1
    return found[:size]


@njit(
    types.int64(
        types.int32[:, ::1],
        types.int64,
        types.int64[:, ::1],
        types.Array(types.uint8, 1, "C", readonly=True),
        types.int32[:, ::1],
    ),
    cache=_CAN_CACHE,
)
def find_exits(queue: Any, size: int, facts: Any, leads_on: Any, exits: Any) -> int:
    """Copies the visits where the lexeme can end and a token can go on, with the label in place of the row."""
    found = 0
    for index in range(size):
        label = facts[queue[1, index], LABEL]
        if label >= 0 and leads_on[queue[0, index]]:
            exits[0, found], exits[1, found], exits[2, found] = queue[0, index], label, queue[2, index]
            found += 1
    return found


@njit("void(int64[::1], uint8[::1], int32[::1], int32[:, ::1], int64[:, ::1])", cache=_CAN_CACHE)
def summarise(parents: Any, labels: Any, counts: Any, spans: Any, below: Any) -> None:
    """Fills a Trie's `spans` and `below`, from the number of tokens that end at each node."""
    sizes = counts.copy()
    for node in range(len(parents) - 1, 0, -1):
        parent, byte = parents[node], labels[node] * (labels[node] < 128)
        sizes[parent] += sizes[node]
        below[parent, 0] |= below[node, 0]
        below[parent, 1] |= below[node, 1]
        below[parent, byte >> 6] |= 1 << (byte & 63)
    free = np.zeros_like(counts)
    for node in range(len(parents)):
        begin = free[parents[node]] if node else 0
        spans[node, 0], spans[node, 1], spans[node, 2] = begin, begin + counts[node], begin + sizes[node]
        free[node] = spans[node, 1]
        if node:
            free[parents[node]] = spans[node, 2]


@njit(types.void(types.int32[::1], types.Array(types.int32, 1, "C", readonly=True)), cache=_CAN_CACHE)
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


@njit(types.void(types.int32[:, :], typeof(b"")), cache=_CAN_CACHE)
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


@njit("void(int32[:, ::1], int32[:, ::1], float32[:, ::1])", cache=_CAN_CACHE)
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
