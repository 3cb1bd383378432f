"""Arrays and objects: the keywords of several subschemas merged into one shape."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, Protocol

from ..errors import SchemaError
from ..limits import LIMITS
from . import scalars
from .alternatives import CONDITION, Context, rest_of
from .dialect import Part, escape
from .flat import flat_value
from .keywords import Hard
from .pattern import ANY_TEXT, Pattern, both, classified, either, listed, of_length
from .shapes import NOTHING, Array, Constants, Node, Object, Quota, Shape, String, Strings

_OPENERS = ("additionalProperties", "patternProperties", "unevaluatedProperties")
_CONDITIONS = frozenset({"if", "dependentRequired", "dependentSchemas", "dependencies"})
_RARE = _CONDITIONS | {"propertyNames", "minProperties", "maxProperties"}


class Reader(Context, Protocol):
    def node(self, parts: list[Part]) -> Node:
        """For the values that meet all of `parts`. Its shapes may come later."""

    def unlike(self, node: Node, part: Part) -> Node:
        """For those of its values that don't meet `part`."""

    def peek(self, node: Node) -> list[Shape] | None:
        """Its shapes, unless they depend on the ones being made."""

    def adopt(self, node: Node) -> None:
        """Takes on its relaxed keywords, for a node that is used and then dropped."""


def array(reader: Reader, parts: Sequence[Part]) -> Array | None:
    least, most = scalars.counts(parts, "minItems", "maxItems")
    if most is not None and most < least:
        return None
    length = max([len(words.get("prefixItems", ())) for words, _ in parts], default=0)
    nodes = []
    for index in range(length + 1):
        members = []
        for words, pointer in parts:
            if index < len(words.get("prefixItems", ())):
                members.append(Part(words["prefixItems"][index], f"{pointer}/prefixItems/{index}"))
            elif "items" in words:
                members.append(rest_of(words, pointer, "items"))
        nodes.append(reader.node(members))
    shape = Array(nodes[:-1], nodes[-1], least, most)
    for words, pointer in parts:
        if "uniqueItems" in words and (most is None or most > 1):
            shapes = None if length else reader.peek(shape.items)
            shape.is_unique = shapes is not None and all(isinstance(s, Strings | Constants) for s in shapes)
            if not shape.is_unique:
                reader.relax(f"{pointer}/uniqueItems")
    for words, pointer in parts:
        if "contains" not in words:
            continue
        wanted, bounds = Part(words["contains"], f"{pointer}/contains"), ("minContains", "maxContains")
        fewest, limit = scalars.counts([Part({"minContains": 1} | words, pointer)], *bounds)
        if length or shape.is_unique or shape.quota:
            reader.relax(wanted.pointer)
        elif limit is not None and limit < fewest:
            return None
        else:
            ordinary = shape.items if limit is None else reader.unlike(shape.items, wanted)
            shape.quota = Quota(reader.node([*members, wanted]), ordinary, fewest, limit)
    return shape


