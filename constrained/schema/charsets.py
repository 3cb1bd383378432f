"""Sets of characters as sorted ranges of code points. Surrogates are never members."""

from __future__ import annotations

import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, TypeVar

Target = TypeVar("Target")
Ranges = tuple[tuple[int, int], ...]

EVERYTHING: Ranges = ((0, 0xD7FF), (0xE000, 0x10FFFF))
_HIGH = itemgetter(1)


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


def target_of(moves: Sequence[tuple[int, int, Target]], code: int) -> Target | None:
    index = bisect_left(moves, code, key=_HIGH)
    return moves[index][2] if index < len(moves) and moves[index][0] <= code else None


def clip(moves: Sequence[tuple[int, int, Target]], ranges: Ranges) -> list[tuple[int, int, Target]]:
    """The parts of sorted `moves` that lie inside `ranges`."""
    parts = []
    for start, end in ranges:
        for index in range(bisect_left(moves, start, key=_HIGH), len(moves)):
            low, high, target = move = moves[index]
            if low > end:
                break
            parts.append(move if start <= low and high <= end else (max(low, start), min(high, end), target))
    return parts


def overlay(
    left: Sequence[tuple[int, int, Any]], right: Sequence[tuple[int, int, Any]]
) -> list[tuple[int, int, tuple[Any, Any]]]:
    """Where both have a move, the pair of their targets."""
    return [
        (low, high, (ours, theirs))
        for first, last, ours in left
        for low, high, theirs in clip(right, ((first, last),))
    ]


@cache
def all_text() -> str:
    """Each code point at its own index."""
    return array("I", range(0x110000)).tobytes().decode(f"utf-32-{sys.byteorder[0]}e", "surrogatepass")


def join(moves: Iterable[tuple[int, int, Target]]) -> list[tuple[int, int, Target]]:
    """Sorted `moves`, with neighbours that have the same target made one."""
    joined: list[tuple[int, int, Target]] = []
    for low, high, target in moves:
        if joined and joined[-1][1] + 1 == low and joined[-1][2] == target:
            low = joined.pop()[0]
        joined.append((low, high, target))
    return joined
