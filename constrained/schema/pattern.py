"""Regular languages over characters, as deterministic automata, and the algebra on them.

All states are found when compiling: a pattern with very many, such as `a.{24}b`, would otherwise stall
each mask for seconds. States that can't reach a match are removed. The functions are cached, so that
equal schemas share one automaton, and with it the scans of the vocabulary.
"""

from __future__ import annotations

import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

from ..cache import Memos
from ..limits import LIMITS
from . import charsets
from .charsets import EVERYTHING, Ranges
from .keywords import TooLarge

Move = tuple[int, int, Any]
Moves = Sequence[Move]
with_patterns = Memos(LIMITS.pattern_cache_bytes)  # for each function whose arguments or results hold one
_DEAD = -1
_SIGHT = 24  # characters
_PAST_ASCII = sum(high - max(low, 128) + 1 for low, high in EVERYTHING)


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Pattern:
    """A state is a number. Its label is None unless the text so far matches. Only a key's has others than 0."""

    start = 0

    def __init__(
        self,
        description: str,
        start: Hashable,
        moves: Callable[[Any], Moves],
        label: Callable[[Any], int | None],
        most_states: float = LIMITS.pattern_states,
    ) -> None:
        self.description = description
        self._onward: dict[int, dict[int, tuple[int, ...]]] = {}  # `_targets`, by kind and state
        states, numbers, self.size = [start], {start: 0}, 0  # The size is about the work that it took.
        self._table: list[Sequence[Move]] = []
        for state in states:
            row: list[Move] = []
            for low, high, target in moves(state):
                if (index := numbers.setdefault(target, len(states))) == len(states):
                    states.append(target)
                row.append((low, high, index))
            self._table.append(tuple(charsets.join(row)))
            self.size += len(row) + 4
            if len(states) > most_states:
                raise TooLarge("its automaton has too many states")
        self._labels = tuple(map(label, states))
        self.labels = frozenset([found for found in self._labels if found is not None])
        self.nbytes = 1000 + 80 * self.size  # Whatever keeps it alive counts these.
        with_patterns.charge(self.nbytes)
        leaders, todo = self._leaders(), self._ends()
        live = set(todo)
        while todo:
            todo += (new := leaders[todo.pop()] - live)
            live |= new
        if len(live) < len(states):
            self._table = [tuple([move for move in row if move[2] in live]) for row in self._table]

    def _ends(self) -> list[int]:
        return [state for state, label in enumerate(self._labels) if label is not None]

    def _leaders(self) -> list[set[int]]:
        """For each state, those that lead to it."""
        leaders: list[set[int]] = [set() for _ in self._table]
        for state, row in enumerate(self._table):
            for _, _, target in row:
                leaders[target].add(state)
        return leaders

    def moves(self, state: int) -> Moves:
        return self._table[state]

    def label(self, state: int) -> int | None:
        return self._labels[state]

    def state_after(self, text: str) -> int:
        state: int | None = 0
        for code in map(ord, text):
            if (state := charsets.target_of(self._table[state or 0], code)) is None:
                return _DEAD
        return state or 0

    def label_of(self, text: str) -> int | None:
        state = 0 if self is ANY_TEXT else self.state_after(text)
        return None if state == _DEAD else self._labels[state]

    @cached_property
    def sets(self) -> set[Ranges]:
        """Each set of characters that leads from one state to one other."""
        groups = defaultdict(list)
        for state, row in enumerate(self._table):
            for low, high, target in row:
                groups[state, target].append((low, high))
        return set(map(tuple, groups.values()))

    @cached_property
    def finite(self) -> set[int]:
        """The states from which only so many texts match."""
        targets = [{target for _, _, target in row} for row in self._table]
        found = [state for state, some in enumerate(targets) if not some]
        leaders = self._leaders()
        for state in found:
            for leader in leaders[state]:
                if state in targets[leader]:
                    targets[leader].remove(state)
                    found += [] if targets[leader] else [leader]
        return set(found)

    @cached_property
    def _layers(self) -> tuple[list[int], int]:
        """Layer k has a bit for each state with a match k characters ahead. From the index given, they repeat."""
        leaders = [sum(1 << leader for leader in some) for some in self._leaders()]
        index, layer, steps = dict[int, int](), sum(1 << state for state in self._ends()), 0
        while layer not in index:
            steps += 20 + layer.bit_count()
            if steps > LIMITS.pattern_steps:
                raise TooLarge("it is too large to be combined with a length")
            index[layer], before = len(index), 0
            for state in members(layer):
                before |= leaders[state]
            layer = before
        return list(index), index[layer]

    @cached_property
    def _farthest(self) -> int:
        """The most characters that any state needs for a match."""
        covered = list(accumulate(self._layers[0], operator.or_))
        return covered.index(covered[-1])

    def reach(self, least: int) -> int:
        return len(self._layers[0]) if least else self._farthest

    def room(self, state: int, kind: int) -> int:
        """How many characters of a kind can come next, whichever they are. It may say too few past `_SIGHT`.

        A kind has a bit for each ASCII character, and the next for all others.
        """
        known, seen, layer = self._onward.setdefault(kind, {}), {state}, {state}
        for length in range(_SIGHT):
            after = set[int]()
            for source in layer:
                if source not in known:
                    known[source] = self._targets(source, kind)
                if not known[source]:
                    return length
                after.update(known[source])
            if not (layer := after - seen):
                return sys.maxsize
            seen |= layer
        return _SIGHT

    def _targets(self, state: int, kind: int) -> tuple[int, ...]:
        """Where the characters of a kind lead; or nothing, if one of them can't come."""
        targets, missing, others = set(), kind, 0
        for low, high, target in self._table[state]:
            if high > 127:
                others += high - max(low, 128) + 1
                low, high = min(low, 128), 128
            if (bits := (2 << high) - (1 << low)) & kind:
                targets.add(target)
                missing &= ~bits
        return () if missing or (kind >> 128 and others < _PAST_ASCII) else tuple(targets)

    def fits(self, state: int, least: int, most: int | None) -> bool:
        """Whether some match lies between `least` and `most` characters ahead."""
        if not least and most is None:
            return bool(self.labels)
        layers, cycle = self._layers
        last = least + len(layers) if most is None else min(most, least + len(layers))
        period, bit = len(layers) - cycle, 1 << state
        for k in range(least, last + 1):  # noqa: SIM110 (a generator would double the time of a counted mask)
            if bit & layers[k if k < cycle else cycle + (k - cycle) % period]:
                return True
        return False