def record(reader: Reader, parts: Sequence[Part], closes: bool, is_arguments: bool) -> Object | None:
    """`closes` turns on the rule for tools."""
    declared: dict[str, Any] = {}
    required: list[str] = []
    is_open = declares = is_rare = False
    for words, _ in parts:
        declared.update(words.get("properties", ()))
        required += words.get("required", ())
        is_rare = is_rare or not _RARE.isdisjoint(words)
        if closes and CONDITION not in words:
            declares |= bool(words.get("properties")) or (is_arguments and "properties" in words)
        is_open = is_open or (closes and any(words.get(keyword, False) is not False for keyword in _OPENERS))
    is_closed = declares and not is_open
    names, implies = (
        _names(reader, parts) if is_rare else None,
        _implications(reader, parts) if is_rare else {},
    )
    extra = [*required, *implies, *(name for some in implies.values() for name in sorted(some))]
    if is_rare and is_closed:
        extra += [
            name for words, _ in parts if not _CONDITIONS.isdisjoint(words) for name in _mentioned(words)
        ]
    elif isinstance(names, list):
        extra += names
    declared.update({name: None for name in extra if name not in declared})
    here = f"{parts[0].pointer}/properties" if parts else ""
    try:
        scalars.check_text("".join(declared), here)
    except TypeError:
        raise SchemaError("property names must be strings", here) from None
    rules = [_Rule(reader, part) for part in parts if not _ABOUT_VALUES.isdisjoint(part.schema)]
    reader.spend(len(declared) * len(rules), here)
    is_plain = len(rules) == 1 and not rules[0].patterns
    properties = {}
    for name, schema in declared.items():
        node = flat_value(schema) if is_plain else None
        if node is None:
            members = [member for rule in rules for member in rule.declared(name)]
            required += [
                name for member, _ in members if type(member) is dict and member.get("required") is True
            ]
            node = reader.node(members)
        properties[name] = node
    shape = Object(properties, frozenset(required), {})
    if not (is_closed or isinstance(names, list)):
        _open(reader, shape, rules, names or ANY_TEXT)
    return _restrict(reader, shape, parts, names, implies) if is_rare else shape


_ABOUT_VALUES = frozenset({"properties", "patternProperties", "additionalProperties"})


class _Rule:
    """What one subschema asks of the value of a key."""

    def __init__(self, reader: Reader, part: Part) -> None:
        words, self.pointer = part
        self._properties = words.get("properties", {})
        self.rest = (
            [rest_of(words, self.pointer, "additionalProperties")] if "additionalProperties" in words else []
        )
        self.patterns: list[tuple[Pattern, Part]] = []
        try:
            for source, schema in words.get("patternProperties", {}).items():
                here = f"{self.pointer}/patternProperties/{escape(str(source))}"
                self.patterns.append(
                    (_whole(reader, reader.pattern(str(source), here), here), Part(schema, here))
                )
        except Hard as error:
            self.give_up(reader, error)

    def give_up(self, reader: Reader, error: Hard) -> None:
        reader.relax(f"{self.pointer}/patternProperties", error)
        self.patterns, self.rest = [], []

    def declared(self, name: str) -> list[Part]:
        members = [part for pattern, part in self.patterns if pattern.label_of(name) is not None]
        if name in self._properties:
            members.append(Part(self._properties[name], f"{self.pointer}/properties/{escape(name)}"))
        return members or self.rest


def _whole(reader: Reader, shape: String, pointer: str) -> Pattern:
    """With the length in the automaton."""
    if shape[1:] == (0, None):
        return shape.pattern
    return reader.charge(both(shape.pattern, of_length(shape.least, shape.most)), pointer)


def _open(reader: Reader, shape: Object, rules: list[_Rule], keys: Pattern) -> None:
    """A key's label has a bit for each pattern that it matches."""
    bits: dict[Pattern, int] = {}
    for rule in rules:
        try:
            for pattern, _ in rule.patterns:
                if pattern not in bits:
                    if len(bits) == LIMITS.key_patterns:
                        raise Hard(f"the object has over {LIMITS.key_patterns} patterns")
                    keys, bits[pattern] = (
                        reader.charge(classified(keys, pattern, 1 << len(bits)), rule.pointer),
                        1 << len(bits),
                    )
        except Hard as error:
            rule.give_up(reader, error)
    shape.keys = keys
    for label in sorted(keys.labels):
        members = []
        for rule in rules:
            members += [part for pattern, part in rule.patterns if label & bits[pattern]] or rule.rest
        if (node := reader.node(members)) is not NOTHING:
            shape.others[label] = node


