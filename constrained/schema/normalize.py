"""JSON Schema to shapes.

A node stands for a conjunction of subschemas, or for what is left of a node without some others. Nodes are
remembered, which closes the cycles of a recursive schema, and get their shapes when these are first asked
for. Each alternative's keywords are merged type by type, and then what it excludes is subtracted.

Whatever can't be enforced is left out, so a node may be too wide but never too narrow. It is noted on the
node, and reported if a reply can reach that. A node with such a note is never subtracted.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum, auto
from functools import partial
from typing import Any

from ..errors import LimitError, SchemaError
from ..limits import LIMITS
from . import containers, scalars
from .alternatives import Alternative, Exclusion, Expander, cycle_error
from .dialect import Part
from .difference import Difference, Rivals
from .flat import flat_value
from .keywords import ACTIVE, KEYWORDS, Hard, Relaxed, TooLarge
from .pattern import Pattern
from .proofs import children, needed, remove_empty
from .references import Document
from .regex import BadPattern
from .search import compile_pattern
from .shapes import ANYTHING, NOTHING, Node, Shape, String

_ALL_TYPES = ("null", "boolean", "number", "string", "array", "object")
_PEEKS = 10  # nodes that may be waiting on one another's shapes, to no more end than a short cut


class _Mode(IntEnum):
    WRITTEN = auto()  # what a reply may hold: a tool's objects are closed
    WIDE = auto()  # what is ruled out: all that is valid by the specification
    NARROW = auto()  # what is ruled out of that in turn


class _Busy(Exception):
    """A node's shapes are asked for while they are being made, or a look at them takes too long."""


