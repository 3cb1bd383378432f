"""The loops of a Trie and of a Scanner."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from .jit import BYTES, INTS, TABLE, helper, kernel

_LONGS, _INT = types.int64[:, ::1], types.int64

DEAD = 0  # the table's row for no position
NO_TOKEN = -1
FIRST, LABEL, TOKEN = range(3)  # of a trie's node
NODE, ROW, COUNT, TAKEN = range(4)  # of a visit in the queue. TAKEN is 0, or why its subtree is taken whole.
# Of a row: how much of this is filled, whether it is between characters, its label, the set that leads back to it,
# and a set of which ROOM characters can come next. A set is two words.
FILLED, BOUNDARY, ENDING, LOOPS, _, LASTS, _, ROOM, FACTS = range(9)
HAS_EDGES, HAS_ROOM = 1, 2
_LARGE = 500  # tokens below a node, for which it pays to work out the room

# A set has a bit for each ASCII byte, but its first two stand for other things that can lie below a node.
ODD = 1  # one of those two bytes, or a token that is not whole UTF-8. No row takes these in bulk.
WIDE = 2  # a character past ASCII


@helper
def _bit(byte: int) -> int:
    return 1 if byte > 127 else byte if byte > 1 else 0


@kernel(types.void(types.int64[::1], TABLE, INTS, TABLE, _LONGS))
def summarise(parents: Any, nodes: Any, counts: Any, spans: Any, below: Any) -> None:
    """Fills a Trie's `spans` and `below`, from the number of tokens that end at each node."""
    sizes = counts.copy()
    for node in range(len(parents) - 1, 0, -1):
        parent, bit = parents[node], _bit(nodes[node, LABEL])
        sizes[parent] += sizes[node]
        below[parent, 0] |= below[node, 0]
        below[parent, 1] |= below[node, 1]
        below[parent, bit >> 6] |= 1 << (bit & 63)
        below[parent, 2], below[parent, 3] = max(below[parent, 2], below[node, 2] + 1), sizes[parent]
    free = np.zeros_like(counts)
    for node in range(len(parents)):
        parent = parents[node]
        begin, length = (free[parent], spans[parent, 3] + (nodes[node, LABEL] >> 6 != 2)) if node else (0, 0)
        spans[node] = begin, begin + counts[node], begin + sizes[node], length
        free[node] = spans[node, 1]
        if node:
            free[parent] = spans[node, 2]


@kernel(types.void(TABLE, _LONGS, _INT, BYTES, BYTES, BYTES, _INT, types.boolean))
def fill(
    table: Any, facts: Any, row: int, keys: Any, targets: Any, exits: Any, label: int, is_between: bool
) -> None:
    """Writes a row, which has one of the int32 `targets` for each byte in `keys`."""
    table[row], facts[row] = DEAD, 0
    facts[row, FILLED], facts[row, BOUNDARY], facts[row, ENDING] = HAS_ROOM, is_between, label
    if is_between and len(keys) >= 26:
        facts[row, FILLED] = HAS_EDGES
    for index, target in enumerate(np.frombuffer(targets, np.int32)):
        byte = keys[index]
        table[row, byte] = target
        if target == row and 1 < byte < 128:
            facts[row, LOOPS + (byte >> 6)] |= 1 << (byte & 63)
    for byte in exits:
        if 1 < byte < 128:
            facts[row, LOOPS + (byte >> 6)] &= ~(1 << (byte & 63))


@kernel(_INT(TABLE, BYTES, _INT))
def begin(queue: Any, nodes: Any, row: int) -> int:
    for index, node in enumerate(np.frombuffer(nodes, np.int32)):
        queue[index] = node, np.int32(row), np.int32(0), np.int32(0)
    return len(nodes) // 4


@helper
def _has(facts: Any, row: int, byte: int) -> bool:
    bit = _bit(byte)
    return bool(facts[row, LASTS + (bit >> 6)] >> (bit & 63) & 1)


@helper
def _is_within(below: Any, node: int, facts: Any, row: int, at: int) -> bool:
    return not (below[node, 0] & ~facts[row, at] or below[node, 1] & ~facts[row, at + 1])