def _names(reader: Reader, parts: Sequence[Part]) -> Pattern | list[str] | None:
    """What `propertyNames` allows."""
    members = [
        Part(words["propertyNames"], f"{at}/propertyNames") for words, at in parts if "propertyNames" in words
    ]
    if not members:
        return None
    node = reader.node([*members, Part(_TEXT, members[0].pointer)])
    try:
        if (shapes := reader.peek(node)) is None:
            raise Hard("it is nested in too many negations")
        reader.adopt(node)
        texts = [text for shape in shapes if isinstance(shape, Strings) for text in shape.values]
        patterns = [
            _whole(reader, shape, members[0].pointer) for shape in shapes if isinstance(shape, String)
        ]
        if not patterns:
            return sorted(set(texts))
        patterns += [listed(frozenset(texts))] if texts else []
        return reduce(lambda left, right: reader.charge(either(left, right), node.pointer), patterns)
    except Hard as error:
        reader.relax(members[0].pointer, error)
        return None


_TEXT = {"type": "string"}


def _implications(reader: Reader, parts: Sequence[Part]) -> dict[str, frozenset[str]]:
    direct: dict[str, list[str]] = {}
    for words, _ in parts:
        for name, names in [
            *words.get("dependentRequired", {}).items(),
            *words.get("dependencies", {}).items(),
        ]:
            if isinstance(names, list | tuple):
                direct.setdefault(name, []).extend(names)
    implies = {}
    for name in direct:
        found, todo = {name}, [name]
        while todo:
            todo += (new := set(direct.get(todo.pop(), ())) - found)
            found |= new
        implies[name] = frozenset(found)
        reader.spend(len(found) // 4, parts[0].pointer)
    return implies


def _restrict(
    reader: Reader,
    shape: Object,
    parts: Sequence[Part],
    names: Pattern | list[str] | None,
    implies: dict[str, frozenset[str]],
) -> Object | None:
    allowed = set(names) if isinstance(names, list) else None
    for name in shape.properties if names is not None else ():
        if names.label_of(name) is None if isinstance(names, Pattern) else name not in (allowed or ()):
            shape.properties[name] = NOTHING
    shape.implies = implies or None
    shape.required = requiring(shape, shape.required)
    shape.least, shape.most = scalars.counts(parts, "minProperties", "maxProperties")
    if shape.most is not None and shape.most < shape.least:
        return None
    if not can_count(shape):
        shape.least = 0
        for words, pointer in parts:
            if "minProperties" in words:
                reader.relax(f"{pointer}/minProperties")
    return shape


def requiring(shape: Object, names: Any) -> frozenset[str]:
    """The required names, with `names` and all that they bring with them."""
    return shape.required.union(names, *((shape.implies or {}).get(name, ()) for name in names))


def can_count(shape: Object) -> bool:
    """Whether the masks can see to its least number of keys, with no dead end."""
    missing = shape.least - len(shape.required)
    return missing <= 0 or not ((missing > 1 and shape.others) or (shape.implies and shape.most is not None))


def _mentioned(words: Any) -> list[str]:
    """The property names that conditions bring in. Closing the object must not shut them out."""
    if isinstance(words, list | tuple):
        return [name for item in words for name in ([item] if isinstance(item, str) else _mentioned(item))]
    if not isinstance(words, dict):
        return []
    nested = [words.get(keyword) for keyword in ("required", "if", "then", "else", "allOf", "anyOf", "oneOf")]
    for keyword in "properties", "dependentRequired", "dependentSchemas", "dependencies":
        if isinstance(words.get(keyword), dict):
            nested += [*words[keyword], *(() if keyword == "properties" else words[keyword].values())]
    return _mentioned(nested)


def pin(value: Any, pointer: str) -> Part:
    """A subschema that admits one array or object."""
    if isinstance(value, dict):
        members = {name: {"const": member} for name, member in value.items()}
        return Part({"properties": members, "required": list(value), "additionalProperties": False}, pointer)
    items = [{"const": item} for item in value]
    return Part({"prefixItems": items, "minItems": len(value), "maxItems": len(value)}, pointer)
