"""The values of one shape that are not of another: what `not`, `oneOf` and `if` come down to.

Most pairs are apart, and that is tried first. Otherwise the first shape is cut into pieces, each of which
breaks one rule of the second. Pieces may overlap, since the automaton follows all of them at once.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, Protocol

from msgspec.structs import replace

from . import scalars
from .containers import can_count, requiring
from .grid import MOST_AVOIDED
from .keywords import Hard
from .pattern import ANY_TEXT, both, but, listed, product
from .shapes import ANYTHING, NOTHING, Array, Constants, Node, Number, Object, Quota, Shape, String, Strings

_DEPTH = 4  # to which values are compared to show that two shapes are apart
_FEW = 8  # rivals, which are all compared. More are looked up by their constants.


class Graph(Protocol):
    def peek(self, node: Node) -> list[Shape] | None: ...

    def without(self, node: Node, rival: Node, pointer: str) -> Node: ...

    def prove(self, steps: int) -> None:
        """Raises Hard once the budget is spent."""


class Difference:
    """For the keyword at `pointer`."""

    def __init__(self, graph: Graph, pointer: str) -> None:
        self._graph = graph
        self._pointer = pointer

    def are_apart(self, a: Shape, b: Shape, depth: int = _DEPTH) -> bool:
        if scalars.kind_of(a) != scalars.kind_of(b):
            return True
        self._graph.prove(1)
        if isinstance(a, Strings | Constants):
            self._graph.prove(len(a[0]) // 8)
            return len(_kept(a, b)) == len(a[0])
        if isinstance(b, Strings | Constants):
            return self.are_apart(b, a)
        if isinstance(a, Number) and isinstance(b, Number):
            return _disjoint(a.low, a.high, b.low, b.high)
        assert not isinstance(a, Number) and not isinstance(b, Number)
        if _disjoint(a.least, a.most, b.least, b.most):
            return True
        if isinstance(a, Object) and isinstance(b, Object):
            pairs = [(a.value(name), b.value(name)) for name in sorted(a.required | b.required)]
        elif isinstance(a, Array) and isinstance(b, Array):
            certain = min(max(a.least, b.least), max(len(a.prefix), len(b.prefix)) + 1)
            pairs = [(a.item(index), b.item(index)) for index in range(certain)]
        else:
            assert isinstance(a, String) and isinstance(b, String)
            self._graph.prove((a.pattern.size + b.pattern.size) // 16)
            return not both(a.pattern, b.pattern).labels
        self._graph.prove(len(pairs) // 4)
        is_barred = any(NOTHING in pair for pair in pairs)
        return is_barred or any(self._nodes_apart(*pair, depth - 1) for pair in pairs)

    def _nodes_apart(self, a: Node, b: Node, depth: int = _DEPTH) -> bool:
        if not depth or (ours := self._graph.peek(a)) is None or (theirs := self._graph.peek(b)) is None:
            return False
        return all(self.are_apart(shape, other, depth) for shape in ours for other in theirs)

    def pieces(self, a: Shape, b: Any) -> list[Shape]:
        """For two shapes of one JSON type. Raises Hard."""
        if isinstance(a, Strings | Constants):
            return [type(a)(kept)] if (kept := _kept(a, b)) else []
        if isinstance(a, String):
            return [piece for piece in _strings(a, b) if scalars.has_text(piece)]
        if isinstance(a, Number):
            return [piece for piece in _numbers(a, b) if scalars.has_number(piece)]
        found: list[Any] = list(self._arrays(a, b) if isinstance(a, Array) else self._objects(a, b))
        self._graph.prove(sum(4 + len(getattr(piece, "properties", ())) // 8 for piece in found))
        return [piece for piece in found if piece.most is None or piece.least <= piece.most]

    def _rest(self, node: Node, rival: Node) -> Node | None:
        """None if it is plain that nothing is left."""
        if rival is NOTHING or node is NOTHING or rival is ANYTHING or node is rival:
            return node if rival is NOTHING and node is not NOTHING else None
        rest = self._graph.without(node, rival, self._pointer)
        return None if self._graph.peek(rest) == [] else rest

    def _arrays(self, a: Array, b: Array) -> Iterator[Array]:
        yield from (replace(a, least=least, most=most) for least, most in _outside(a, b))
        if b.is_unique and not a.is_unique and (a.most is None or a.most > 1):
            raise Hard("it would take an array with a repeated item")
        size = max(len(a.prefix), len(b.prefix))
        prefix = [a.item(index) for index in range(size)]

        def changed(least: int, **changes: Any) -> Array:
            if a.is_unique or a.quota:
                raise Hard("it would take an array with two kinds of item")
            return replace(a, **{"prefix": prefix, "least": max(a.least, least), **changes})

        for index in range(size if a.most is None else min(size, a.most)):
            if rest := self._rest(prefix[index], b.item(index)):
                yield changed(index + 1, prefix=[*prefix[:index], rest, *prefix[index + 1 :]])
        if (a.most is None or a.most > size) and (rest := self._rest(a.items, b.items)):
            if self._nodes_apart(a.items, b.items):
                yield replace(a, least=max(a.least, size + 1))
            else:
                yield changed(0, quota=Quota(rest, a.items))
        if b.quota:
            if size or b.quota[2:] != (1, None):
                raise Hard("it would take an array with a count of one kind of item")
            yield changed(0, items=self._rest(a.items, b.quota.special) or NOTHING)

    def _objects(self, a: Object, b: Object) -> Iterator[Object]:
        if b.needs_other:
            raise Hard("it would take an object without some kind of undeclared key")
        new = {name: a.value(name) for name in b.properties if name not in a.properties}
        declared = replace(a, properties=a.properties | new)
        # The undeclared key that `a` needs may be one that is declared now.
        met = [name for name, node in new.items() if a.needs_other and node is not NOTHING]
        starts = [declared, *(replace(_with(declared, name), needs_other=False) for name in met)]
        for piece in (piece for start in starts for piece in self._declared_objects(start, b)):
            if not can_count(piece):
                raise Hard("it would take an object with some number of undeclared keys")
            yield piece

    def _declared_objects(self, a: Object, b: Object) -> Iterator[Object]:
        """Each name that `b` declares, `a` does."""
        self._graph.prove(len(a.properties))
        yield from (replace(a, least=least, most=most) for least, most in _outside(a, b))
        for name in sorted(b.required - a.required):
            yield replace(a, properties=a.properties | {name: NOTHING})
        for name, node in a.properties.items():
            if rest := self._rest(node, b.value(name)):
                yield replace(_with(a, name), properties=a.properties | {name: rest})
        for name, names in (b.implies or {}).items():
            present = _with(a, name)
            for other in sorted(names - present.required):
                yield replace(present, properties=a.properties | {other: NOTHING})
        pairs = [(node, b.others.get(theirs, NOTHING)) for node, theirs in _classes(a, b)]
        if any(self._rest(*pair) for pair in pairs):
            if not all(self._nodes_apart(*pair) for pair in pairs):
                raise Hard("it would take an object with some kind of undeclared key")
            yield replace(a, needs_other=True)


def _with(shape: Object, name: str) -> Object:
    return replace(shape, required=requiring(shape, [name]))


def _classes(a: Object, b: Object) -> list[tuple[Node, int]]:
    """For each kind of undeclared key that `a` takes, its node and its label in `b`, or -1."""
    if not a.others or b.keys is ANY_TEXT or not b.others:
        return [(node, 0) for node in a.others.values()]

    def note(ours: int | None, theirs: int | None) -> int | None:
        return None if ours is None else ours << 32 | (0 if theirs is None else theirs + 1)

    pairs = dict.fromkeys(
        divmod(label, 1 << 32) for label in sorted(product(a.keys, b.keys, "", note).labels)
    )
    return [(a.others[ours], theirs - 1) for ours, theirs in pairs if ours in a.others]


def _disjoint(low: Any, high: Any, other_low: Any, other_high: Any) -> bool:
    return any(a is not None and b is not None and a < b for a, b in ((high, other_low), (other_high, low)))


def _outside(a: Any, b: Any) -> Iterator[tuple[int, int | None]]:
    """The sizes that `a` allows and `b` doesn't."""
    if a.least < b.least:
        yield a.least, b.least - 1 if a.most is None else min(a.most, b.least - 1)
    if b.most is not None and (a.most is None or a.most > b.most):
        yield max(a.least, b.most + 1), a.most


