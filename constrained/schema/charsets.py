"""Sets of characters as sorted ranges of code points. Surrogates are never members."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

Target = TypeVar("Target")
Ranges = tuple[tuple[int, int], ...]

EVERYTHING: Ranges = ((0, 0xD7FF), (0xE000, 0x10FFFF))


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def of(characters: Iterable[str]) -> Ranges:
    return union((ord(character), ord(character)) for character in characters)


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for low, high in union([*ranges, (0xD800, 0xDFFF), (0x110000, 0x110000)]):
        if start < low:
            gaps.append((start, low - 1))
        start = high + 1
    return tuple(gaps)


def contains(ranges: Ranges, code: int) -> bool:
    return any(low <= code <= high for low, high in ranges)


def clip(moves: Sequence[tuple[int, int, Target]], ranges: Ranges) -> list[tuple[int, int, Target]]:
    """The parts of `moves` that lie inside `ranges`."""
    return [
        (max(low, start), min(high, end), target)
        for low, high, target in moves
        for start, end in ranges
        if low <= end and start <= high
    ]


def join(moves: Iterable[tuple[int, int, Target]]) -> list[tuple[int, int, Target]]:
    """Sorted `moves`, with neighbours that have the same target made one."""
    joined: list[tuple[int, int, Target]] = []
    for low, high, target in moves:
        if joined and joined[-1][1] + 1 == low and joined[-1][2] == target:
            low = joined.pop()[0]
        joined.append((low, high, target))
    return joined


# In a JSON string: what may stand as it is, and what has a one-letter escape.
UNESCAPED = complement([(0, 0x1F), *of('"\\')])
SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))
