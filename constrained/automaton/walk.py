"""The one walk over bytes.

A *thread* is a position, the state after its lexeme, and a trail. The matcher's trails are None. The
parser's record the marks passed, and that is the only difference between them. Threads are in order
of priority, and a lexeme is left only when the next byte is known.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..limits import LIMITS
from .positions import Counted
from .spelling import Position
from .states import STOP, State, merge

Thread = tuple[Position, State, Any]


def walk(threads: Sequence[Thread], data: bytes, offset: int = 0) -> tuple[Sequence[Thread], int]:
    """Reads as much of `data` as it can. Gives the threads at that point, and how many bytes it read."""
    index, size, count = 0, len(data), 0
    while index < size:
        if len(threads) == 2 != count and size - index < 32 and (both := _run_both(threads, data, index)):
            return both, size
        if (count := len(threads)) == 1:
            position, rest, trail = threads[0]
            if not position.spent:
                position, index = position.run(data, index)
                threads = [(position, rest, trail)]
                if index == size:
                    break
            if position.spent and data[index] in position.follow:
                threads = threads_of(rest.after(position.label or 0), trail, offset + index)
                if len(threads) == 1 and not threads[0][1].shadow:
                    continue
        moved: list[Thread] = []
        for position, rest, trail in threads:
            _step(position, rest, trail, data[index], offset + index, moved)
        if not moved:
            break
        if (len(moved) > 1 or moved[0][1].shadow) and not _are_apart(moved):
            moved = merge(_distinct(moved))
            if not moved:
                break
        threads = moved
        index += 1
    return threads, index


def _run_both(threads: Sequence[Thread], data: bytes, index: int) -> list[Thread] | None:
    """A marker and the text around it mostly read a token side by side, as do declared keys and all others."""
    (first, rest, trail), (second, other_rest, other_trail) = threads
    first, end = first.run(data, index)
    if end == len(data):
        second, end = second.run(data, index)
        if end == len(data) and first != second:
            return [(first, rest, trail), (second, other_rest, other_trail)]
    return None


def _step(position: Position, rest: State, trail: Any, byte: int, offset: int, moved: list[Thread]) -> None:
    label = position.label
    if label is not None and byte in position.follow:
        state = rest if rest.branches is None else rest.after(label)
        for first, after, marks in state.opened or state.entries():
            _step(first, after, trail.then(marks, offset) if marks and trail else trail, byte, offset, moved)
    target = position.step(byte)
    if target is not None:
        moved.append((target, rest, trail))


def _are_apart(threads: list[Thread]) -> bool:
    """As free text is, and the markers that may have begun in it. Then there is nothing to drop or to merge."""
    return len({position for position, rest, _ in threads if not rest.shadow}) == len(threads)


def _distinct(threads: list[Thread]) -> Iterator[Thread]:
    """Drops the shadows whose reasoning has closed, and each thread whose future an earlier one has."""
    hosted = any(rest.hosts for _, rest, _ in threads)
    futures, counts = set[Any](), set[Counted]()
    for thread in threads:
        position, rest, _ = thread
        if (position, rest) in futures or (rest.shadow and not hosted):
            continue
        if rest.shadow and type(position) is Counted and position not in counts:
            if len(counts) == LIMITS.rehearsals:
                continue
            counts.add(position)
        futures.add((position, rest))
        yield thread


def ahead(threads: Sequence[Thread], offset: int = 0) -> Iterator[Thread]:
    """The threads, and all that they lead to without reading a byte."""
    for position, rest, trail in threads:
        if position.label is not None:
            yield from ahead(threads_of(rest.after(position.label), trail, offset), offset)
        if not position.spent:
            yield position, rest, trail


def ending(threads: Sequence[Thread], offset: int = 0) -> Thread | None:
    """The best reading in which the reply is complete."""
    return next((thread for thread in ahead(threads, offset) if thread[0] is STOP), None)


def threads_of(state: State, trail: Any = None, offset: int = 0) -> list[Thread]:
    threads = []
    for position, rest, marks in state.opened or state.entries():  # A comprehension is one more call.
        threads.append((position, rest, trail.then(marks, offset) if marks and trail else trail))
    return threads


def can_end(threads: Sequence[Thread]) -> bool:
    for position, rest, _ in threads:
        if position is STOP or (position.label is not None and can_end(rest.after(position.label).entries())):
            return True
    return False
