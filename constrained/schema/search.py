"""From a regular expression to a Pattern.

First comes a nondeterministic automaton: a node for each character set of the expression, with the nodes
that may follow it. A deterministic state is a set of nodes, held as the bits of an int. Bit 0 means that
the text so far matches.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from ..limits import LIMITS
from . import charsets, regex
from .charsets import Ranges
from .keywords import Hard, TooLarge
from .pattern import Moves, Pattern, both, but, members, with_patterns
from .regex import Anchor, Chain, Fork, Look, Repeat, Set, Tree

_MATCH = 1
_TAIL = 2  # The node that reads whatever comes after an unanchored match.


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
        if self.steps > LIMITS.pattern_steps or len(self.sets) > LIMITS.pattern_states:
            raise TooLarge("it is too large")

    def link(self, tree: Tree, after: object) -> object:
        self.spend()
        if isinstance(tree, Set):
            self.sets.append(tree.ranges)
            self.links.append(after)
            return len(self.sets) - 1 if tree.ranges else []
        if isinstance(tree, Look):
            raise Hard("it has a look-ahead that is not right after a leading ^")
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


def _settled(state: int) -> int:
    """After an unanchored match nothing else matters."""
    return _MATCH | _TAIL if state & _TAIL else state


def _classes(sets: list[Ranges]) -> list[tuple[int, int, int]]:
    """The ranges of characters that no node tells apart, each with the nodes that read it."""
    readers, flips = defaultdict[Ranges, int](int), defaultdict[int, int](int)
    for node, ranges in enumerate(sets):
        readers[ranges] |= 1 << node
    for ranges, nodes in readers.items():
        for low, high in ranges:
            flips[low] ^= nodes
            flips[high + 1] ^= nodes
    classes, nodes = [], 0
    for low, end in pairwise(sorted(flips)):
        nodes ^= flips[low]
        classes.append((low, end - 1, nodes))
    return classes


def _determinise(tree: Tree, description: str) -> Pattern:
    try:
        graph = _Graph(tree)
    except RecursionError:
        raise Hard("its groups are nested too deeply") from None
    follows, classes = [graph.reach(link, False) for link in graph.links], _classes(graph.sets)
    targets, steps = {0: 0}, 0

    def moves(state: int) -> Moves:
        nonlocal steps
        found = []
        for low, high, nodes in classes:
            if (readers := state & nodes) not in targets:
                target, steps = 0, steps + readers.bit_count()
                for node in members(readers):
                    target |= follows[node]
                targets[readers] = _settled(target)
            if targets[readers]:
                found.append((low, high, targets[readers]))
        if (steps := steps + len(classes)) > LIMITS.pattern_steps:
            raise TooLarge("its automaton has too many states")
        return found

    start, most = (
        _settled(graph.reach(graph.entry, True)),
        min(1000 + 2 * len(follows), LIMITS.pattern_states),
    )
    return Pattern(description, start, moves, lambda state: 0 if state & _MATCH else None, most)


def _items(tree: Tree) -> list[Tree]:
    return [inner for item in tree.items for inner in _items(item)] if isinstance(tree, Chain) else [tree]


@with_patterns
def compile_pattern(source: str, description: str = "") -> tuple[Pattern, int, int | None]:
    """The automaton, and bounds on the length: `^[a-z]{1,64}$` is counted outside the automaton."""
    if len(source) > 20 * LIMITS.pattern_states:
        raise TooLarge("it is too large")
    description, items = description or f"text that matches /{source}/", _items(regex.read(source))
    looks, least, most = list[Look](), 0, None
    while items[:1] == [Anchor(False)] and len(items) > 1 and isinstance(look := items[1], Look):
        looks.append(look)
        del items[1]
    if len(looks) > LIMITS.look_aheads:
        raise Hard(f"it has over {LIMITS.look_aheads} look-aheads")
    match items:
        case [Anchor(False), Repeat(Set() as item, fewest, limit), Anchor(True)] if (
            fewest > 1 or limit is not None
        ):
            items[1], least, most = Repeat(item, 0, None), fewest, limit
    pattern = _determinise(Chain(tuple(items)), description)
    for look in looks:
        ahead = _determinise(Chain((Anchor(False), look.item)), "")
        pattern = (but if look.is_negative else both)(pattern, ahead)
        pattern.description = description
    return pattern, least, most