class Normalizer:
    """Reads one schema. `tool` is the tool's name, and turns on the rules for tools."""

    def __init__(self, schema: Any, tool: str | None) -> None:
        self.document = Document(schema, tool is not None)
        self._tool = tool
        self._nodes: dict[Hashable, Node] = {}
        self._sources: dict[Node, tuple[frozenset[Any], Any]] = {}  # what it meets, and what keeps that alive
        self._pending: dict[
            Node, tuple[_Mode, Callable[[], list[Shape]]] | None
        ] = {}  # None while it is made
        self._rivals: dict[Hashable, Rivals] = {}
        self._notes: dict[Node, dict[str, str]] = {}  # the reason for each relaxed pointer
        self._mode, self._current = _Mode.WRITTEN, NOTHING
        self._patterns: dict[str, String | Hard] = {}
        self._charged: set[Hashable] = set()
        self.steps = self._proof_steps = self._peeks = 0
        self.relaxed: dict[str, Relaxed] = {}
        self.void_enums: set[str] = set()  # the subschemas whose enum is left out

    def run(self) -> Node:
        root = self._later(partial(self._read, [self.document.root], self._tool is not None), "")
        nodes, seen = [root], {root, ANYTHING, NOTHING}
        try:
            for node in nodes:
                for shape in self._force(node):
                    for child in children(shape):
                        if child in self._sources and child not in seen:
                            seen.add(child)
                            nodes.append(child)
        except _Busy as busy:
            raise cycle_error(busy.args[0].pointer) from None
        if cause := remove_empty(nodes):
            wanted = "object of arguments" if cause is root and self._tool is not None else "finite value"
            raise SchemaError(f"no {wanted} can satisfy this schema", cause.pointer)
        for pointer, reason in (note for node in nodes for note in self._notes.get(node, {}).items()):
            self.relaxed.setdefault(pointer, Relaxed(self._tool, pointer, pointer.rpartition("/")[2], reason))
        return root

    def relax(self, pointer: str, reason: str | Hard = "") -> None:
        """`pointer` is the keyword's."""
        text = str(reason) or KEYWORDS[pointer.rpartition("/")[2]].unless
        self._notes.setdefault(self._current, {})[pointer] = text
        if isinstance(reason, TooLarge) and reason not in self._charged:
            self._charged.add(reason)
            self.spend(LIMITS.schema_steps // 6, pointer)

    def pattern(self, source: str, pointer: str) -> String:
        if source not in self._patterns:
            try:
                self._patterns[source] = shape = String(*compile_pattern(source))
                self.charge(shape.pattern, pointer)
            except BadPattern as error:
                raise SchemaError(f"not a regular expression: {error}", pointer) from None
            except Hard as error:
                self._patterns[source] = error
        if isinstance(found := self._patterns[source], Hard):
            raise found.with_traceback(None)
        return found

    def charge(self, pattern: Pattern, pointer: str) -> Pattern:
        if (key := (pattern.description, pattern.size)) not in self._charged:
            self._charged.add(key)
            self.spend(pattern.size // 2, pointer)
        return pattern

    def adopt(self, node: Node) -> None:
        for note in self._notes.get(node, {}).items():
            self.relax(*note)

    def spend(self, steps: int, pointer: str) -> None:
        if self._peeks:
            self._proof_steps += steps
            if self._proof_steps > LIMITS.proof_steps:  # That is no reason to refuse the schema.
                raise _Busy(self._current)
            return
        self.steps += steps
        if self.steps > LIMITS.schema_steps:
            reason = f"the schema takes over {LIMITS.schema_steps} steps to read, with its combinators and patterns"
            raise LimitError(reason, pointer)

    def prove(self, steps: int) -> None:
        self._proof_steps += steps
        if self._proof_steps > LIMITS.proof_steps:
            raise Hard("the schema's negations take too long to work out")

    # Nodes.

    def node(self, parts: list[Part]) -> Node:
        parts = [found for part in parts if (found := self._followed(part)).schema is not True]
        if not parts:
            return ANYTHING
        if len(parts) == 1 and (flat := flat_value(parts[0].schema)):
            return flat
        # One dict may stand at several pointers, and the members of an enum all stand at one.
        source = frozenset([(part.pointer, id(part.schema)) for part in parts])
        if (source, self._mode) not in self._nodes:
            if any(part.schema is False for part in parts):
                return NOTHING
            self._nodes[source, self._mode] = node = self._later(partial(self._read, parts), parts[0].pointer)
            self._sources[node] = source, parts
        return self._nodes[source, self._mode]

    def _followed(self, part: Part) -> Part:
        """All the subschemas that are only a `$ref` to one place share its node."""
        for _ in range(4):
            schema = part.schema
            if type(schema) is not dict:
                break
            if type(reference := schema.get("$ref")) is not str:
                return Part(True, part.pointer) if ACTIVE.isdisjoint(schema) else part
            if len(ACTIVE.intersection(schema)) > 1:
                break
            part = self.document.resolve(reference, part.pointer)
        return part

    def _rival(self, part: Part) -> Node:
        mode, self._mode = self._mode, _Mode.NARROW if self._mode is _Mode.WIDE else _Mode.WIDE
        try:
            return self.node([part])
        finally:
            self._mode = mode

    def unlike(self, node: Node, part: Part) -> Node:
        return self.without(node, self._rival(part), part.pointer)

    def without(self, node: Node, rival: Node, pointer: str) -> Node:
        source = self._sources[node][0] if node in self._sources else frozenset([node])
        if rival in self._sources and self._sources[rival][0] <= source:
            return NOTHING
        key = source | {("without", rival)}, self._mode
        if key not in self._nodes:
            self._nodes[key] = rest = self._later(
                partial(self._subtract_node, node, rival, pointer), node.pointer
            )
            self._sources[rest] = key[0], rival
        return self._nodes[key]

    def _later(self, make: Callable[[], list[Shape]], pointer: str) -> Node:
        node = Node([], pointer)
        self._pending[node] = self._mode, make
        return node

    def _force(self, node: Node) -> list[Shape]:
        if node in self._pending:
            if (work := self._pending[node]) is None:
                raise _Busy(node)
            outer, self._pending[node] = (self._mode, self._current), None
            self._mode, self._current = work[0], node
            try:
                node.shapes = work[1]()
            except _Busy:
                self._pending[node] = work
                raise
            finally:
                self._mode, self._current = outer
            del self._pending[node]
        return node.shapes

    def peek(self, node: Node) -> list[Shape] | None:
        if node not in self._pending:
            return node.shapes
        if self._peeks == _PEEKS:
            return None
        self._peeks += 1
        try:
            return self._force(node)
        except _Busy:
            return None
        finally:
            self._peeks -= 1

    # Shapes.

    def _read(self, parts: list[Part], is_arguments: bool = False) -> list[Shape]:
        found, expander = [Alternative()], Expander(self, self._is_possible)
        for part in parts:
            found = expander.expand(found, part)
        return [shape for alternative in found for shape in self._shapes(alternative, is_arguments)]

    def _is_possible(self, alternative: Alternative) -> bool:
        """More may be added to the alternative, so its objects stay open, and its notes are dropped."""
        outer = self._mode, self._current
        self._mode, self._current = _Mode.WIDE if self._mode is _Mode.WIDE else _Mode.NARROW, Node([])
        self.spend(4 + len(alternative.parts), alternative.parts[-1].pointer)
        try:
            return any(
                all(self.peek(node) != [] for node in needed(shape)) for shape in self._shapes(alternative)
            )
        finally:
            self._mode, self._current = outer

    def _shapes(self, alternative: Alternative, is_arguments: bool = False) -> list[Shape]:
        parts = alternative.parts
        types: Sequence[str] = ("object",) if is_arguments else _ALL_TYPES
        for words, _ in parts:
            if "type" in words:
                types = _common(types, words["type"])
        values = self._values(parts)
        if values is not None:
            types = scalars.inhabited(types, values[0])
        found: list[Shape | None] = []
        for kind in types:
            if kind not in ("array", "object"):
                shape = scalars.scalar(kind, parts, self, self._mode is _Mode.WIDE)
                found.append(shape if shape is None or values is None else scalars.enumerated(shape, *values))
                continue
            pins = values and [
                (containers.pin(v, values[1]),) for v in values[0] if scalars.type_of(v) == kind
            ]
            for pin in [()] if pins is None else pins:
                if kind == "array":
                    found.append(containers.array(self, parts + pin))
                else:
                    closes = self._tool is not None and self._mode is _Mode.WRITTEN
                    found.append(containers.record(self, parts + pin, closes, is_arguments))
        shapes = [shape for shape in found if shape is not None]
        for exclusion in alternative.exclusions if shapes else ():
            shapes = self._subtract(shapes, self._rivals_of(exclusion), exclusion.pointer, exclusion.taken)
        return shapes

    def _values(self, parts: Sequence[Part]) -> tuple[list[Any], str] | None:
        """The values that every `enum` and `const` admits, and where the last of these stands."""
        found = None
        for words, pointer in parts:
            for keyword in "enum", "const":
                if keyword not in words:
                    continue
                values = words["enum"] if keyword == "enum" else [words["const"]]
                if len(values) > LIMITS.enum_members:
                    raise LimitError(f"it has over {LIMITS.enum_members} members", f"{pointer}/enum")
                self.spend(len(values) // 16, pointer)
                if keyword == "enum" and self._tool is not None and scalars.is_void(words):
                    self.void_enums.add(pointer)
                    self.relax(
                        f"{pointer}/enum", "no member has the declared type, so only the type is checked"
                    )
                    continue
                if found is not None:
                    known = set(map(scalars.identity, found[0]))
                    values = [value for value in values if scalars.identity(value) in known]
                found = (values, f"{pointer}/{keyword}")
        return found

    # Negation.

    def _rivals_of(self, exclusion: Exclusion) -> Rivals:
        key = exclusion.pointer, self._mode is _Mode.WIDE
        if key not in self._rivals:
            nodes = [self._rival(part) for part in exclusion.parts]
            for node in nodes:
                self._force(node)
            self._rivals[key] = Rivals(self, nodes)
        return self._rivals[key]

    def _subtract_node(self, node: Node, rival: Node, pointer: str) -> list[Shape]:
        shapes, _ = self._force(node), self._force(rival)
        self.adopt(node)
        return self._subtract(shapes, Rivals(self, [rival]), pointer)

    def _subtract(self, shapes: list[Shape], rivals: Rivals, pointer: str, taken: int = -1) -> list[Shape]:
        difference, result = Difference(self, pointer), list[Shape]()
        for shape in shapes:
            pieces = [shape]
            for number, node, rival in rivals.near(shape):
                if number == taken:
                    continue
                try:
                    left = []
                    for piece in pieces:
                        if difference.are_apart(piece, rival):
                            left.append(piece)
                        elif node in self._notes:
                            raise Hard(f"what it rules out depends on {next(iter(self._notes[node]))}")
                        else:
                            left += difference.pieces(piece, rival)
                    if len(left) > len(pieces) and len(result) + len(left) > LIMITS.alternatives:
                        raise Hard("it makes too many alternatives")
                    pieces = left
                except Hard as error:
                    self._proof_steps += LIMITS.proof_steps // 4 * isinstance(error, TooLarge)
                    self.relax(pointer, str(error))
                    break
            result += pieces
        return result


def _common(left: Sequence[str], right: Sequence[str]) -> list[str]:
    """The types in both. An integer is a number too."""
    if left is _ALL_TYPES and len(right) == 1:
        return [*right]
    common = [kind for kind in left if kind in right]
    if "number" in common:
        return [kind for kind in common if kind != "integer"]
    if "integer" not in common and all("integer" in side or "number" in side for side in (left, right)):
        common.append("integer")
    return common