def _kept(a: Strings | Constants, b: Shape) -> tuple[str, ...]:
    admits = scalars.admitter(b)
    return tuple(text for text, value in zip(a[0], scalars.values_of(a), strict=True) if not admits(value))


def _strings(a: String, b: String | Strings) -> Iterator[String]:
    if isinstance(b, Strings):
        b = String(listed(frozenset(b.values)))
    yield from (String(a.pattern, *sizes) for sizes in _outside(a, b))
    if b.pattern is not ANY_TEXT:
        yield a._replace(pattern=but(a.pattern, b.pattern))


def _numbers(a: Number, b: Number | Constants) -> Iterator[Number]:
    if isinstance(b, Constants):
        for value in sorted(set(scalars.values_of(b))):
            yield scalars.beyond(a, scalars.exact(value), -1)
            a = scalars.beyond(a, scalars.exact(value), 1)
        yield a
        return
    yield from (
        scalars.beyond(a, bound, sign) for bound, sign in ((b.low, -1), (b.high, 1)) if bound is not None
    )
    for step in [Fraction(1)] * (b.integer and not a.integer) + ([b.step] if b.step else []):
        if len(a.avoided) == MOST_AVOIDED:
            raise Hard("it would take a number that is a multiple of none of several")
        yield a._replace(avoided=tuple(sorted({*a.avoided, step})))
    yield from (a._replace(step=scalars.common_multiple(a.step, step)) for step in b.avoided)


