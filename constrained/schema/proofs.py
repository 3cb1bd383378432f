"""What is proved about shapes before they are used: which admit nothing, and which can't overlap."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from typing import Any, NamedTuple

from ..limits import LIMITS
from .scalars import enumerated, identity
from .shapes import Array, Constants, Node, Number, Object, Shape, String, Strings


def _needed(shape: Shape) -> list[Node]:
    """The nodes without which `shape` has no value."""
    if isinstance(shape, Object):
        return [node for name, node in shape.properties.items() if name in shape.required]
    if isinstance(shape, Array):
        return [*shape.prefix, shape.items][: shape.least]
    return []


def remove_empty(nodes: list[Node]) -> Node | None:
    """Removes each shape that has no finite value. If the first node is left empty, returns the cause."""
    unproven = set(nodes)
    waiting: dict[Node, list[tuple[Node, set[Node]]]] = defaultdict(list)
    proven = []
    for node in nodes:
        for shape in node.shapes:
            missing = unproven.intersection(_needed(shape))
            for other in missing:
                waiting[other].append((node, missing))
            if not missing:
                proven.append(node)
    for node in proven:
        unproven.discard(node)
        for parent, missing in waiting.pop(node, ()):
            missing.remove(node)
            if not missing:
                proven.append(parent)
    cause, blamed = nodes[0], set()
    while cause in unproven and cause not in blamed and cause.shapes:
        blamed.add(cause)
        cause = next(node for node in _needed(cause.shapes[0]) if node in unproven)
    for node in nodes:
        node.shapes[:] = [shape for shape in node.shapes if unproven.isdisjoint(_needed(shape))]
    return cause if cause in unproven else None


class Branch(NamedTuple):
    shapes: list[Shape]
    choices: dict[str, int]  # for each oneOf, by the pointer of its subschema, the branch taken


def overlapping(unions: list[list[Branch]]) -> Iterator[str]:
    """The pointers of the subschemas whose `oneOf` isn't provably an `anyOf`."""
    prover = _Prover()
    for branches in unions:
        if _distinct_constants(branches):
            continue
        if len(branches) ** 2 > prover.steps_left:
            yield from (pointer for branch in branches for pointer in branch.choices)
            continue
        for written, other in permutations(branches, 2):
            differing = [at for at, i in written.choices.items() if other.choices.get(at, i) != i]
            if differing and not prover.all_apart(written.shapes, other.shapes, 8):
                yield from differing


def _distinct_constants(branches: list[Branch]) -> bool:
    """A long list of titled constants is settled without comparing each pair."""
    values: list[object] = []
    for branch in branches:
        for shape in branch.shapes:
            if not isinstance(shape, Strings | Constants):
                return False
            values += _identities(shape)
    return len(set(values)) == len(values)


class _Prover:
    """Shows that nothing we would write for one shape is valid, by the specification, for another."""

    def __init__(self) -> None:
        self.steps_left = LIMITS.proof_steps

    def all_apart(self, written: list[Shape], others: list[Shape], depth: int) -> bool:
        self.steps_left -= 1 + len(written) * len(others)
        if not depth or self.steps_left < 0:
            return False
        return all(self.apart(shape, other, depth - 1) for shape in written for other in others)

    def apart(self, a: Shape, b: Shape, depth: int) -> bool:
        if isinstance(a, Object) and isinstance(b, Object):
            return any(
                self.all_apart(
                    a.properties.get(name, a.extra).shapes, b.properties.get(name, b.others).shapes, depth
                )
                for name in sorted(a.required | b.required)
            )
        if isinstance(a, Array) and isinstance(b, Array):
            certain = min(max(a.least, b.least), max(len(a.prefix), len(b.prefix)) + 1)
            return _disjoint(a.least, a.most, b.least, b.most) or any(
                self.all_apart(a.item(i).shapes, b.item(i).shapes, depth) for i in range(certain)
            )
        if isinstance(a, Number) and isinstance(b, Number):
            return _disjoint(a.low, a.high, b.low, b.high)
        if isinstance(a, String) and isinstance(b, String):
            return _disjoint(a.least, a.most, b.least, b.most)
        if isinstance(a, Strings | Constants) and isinstance(b, Strings | Constants):
            return _identities(a).isdisjoint(_identities(b))
        for listed, shape in (a, b), (b, a):
            if isinstance(listed, Strings | Constants) and isinstance(shape, String | Number):
                return enumerated(shape, _values(listed), "") is None
        return True  # different JSON types


def _values(shape: Strings | Constants) -> list[Any]:
    return list(shape.values) if isinstance(shape, Strings) else [json.loads(text) for text in shape.texts]


def _identities(shape: Strings | Constants) -> set[Any]:
    return set(map(identity, _values(shape)))


def _disjoint(low: Any, high: Any, other_low: Any, other_high: Any) -> bool:
    return any(a is not None and b is not None and a < b for a, b in ((high, other_low), (other_high, low)))