@kernel(types.UniTuple(_INT, 2)(TABLE, _LONGS, TABLE, _LONGS, TABLE, _INT, _INT, types.boolean))
def scan(
    nodes: Any, below: Any, table: Any, facts: Any, queue: Any, done: int, size: int, needs_ends: bool
) -> tuple[int, int]:
    """Walks the trie below the queued visits, breadth first, and skips the subtrees that `table` kills.

    Returns the new `done` and `size`. They differ if it met a row that isn't filled, or if the queue is nearly full.
    """
    while done < size:
        node, row = queue[done, NODE], queue[done, ROW]
        if nodes[node, FIRST] < nodes[node + 1, FIRST] and not queue[done, TAKEN]:
            needed = HAS_ROOM if below[node, 3] > _LARGE else HAS_EDGES
            if facts[row, FILLED] < needed or size + 256 > len(queue):
                break
            if _is_within(below, node, facts, row, LOOPS):
                queue[done, TAKEN] = LOOPS
            else:
                count, room = queue[done, COUNT] + facts[row, BOUNDARY], 0 if needs_ends else facts[row, ROOM]
                for child in range(nodes[node, FIRST], nodes[node + 1, FIRST]):
                    byte = nodes[child, LABEL]
                    target = table[row, byte]
                    if target != DEAD:
                        lasts = room > 0 and below[child, 2] < room and _has(facts, row, byte)
                        lasts = lasts and _is_within(below, child, facts, row, LASTS)
                        lasts = lasts and not (target == row and _is_within(below, child, facts, row, LOOPS))
                        queue[size, NODE], queue[size, ROW] = child, target
                        queue[size, COUNT], queue[size, TAKEN] = count, LASTS if lasts else 0
                        size += 1
        done += 1
    return done, size


@helper
def _places(spans: Any, queue: Any, index: int, starts: int) -> tuple[int, int]:
    """Where the tokens of a visit are in the trie's order. Those at a start ended before the lexeme began."""
    node = queue[index, NODE]
    return spans[node, int(index < starts)], spans[node, 1 + int(queue[index, TAKEN] > 0)]


@kernel(_INT(TABLE, INTS, TABLE, _INT, _INT, TABLE))
def gather(spans: Any, order: Any, queue: Any, starts: int, size: int, bits: Any) -> int:
    """Sets the bits of the tokens that a scan met, and says how many meetings there were.

    One start may lie below another, so a token can be met twice. Those that end in the row that the scan
    began in go into the second row of `bits` too.
    """
    total = 0
    for index in range(size):
        first, end = _places(spans, queue, index, starts)
        stays = int(queue[index, ROW] == queue[0, ROW] and queue[index, TAKEN] != LASTS)
        for place in range(np.uint32(first), np.uint32(end)):  # A signed index is checked for being negative.
            token = order[place]
            bits[stays, np.uint32(token >> 5)] |= 1 << (token & 31)
        total += end - first
    for word in range(bits.shape[1]):
        bits[0, word] |= bits[1, word]
    return total


@kernel(types.Tuple([INTS, INTS, TABLE])(TABLE, INTS, INTS, TABLE, _INT, _INT, _INT))
def group(spans: Any, order: Any, lengths: Any, queue: Any, starts: int, size: int, rows: int) -> Any:
    """The tokens that a scan met, the number of each one's group, and each group's row and count."""
    slots, used, total = np.zeros(rows, np.int32), 1, 0
    for index in range(size):
        first, end = _places(spans, queue, index, starts)
        total += end - first
        if not slots[queue[index, ROW]]:
            slots[queue[index, ROW]], used = used, used + 1
    numbers = np.full((used, lengths.max() + 1), -1, np.int32)
    tokens, groups = np.empty(total, np.int32), np.empty(total, np.int32)
    ends, found, at = np.empty((min(total, numbers.size), 2), np.int32), 0, 0
    for index in range(size):
        row, before = queue[index, ROW], queue[index, COUNT] - spans[queue[index, NODE], 3]
        for place in range(*_places(spans, queue, index, starts)):
            count = before + lengths[place]
            if numbers[slots[row], count] < 0:
                numbers[slots[row], count], ends[found, 0], ends[found, 1] = found, row, count
                found += 1
            tokens[at], groups[at] = order[place], numbers[slots[row], count]
            at += 1
    return tokens, groups, ends[:found]


@kernel(_INT(INTS, INTS, BYTES, INTS))
def select(tokens: Any, groups: Any, is_wanted: Any, bits: Any) -> int:
    """Sets the bits of the tokens whose group is wanted, and counts them."""
    total = 0
    for index, token in enumerate(tokens):
        bits[token >> 5] |= np.int64(is_wanted[groups[index]]) << (token & 31)
        total += is_wanted[groups[index]]
    return total


@kernel(_INT(TABLE, _INT, _LONGS, BYTES))
def find_exits(queue: Any, size: int, facts: Any, leads_on: Any) -> int:
    """Moves to the front the visits where the lexeme can end and a token can go on, with the label for the row."""
    found = 0
    for index in range(size):
        node, label = queue[index, NODE], facts[queue[index, ROW], ENDING]
        if leads_on[node] and label >= 0:
            queue[found, NODE], queue[found, ROW], queue[found, COUNT] = node, label, queue[index, COUNT]
            found += 1
    return found