class Rivals:
    """The shapes that a keyword rules out, each with the number and the node of its subschema."""

    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self._graph = graph
        self._all = [(number, node, shape) for number, node in enumerate(nodes) for shape in node.shapes]
        self._tag: str | None = None
        self._by_value: dict[Any, list[int]] = defaultdict(list)
        self._others: list[int] = []
        if len(self._all) > _FEW:
            objects = [shape for _, _, shape in self._all if isinstance(shape, Object)]
            names = Counter(
                name for shape in objects for name in sorted(shape.required) if self._listed(shape, name)
            )
            self._tag = max(names, key=names.__getitem__, default=None)
            for index, (_, _, shape) in enumerate(self._all):
                for found in (
                    map(self._by_value.__getitem__, values)
                    if (values := self._values(shape))
                    else [self._others]
                ):
                    found.append(index)

    def _listed(self, shape: Object, name: str) -> list[Any] | None:
        shapes = self._graph.peek(shape.properties[name]) or []
        lists = [scalars.values_of(inner) for inner in shapes if isinstance(inner, Strings | Constants)]
        return [(name, value) for values in lists for value in values] if len(lists) == len(shapes) else None

    def _values(self, shape: Shape) -> Any:
        """The constants that a shape is one of, or that its tag is. Shapes that have none in common are apart."""
        if isinstance(shape, Object) and self._tag in shape.required:
            return self._listed(shape, str(self._tag))
        return scalars.values_of(shape) if isinstance(shape, Strings | Constants) else None

    def near(self, shape: Shape) -> list[tuple[int, Node, Shape]]:
        if not (self._by_value and (values := self._values(shape))):
            return self._all
        found = {index for value in values for index in self._by_value.get(value, ())}
        return [self._all[index] for index in sorted([*found, *self._others])]
