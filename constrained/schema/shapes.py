"""The normal form of a schema: a node is a union of shapes, and a shape has exactly one JSON type.

References, combinators and negations are gone. Nodes form a graph, with a cycle wherever the schema
recurs. A node with no shapes admits nothing; every shape that remains admits something.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from msgspec import Struct

from .pattern import ANY_TEXT, Pattern, but, listed, only


class Node:
    __slots__ = ("pointer", "shapes")

    def __init__(self, shapes: list[Shape], pointer: str = "") -> None:
        self.shapes = shapes
        self.pointer = pointer


class Constants(NamedTuple):
    """Null, booleans or enumerated numbers, as JSON texts."""

    texts: tuple[str, ...]


class Strings(NamedTuple):
    values: tuple[str, ...]


class String(NamedTuple):
    pattern: Pattern = ANY_TEXT
    least: int = 0
    most: int | None = None


class Number(NamedTuple):
    """The bounds are inclusive. It is a multiple of `step`, and of none of `avoided`."""

    integer: bool
    low: Fraction | int | None = None
    high: Fraction | int | None = None
    step: Fraction | None = None
    avoided: tuple[Fraction, ...] = ()


class Quota(NamedTuple):
    """From `least` to `most` of an array's items past its prefix are `special`. The rest are `ordinary`."""

    special: Node
    ordinary: Node
    least: int = 1
    most: int | None = None


class Array(Struct, eq=False):
    prefix: list[Node]
    items: Node
    least: int = 0
    most: int | None = None
    quota: Quota | None = None
    is_unique: bool = False  # Then it has no prefix and no quota, and its items are listed scalars.

    def item(self, index: int) -> Node:
        return self.prefix[index] if index < len(self.prefix) else self.items


class Object(Struct, eq=False):
    """An undeclared key is a text of `keys`, and holds what `others` has for its label."""

    properties: dict[str, Node]  # Every name that the other fields have is here.
    required: frozenset[str]
    others: dict[int, Node]
    keys: Pattern = ANY_TEXT
    least: int = 0  # Undeclared keys count as one towards it, since they might all be the same.
    most: int | None = None
    implies: dict[str, frozenset[str]] | None = None  # the names that each brings with it, at any remove
    needs_other: bool = False  # whether there must be an undeclared key

    def value(self, name: str) -> Node:
        if name in self.properties:
            return self.properties[name]
        label = self.keys.label_of(name) if self.others else None
        return NOTHING if label is None else self.others.get(label, NOTHING)

    def open_keys(self, has_value: Callable[[Node], object]) -> Pattern | None:
        """The keys that can hold a value. Each start of one that is declared can go on to one that isn't."""
        labels = frozenset(label for label, node in self.others.items() if has_value(node))
        if not labels:
            return None
        keys = only(self.keys, labels)
        if keys is not ANY_TEXT and (
            ends := {name for name in self.properties if keys.state_after(name) in keys.finite}
        ):
            keys = but(keys, listed(frozenset(ends), math.inf), most_states=math.inf)
        return keys if keys.labels else None


Shape = Constants | Strings | String | Number | Array | Object

NOTHING = Node([])
ANYTHING = Node([])
BY_TYPE: dict[str, Shape] = {
    "null": Constants(("null",)),
    "boolean": Constants(("false", "true")),
    "integer": Number(True),
    "number": Number(False),
    "string": String(),
    "array": Array([], ANYTHING),
    "object": Object({}, frozenset(), {0: ANYTHING}),
}
ANYTHING.shapes += [shape for name, shape in BY_TYPE.items() if name != "integer"]
