"""A short cut for the schemas that most tools have: plain types and string enums, in one object.

It gives exactly what the Normalizer would, in a third of the time, or None. It reports no errors.
"""

from __future__ import annotations

from typing import Any

from .dialect import TYPES
from .keywords import ACTIVE
from .shapes import BY_TYPE, Array, Node, Object, Strings

_PLAIN = {alias: Node([BY_TYPE[name]]) for alias, name in TYPES.items() if name != "any"}
_OBJECT = frozenset({"type", "properties", "required"})
_ENUM = frozenset({"type", "enum"})
_LIST = frozenset({"type", "items"})
_TEXT = frozenset({str})


def flat_arguments(schema: Any) -> Node | None:
    if (
        type(schema) is not dict
        or schema.get("type") != "object"
        or not ACTIVE.intersection(schema) <= _OBJECT
    ):
        return None
    declared, required = schema.get("properties"), schema.get("required", [])
    if type(declared) is not dict or type(required) is not list or not _are_ascii([*declared, *required]):
        return None
    properties = {}
    for name, member in declared.items():
        if (node := flat_value(member)) is None:
            return None
        properties[name] = node
    names = frozenset(required)
    return Node([Object(properties, names, {})]) if names <= properties.keys() else None


def flat_value(schema: Any, may_nest: bool = True) -> Node | None:
    if type(schema) is not dict or type(kind := schema.get("type")) is not str:
        return None
    keywords = ACTIVE.intersection(schema)
    if len(keywords) == 1:
        return _PLAIN.get(kind)
    if keywords == _ENUM and kind == "string" and type(values := schema["enum"]) is list:
        return Node([Strings(tuple(set(values)))]) if values and _are_ascii(values) else None
    if keywords == _LIST and kind == "array" and may_nest and (items := flat_value(schema["items"], False)):
        return Node([Array([], items)])
    return None


def _are_ascii(texts: list[Any]) -> bool:
    return _TEXT.issuperset(map(type, texts)) and "".join(texts).isascii()
