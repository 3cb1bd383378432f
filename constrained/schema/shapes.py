"""The normal form of a schema: a node is a union of shapes, and a shape has exactly one JSON type.

References and combinators are gone. Nodes form a graph, with a cycle wherever the schema recurs.
A node with no shapes admits nothing; every shape that remains admits something.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from msgspec import Struct

from .pattern import ANY_TEXT, Pattern


class Node:
    __slots__ = ("pointer", "shapes")

    def __init__(self, shapes: list[Shape], pointer: str = "") -> None:
        self.shapes = shapes
        self.pointer = pointer


class Constants(NamedTuple):
    """Null, booleans and enumerated numbers, as JSON texts."""

    texts: tuple[str, ...]


class Strings(NamedTuple):
    values: tuple[str, ...]


class String(NamedTuple):
    pattern: Pattern = ANY_TEXT
    least: int = 0
    most: int | None = None


class Number(NamedTuple):
    """The bounds are inclusive."""

    integer: bool
    low: Fraction | int | None = None
    high: Fraction | int | None = None


class Array(Struct, eq=False):
    prefix: list[Node]
    items: Node
    least: int = 0
    most: int | None = None

    def item(self, index: int) -> Node:
        return self.prefix[index] if index < len(self.prefix) else self.items


class Object(Struct, eq=False):
    properties: dict[str, Node]  # Every required name is here.
    required: frozenset[str]
    others: Node  # what the schema lets undeclared keys hold
    closed: bool = False  # by the rule for tools, whatever `others` says

    @property
    def extra(self) -> Node:
        """What an undeclared key may hold in a reply."""
        return NOTHING if self.closed else self.others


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
    "object": Object({}, frozenset(), ANYTHING),
}
ANYTHING.shapes += [shape for name, shape in BY_TYPE.items() if name != "integer"]
