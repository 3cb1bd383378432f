"""A `pattern` as a deterministic automaton over characters.

First comes a nondeterministic one: a node for each character set of the expression, with the nodes
that may follow it. A deterministic state is a set of nodes, held as the bits of an int. Bit 0 means
that the text so far matches. Nodes that can't reach a match are removed, so every state but 0 is
live. All states are found when compiling: a pattern with very many, such as `a.{24}b`, would
otherwise stall each mask for seconds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import pairwise

from ..limits import LIMITS
from . import charsets, regex
from .charsets import Ranges
from .regex import Anchor, Chain, Fork, HardPattern, Repeat, Set, Tree

_MATCH = 1
_TAIL = 2  # The node that reads whatever comes after an unanchored match.


def _members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class _Graph:
    """Thompson's construction. A link is a node's number, a list of links, or (anchor, link)."""

    def __init__(self, tree: Tree) -> None:
        self.steps = 0
        self.sets: list[Ranges] = [()]
        self.links: list[object] = [[]]
        anything = Repeat(Set(charsets.EVERYTHING), 0, None)
        self.entry = self.link(Chain((anything, tree, anything)), 0)  # A pattern is a search.

    def spend(self) -> None:
        self.steps += 1
        if self.steps > LIMITS.proof_steps or len(self.sets) > LIMITS.pattern_states:
            raise HardPattern("it is too large")

    def link(self, tree: Tree, after: object) -> object:
        self.spend()
        if isinstance(tree, Set):
            self.sets.append(tree.ranges)
            self.links.append(after)
            return len(self.sets) - 1 if tree.ranges else []
        if isinstance(tree, Anchor):
            return (tree, after)
        if isinstance(tree, Fork):
            return [self.link(option, after) for option in tree.options]
        if isinstance(tree, Chain):
            for item in reversed(tree.items):
                after = self.link(item, after)
            return after
        rest = [after]
        if tree.most is None:
            rest.append(self.link(tree.item, rest))
        else:
            for _ in range(tree.most - tree.least):
                rest = [after, self.link(tree.item, rest)]
        after = rest
        for _ in range(tree.least):
            after = self.link(tree.item, after)
        return after

    def reach(self, link: object, at_start: bool) -> int:
        """The nodes that `link` leads to without reading a character."""
        bits, seen, todo = 0, set(), [(link, False)]
        while todo:
            self.spend()
            link, ended = todo.pop()
            if isinstance(link, int):
                bits |= (link == 0 or not ended) << link
            elif isinstance(link, tuple):
                if link[0].at_end or at_start:
                    todo.append((link[1], ended or link[0].at_end))
            elif isinstance(link, list) and (id(link), ended) not in seen:
                seen.add((id(link), ended))
                todo += [(option, ended) for option in link]
        return bits


class Pattern:
    def __init__(self, tree: Tree, description: str) -> None:
        self.description = description
        try:
            graph = _Graph(tree)
        except RecursionError:
            raise HardPattern("its groups are nested too deeply") from None
        follows = [graph.reach(link, False) for link in graph.links]
        self._leaders = [0] * len(follows)
        for node, bits in enumerate(follows):
            for follower in _members(bits):
                self._leaders[follower] |= 1 << node
        live = layer = _MATCH
        while layer := self._before(layer) & ~live:
            live |= layer
        self._follows = [bits & live for bits in follows]
        self.sets: dict[Ranges, int] = defaultdict(int)  # each distinct set, and the nodes that read it
        for node in _members(live & ~_MATCH):
            self.sets[graph.sets[node]] |= 1 << node
        self.start = _settled(graph.reach(graph.entry, True) & live)
        self._moves = {self.start: self._find_moves(self.start)}
        states, work = [self.start], 0
        for state in states:
            for _, _, target in self._moves[state]:
                if target not in self._moves:
                    work += len(self._classes) * target.bit_count()
                    if len(states) > 1000 + 2 * len(follows) or work > LIMITS.proof_steps:
                        raise HardPattern("its automaton has too many states")
                    self._moves[target] = self._find_moves(target)
                    states.append(target)

    def _before(self, bits: int) -> int:
        leaders = 0
        for node in _members(bits):
            leaders |= self._leaders[node]
        return leaders

    @cached_property
    def _classes(self) -> list[tuple[int, int, int]]:
        """The ranges of characters that no node tells apart, each with the nodes that read it."""
        flips: dict[int, int] = defaultdict(int)
        for ranges, nodes in self.sets.items():
            for low, high in ranges:
                flips[low] ^= nodes
                flips[high + 1] ^= nodes
        classes, nodes = [], 0
        for low, end in pairwise(sorted(flips)):
            nodes ^= flips[low]
            classes.append((low, end - 1, nodes))
        return classes

    def moves(self, state: int) -> list[tuple[int, int, int]]:
        return self._moves.get(state, [])

    def _find_moves(self, state: int) -> list[tuple[int, int, int]]:
        moves = []
        for low, high, nodes in self._classes:
            target = 0
            for node in _members(state & nodes):
                target |= self._follows[node]
            if target:
                moves.append((low, high, _settled(target)))
        return charsets.join(moves)

    def label(self, state: int) -> int | None:
        return 0 if state & _MATCH else None

    def matches(self, text: str) -> bool:
        state = self.start
        for code in map(ord, text):
            state = next((target for low, high, target in self.moves(state) if low <= code <= high), 0)
        return bool(state & _MATCH)

    @cached_property
    def _layers(self) -> tuple[list[int], int]:
        """Layer k holds the nodes with a match exactly k characters ahead. From the index given, they repeat."""
        index, layer, steps = dict[int, int](), _MATCH, 0
        while layer not in index:
            steps += 20 + layer.bit_count()
            if steps > LIMITS.proof_steps:
                raise HardPattern("it is too large to be combined with a length")
            index[layer] = len(index)
            layer = self._before(layer)
        return list(index), index[layer]

    @property
    def reach(self) -> int:
        """If a state can match after at least n more characters, then it can after at most n + reach."""
        return len(self._layers[0])

    def fits(self, state: int, least: int, most: int | None) -> bool:
        """Whether some match lies between `least` and `most` characters ahead."""
        if not least and most is None:
            return bool(state)
        layers, cycle = self._layers
        last = least + len(layers) if most is None else min(most, least + len(layers))
        period = len(layers) - cycle
        return any(
            state & layers[k if k < cycle else cycle + (k - cycle) % period] for k in range(least, last + 1)
        )


def _settled(state: int) -> int:
    """After an unanchored match nothing else matters."""
    return _MATCH | _TAIL if state & _TAIL else state


ANY_TEXT = Pattern(Chain(()), "text")


@lru_cache(maxsize=256)
def compile_pattern(source: str) -> tuple[Pattern, int, int | None]:
    """The automaton, and bounds on the length: `^[a-z]{1,64}$` is counted outside the automaton."""
    if len(source) > 20 * LIMITS.pattern_states:
        raise HardPattern("it is too large")
    tree, description = regex.read(source), f"text that matches /{source}/"
    match tree:
        case Chain((Anchor(False) as start, Repeat(Set() as item, least, most), Anchor(True) as end)):
            if least > 1 or most is not None:
                return Pattern(Chain((start, Repeat(item, 0, None), end)), description), least, most
    return Pattern(tree, description), 0, None
