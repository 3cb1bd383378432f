"""JSON Schema to shapes.

A node stands for a conjunction of subschemas. `$ref` and `allOf` add to the conjunction, `anyOf` and
`oneOf` multiply it out into alternatives, and each alternative's keywords are merged type by type.
Conjunctions are remembered, which closes the cycles of a recursive schema.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import LimitError, SchemaError
from ..limits import LIMITS
from . import scalars
from .dialect import Part, escape, resolve, standard
from .flat import flat_value
from .keywords import KEYWORDS, UNENFORCED, Relaxed
from .proofs import Branch, overlapping, remove_empty
from .shapes import ANYTHING, BY_TYPE, NOTHING, Array, Node, Object, Shape

_ALL_TYPES = ("null", "boolean", "number", "string", "array", "object")
_COMBINATORS = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
_OPENERS = ("additionalProperties", "patternProperties", "unevaluatedProperties")


class _Alternative(NamedTuple):
    parts: list[Part]  # in standard spelling
    choices: dict[str, int]  # for each oneOf on the way, by pointer, the branch taken


class Normalizer:
    """Reads one schema. `tool` is the tool's name, and turns on the rules for tools."""

    def __init__(self, schema: Any, tool: str | None) -> None:
        self._schema = schema
        self._tool = tool
        self._nodes: dict[frozenset[tuple[str, int]], tuple[Node, list[Part]]] = {}
        self._unread: list[tuple[Node, list[Part]]] = []
        self._branches: list[list[Branch]] = []
        self._steps = 0
        self._may_be_empty = False
        self.relaxed: dict[str, Relaxed] = {}
        self.void_enums: set[str] = set()  # the subschemas whose enum is left out

    def run(self) -> Node:
        root = Node([])
        self._read(root, [Part(self._schema, "")], is_arguments=self._tool is not None)
        while self._unread:
            self._read(*self._unread.pop())
        if self._may_be_empty and (
            cause := remove_empty([root, *(node for node, _ in self._nodes.values())])
        ):
            wanted = "object of arguments" if cause is root and self._tool is not None else "finite value"
            raise SchemaError(f"no {wanted} can satisfy this schema", cause.pointer)
        for pointer in overlapping(self._branches) if self._branches else ():
            self._relax(pointer, "oneOf", "its branches may overlap")
        return root

    def _relax(self, pointer: str, keyword: str, reason: str) -> None:
        pointer = f"{pointer}/{keyword}"
        self.relaxed.setdefault(pointer, Relaxed(self._tool, pointer, keyword, reason))

    def _spend(self, steps: int, pointer: str) -> None:
        self._steps += steps
        if self._steps > LIMITS.schema_steps:
            reason = f"the schema has over {LIMITS.schema_steps} subschemas once its combinators are multiplied out"
            raise LimitError(reason, pointer)

    def _node(self, parts: list[Part]) -> Node:
        if not parts:
            return ANYTHING
        # One dict may stand at several pointers, and the members of an enum all stand at one.
        key = frozenset([(part.pointer, id(part.schema)) for part in parts])
        if key in self._nodes:
            self._may_be_empty = True  # a cycle, perhaps
        else:
            self._nodes[key] = entry = (Node([], parts[0].pointer), parts)
            self._unread.append(entry)
        return self._nodes[key][0]

    def _read(self, node: Node, parts: list[Part], is_arguments: bool = False) -> None:
        branches = []
        for alternative in self._conjoin(parts, ()):
            shapes = self._shapes(alternative.parts, is_arguments)
            node.shapes += shapes
            if alternative.choices:
                branches.append(Branch(shapes, alternative.choices))
        if branches:
            self._branches.append(branches)
        self._may_be_empty |= not node.shapes

    def _conjoin(self, parts: list[Part], trail: tuple[int, ...]) -> list[_Alternative]:
        alternatives = self._alternatives(parts[0], trail)
        for part in parts[1:]:
            alternatives = self._product(alternatives, self._alternatives(part, trail), part.pointer)
        return alternatives

    def _product(
        self, left: list[_Alternative], right: list[_Alternative], pointer: str
    ) -> list[_Alternative]:
        sizes = [sum(len(alternative.parts) for alternative in side) for side in (left, right)]
        self._spend(len(left) * len(right) + (sizes[0] * len(right) + sizes[1] * len(left)) // 4, pointer)
        return [
            _Alternative(a.parts + b.parts, a.choices | b.choices)
            for a in left
            for b in right
            if all(a.choices.get(place, branch) == branch for place, branch in b.choices.items())
        ]

    def _alternatives(self, part: Part, trail: tuple[int, ...]) -> list[_Alternative]:
        schema, pointer = part
        self._spend(1, pointer)
        if isinstance(schema, bool):
            return [_Alternative([], {})] if schema else []
        words = standard(schema, pointer)
        alternatives = [_Alternative([Part(words, pointer)], {})]
        if _COMBINATORS.isdisjoint(words):
            return alternatives
        if id(schema) in trail:
            raise SchemaError("its references go round in a cycle that never reaches a value", pointer)
        if len(trail) >= LIMITS.combinator_depth:
            raise LimitError(f"references and combinators are over {LIMITS.combinator_depth} deep", pointer)
        trail = (*trail, id(schema))
        required = [Part(member, f"{pointer}/allOf/{i}") for i, member in enumerate(words.get("allOf", ()))]
        if "$ref" in words:
            required.insert(0, resolve(self._schema, words["$ref"], pointer))
        if required:
            alternatives = self._product(alternatives, self._conjoin(required, trail), pointer)
        for keyword in "anyOf", "oneOf":
            if keyword in words:
                options = [
                    _Alternative(parts, choices | {pointer: i} if keyword == "oneOf" else choices)
                    for i, member in enumerate(words[keyword])
                    for parts, choices in self._alternatives(Part(member, f"{pointer}/{keyword}/{i}"), trail)
                ]
                alternatives = self._product(alternatives, options, pointer)
        return alternatives

    def _shapes(self, parts: list[Part], is_arguments: bool) -> list[Shape]:
        types: Sequence[str] = ("object",) if is_arguments else _ALL_TYPES
        for words, _ in parts:
            if "type" in words:
                types = _common(types, words["type"])
        values = self._values(parts)
        if values is not None:
            types = _inhabited(types, values[0])
        shapes: list[Shape | None] = []
        for kind in types:
            if kind in ("array", "object"):
                pins = (
                    [[]]
                    if values is None
                    else [[_pin(value, values[1])] for value in values[0] if scalars.type_of(value) == kind]
                )
                for pin in pins:
                    whole = parts + pin
                    shapes.append(
                        self._array(whole) if kind == "array" else self._object(whole, is_arguments)
                    )
                continue
            shape: Shape | None = BY_TYPE[kind]
            if kind == "string":
                shape = scalars.string(parts, self._relax)
            elif kind in ("integer", "number"):
                shape = scalars.number(parts, kind == "integer")
            shapes.append(shape if shape is None or values is None else scalars.enumerated(shape, *values))
        for words, pointer in parts:
            for keyword in () if UNENFORCED.isdisjoint(words) else words:
                applies_to = KEYWORDS[keyword].applies_to
                if keyword in UNENFORCED and _common(types, [applies_to] if applies_to else _ALL_TYPES):
                    self._relax(pointer, keyword, "the masks can't enforce it")
        return [shape for shape in shapes if shape is not None]

    def _values(self, parts: list[Part]) -> tuple[list[Any], str] | None:
        """The values that every `enum` and `const` admits, and where the last of these stands."""
        found = None
        for words, pointer in parts:
            for keyword in "enum", "const":
                if keyword not in words:
                    continue
                values = words["enum"] if keyword == "enum" else [words["const"]]
                self._spend(len(values) // 16, pointer)
                if keyword == "enum" and self._tool is not None and _is_void(words):
                    self.void_enums.add(pointer)
                    self._relax(
                        pointer, "enum", "no member has the declared type, so only the type is checked"
                    )
                    continue
                if found is not None:
                    known = set(map(scalars.identity, found[0]))
                    values = [value for value in values if scalars.identity(value) in known]
                found = (values, f"{pointer}/{keyword}")
        return found

    def _array(self, parts: list[Part]) -> Array | None:
        least, most = scalars.counts(parts, "minItems", "maxItems")
        if most is not None and most < least:
            return None
        length = max((len(words.get("prefixItems", ())) for words, _ in parts), default=0)
        nodes = []
        for index in range(length + 1):
            members = []
            for words, pointer in parts:
                if index < len(words.get("prefixItems", ())):
                    members.append(Part(words["prefixItems"][index], f"{pointer}/prefixItems/{index}"))
                elif "items" in words:
                    members.append(Part(words["items"], f"{pointer}/items"))
            nodes.append((len(members) == 1 and flat_value(members[0].schema)) or self._node(members))
        return Array(nodes[:-1], nodes[-1], least, most)

    def _object(self, parts: list[Part], is_arguments: bool) -> Object:
        declared: dict[str, Any] = {}
        required: list[str] = []
        others = []
        is_open = declares = False
        for words, pointer in parts:
            declared.update(words.get("properties", ()))
            declares |= bool(words.get("properties")) or (is_arguments and "properties" in words)
            required += words.get("required", ())
            is_open = is_open or any(words.get(keyword, False) is not False for keyword in _OPENERS)
            others += _undeclared(words, pointer)
        for name in required:
            declared.setdefault(name)
        closed = self._tool is not None and declares and not is_open
        for words, _ in parts if closed else ():
            if not UNENFORCED.isdisjoint(words):
                declared.update(dict.fromkeys(name for name in _mentioned(words) if name not in declared))
        here = f"{parts[0].pointer}/properties" if parts else ""
        try:
            scalars.check_text("".join(declared), here)
        except TypeError:
            raise SchemaError("property names must be strings", here) from None
        self._spend(len(declared) * len(parts), here)
        properties = {}
        for name, only in declared.items():
            node = flat_value(only) if len(parts) == 1 else None
            if node is None:
                members = []
                for words, pointer in parts:
                    if name in words.get("properties", ()):
                        members.append(
                            Part(words["properties"][name], f"{pointer}/properties/{escape(name)}")
                        )
                    else:
                        members += _undeclared(words, pointer)
                if any(isinstance(schema, dict) and schema.get("required") is True for schema, _ in members):
                    required.append(name)
                node = self._node(members)
            properties[name] = node
        forbidden = any(part.schema is False for part in others)
        return Object(properties, frozenset(required), NOTHING if forbidden else self._node(others), closed)


def _common(left: Sequence[str], right: Sequence[str]) -> list[str]:
    """The types in both. An integer is a number too."""
    common = [kind for kind in left if kind in right]
    if "number" in common:
        return [kind for kind in common if kind != "integer"]
    if "integer" not in common and all("integer" in side or "number" in side for side in (left, right)):
        common.append("integer")
    return common


def _inhabited(types: Sequence[str], values: list[Any]) -> list[str]:
    """Those of `types` that one of `values` has."""
    kinds = set(map(scalars.type_of, values))
    return [kind for kind in types if kind in kinds or (kind == "number" and "integer" in kinds)]


def _is_void(words: dict[str, Any]) -> bool:
    """Whether the enum has members, none of the type declared beside it. Null is left out of account."""
    types = [kind for kind in words.get("type", ()) if kind != "null"]
    values = [value for value in words["enum"] if value is not None]
    return bool(types and values) and not _inhabited(types, values)


def _undeclared(words: dict[str, Any], pointer: str) -> list[Part]:
    """What one subschema asks of a key that it doesn't declare. `patternProperties` is relaxed."""
    if "additionalProperties" not in words or "patternProperties" in words:
        return []
    return [Part(words["additionalProperties"], f"{pointer}/additionalProperties")]


def _mentioned(words: Any) -> list[str]:
    """The property names that relaxed conditions bring in. Closing the object must not shut them out."""
    if isinstance(words, list | tuple):
        return [name for item in words for name in ([item] if isinstance(item, str) else _mentioned(item))]
    if not isinstance(words, dict):
        return []
    nested = [words.get(keyword) for keyword in ("required", "if", "then", "else", "allOf", "anyOf", "oneOf")]
    for keyword in "properties", "dependentRequired", "dependentSchemas", "dependencies":
        if isinstance(words.get(keyword), dict):
            nested += [*words[keyword], *(() if keyword == "properties" else words[keyword].values())]
    return _mentioned(nested)


def _pin(value: Any, pointer: str) -> Part:
    """A subschema that admits one array or object."""
    if isinstance(value, dict):
        members = {name: {"const": member} for name, member in value.items()}
        return Part({"properties": members, "required": list(value), "additionalProperties": False}, pointer)
    items = [{"const": item} for item in value]
    return Part({"prefixItems": items, "minItems": len(value), "maxItems": len(value)}, pointer)