def _every(target: Any) -> Moves:
    return [(low, high, target) for low, high in EVERYTHING]


ANY_TEXT = Pattern("text", 0, _every, lambda state: 0)


@with_patterns
def of_length(least: int, most: int | None) -> Pattern:
    def moves(count: int) -> Moves:
        return [] if count == most else _every(count + 1 if most or count < least else count)

    return Pattern("text of the right length", 0, moves, lambda count: 0 if count >= least else None)


@with_patterns
def listed(texts: frozenset[str], most_states: float = LIMITS.pattern_states) -> Pattern:
    def moves(rests: frozenset[str]) -> Moves:
        groups = defaultdict(set)
        for rest in rests - {""}:
            groups[ord(rest[0])].add(rest[1:])
        return [(code, code, frozenset(groups[code])) for code in sorted(groups)]

    return Pattern("a listed text", texts, moves, lambda rests: 0 if "" in rests else None, most_states)


def product(
    left: Pattern, right: Pattern, description: str, label: Callable[[Any, Any], int | None], **limit: float
) -> Pattern:
    """Reads a text with both. `label` is given their labels."""
    needs_left = all(label(None, other) is None for other in (None, *right.labels))
    needs_right = all(label(other, None) is None for other in (None, *left.labels))
    steps = 0

    def row(pattern: Pattern, state: int, is_needed: bool) -> Moves:
        moves = [] if state == _DEAD else pattern.moves(state)
        gaps = () if is_needed else charsets.complement(move[:2] for move in moves)
        return sorted([*moves, *((low, high, _DEAD) for low, high in gaps)]) if gaps else moves

    def moves(state: tuple[int, int]) -> Moves:
        nonlocal steps
        ours, theirs = row(left, state[0], needs_left), row(right, state[1], needs_right)
        steps += len(ours) + len(theirs)
        if steps > LIMITS.pattern_steps and not limit:
            raise TooLarge("its automaton has too many states")
        return charsets.overlay(ours, theirs)

    def labels(state: tuple[int, int]) -> int | None:
        return label(
            *(None if at == _DEAD else side.label(at) for side, at in zip((left, right), state, strict=True))
        )

    return Pattern(description, (0, 0), moves, labels, **limit)


@with_patterns
def both(left: Pattern, right: Pattern) -> Pattern:
    """With the labels of `left`."""
    if right is ANY_TEXT or left is right or (left is ANY_TEXT and right.labels == {0}):
        return left if right is ANY_TEXT else right
    description = f"{left.description} and {right.description}"
    return product(left, right, description, lambda ours, theirs: None if theirs is None else ours)


@with_patterns
def but(left: Pattern, right: Pattern, **limit: float) -> Pattern:
    """With the labels of `left`."""
    description = f"{left.description}, but not {right.description}"
    return product(left, right, description, lambda ours, theirs: ours if theirs is None else None, **limit)


@with_patterns
def either(left: Pattern, right: Pattern) -> Pattern:
    description = f"{left.description} or {right.description}"
    return product(left, right, description, lambda ours, theirs: theirs if ours is None else ours)


@with_patterns
def classified(left: Pattern, right: Pattern, bit: int) -> Pattern:
    """`left`, with `bit` set in the label of each text that matches `right` too."""
    return product(left, right, "a key", lambda ours, theirs: ours if None in (ours, theirs) else ours | bit)


@with_patterns
def only(pattern: Pattern, labels: frozenset[int]) -> Pattern:
    def label(state: int) -> int | None:
        return pattern.label(state) if pattern.label(state) in labels else None

    return pattern if pattern.labels <= labels else Pattern(pattern.description, 0, pattern.moves, label)
