"""Reads one schema object as people write it, and gives it in the spelling of draft 2020-12."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..errors import SchemaError
from .formats import FORMATS
from .keywords import ACTIVE, KEYWORDS, Handling


class Part(NamedTuple):
    """A subschema, and where it stands in its document."""

    schema: Any
    pointer: str


_ALIASES = {
    "null": "none nonetype nil",
    "boolean": "bool",
    "integer": "int long short bigint uint int8 int16 int32 int64 uint8 uint16 uint32 uint64",
    "number": "float double decimal num numeric real float32 float64",
    "string": "str text char varchar",
    "array": "list tuple set arr arraylist sequence",
    "object": "dict dictionary map hashmap mapping",
    "any": "",
}
TYPES = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases.split())}

_IDLE = {"uniqueItems": False, "minProperties": 0, "patternProperties": {}, "nullable": False}
_COMBINATORS = ("$ref", "allOf", "anyOf", "oneOf", "not", "const")


def _is_number(value: Any) -> bool:
    return type(value) is int or (isinstance(value, float) and not math.isnan(value))


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 0 and value % 1 == 0


def _is_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)


def _is_a(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types)


_FORMS: dict[str, tuple[Callable[[Any], bool], str]] = {
    keyword: (check, wanted)
    for keywords, check, wanted in (
        ("minimum maximum", _is_number, "a number"),
        ("multipleOf", lambda v: _is_number(v) and 0 < v < math.inf, "a number above 0"),
        ("exclusiveMinimum exclusiveMaximum", lambda v: type(v) is bool or _is_number(v), "a number"),
        ("minLength maxLength minItems maxItems", _is_count, "a whole number, 0 or more"),
        ("minProperties maxProperties minContains maxContains", _is_count, "a whole number, 0 or more"),
        ("pattern $ref", _is_a(str), "a string"),
        ("nullable uniqueItems", _is_a(bool), "true or false"),
        ("enum allOf anyOf oneOf prefixItems", _is_a(list, tuple), "a list"),
        ("properties patternProperties dependentSchemas dependencies", _is_a(dict), "an object"),
        (
            "dependentRequired",
            lambda v: isinstance(v, dict) and all(map(_is_names, v.values())),
            "an object of lists",
        ),
        ("required", lambda v: type(v) is bool or _is_names(v), "a list of property names"),
        ("type", lambda v: isinstance(v, str | list | tuple), "a type's name or a list of them"),
    )
    for keyword in keywords.split()
}


def escape(name: str) -> str:
    """A name as one step of a JSON pointer."""
    return name.replace("~", "~0").replace("/", "~1")


def standard(schema: Any, pointer: str) -> dict[str, Any]:
    """The keywords of `schema` that constrain something. `type` becomes a list. Subschemas are untouched."""
    if not isinstance(schema, dict):
        raise SchemaError(f"a schema must be an object, true or false, not {schema!r:.40}", pointer)
    words = {}
    for keyword, value in schema.items():
        if keyword not in ACTIVE or (value is None and keyword != "const"):
            continue
        form = _FORMS.get(keyword)
        if form and not form[0](value):
            raise SchemaError(f"must be {form[1]}, not {value!r:.40}", f"{pointer}/{keyword}")
        if keyword not in _IDLE or value != _IDLE[keyword]:
            words[keyword] = value
    if "type" in words:
        words["type"] = _types(words["type"], pointer)
        if "any" in words["type"]:
            del words["type"]
    if type(words.get("required")) is bool:  # Draft 3's: the enclosing object reads it.
        del words["required"]
    if not _RESPELLED.isdisjoint(words):
        _respell(words, schema, pointer)
    return words


def _types(value: Any, pointer: str) -> list[str]:
    types = []
    for name in [value] if isinstance(value, str) else value:
        known = TYPES.get(str(name).lower())
        if known is None:
            raise SchemaError(f"unknown type {name!r:.40}", f"{pointer}/type")
        if known not in types:
            types.append(known)
    return types


_REFUSED = frozenset(name for name, keyword in KEYWORDS.items() if keyword.handling is Handling.REFUSED)
_RESPELLED = _REFUSED.union(
    ("exclusiveMinimum", "exclusiveMaximum", "items", "format", "nullable"),
    ("if", "then", "else", "minContains", "maxContains", "dependencies"),
)


def _respell(words: dict[str, Any], schema: dict[str, Any], pointer: str) -> None:
    for keyword in _REFUSED.intersection(words):
        raise SchemaError("this keyword is not supported; use $ref", f"{pointer}/{keyword}")
    for flag, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if type(words.get(flag)) is bool and words.pop(flag) and bound in words:
            words[flag] = words.pop(bound)
    if isinstance(words.get("items"), list | tuple):
        words["prefixItems"] = words["items"]
        words["items"] = True if schema.get("additionalItems") is None else schema["additionalItems"]
    if "format" in words and not (isinstance(words["format"], str) and words["format"] in FORMATS):
        del words["format"]
    for name, needed in words.pop("dependencies", {}).items():
        needed = [needed] if isinstance(needed, str) else needed
        if isinstance(needed, list | tuple) and not _is_names(needed):
            raise SchemaError(
                f"must be a list of names, not {needed!r:.40}", f"{pointer}/dependencies/{escape(name)}"
            )
        words.setdefault("dependencies", {})[name] = needed
    for leader, followers in ("if", ("then", "else")), ("contains", ("minContains", "maxContains")):
        if leader not in words:
            for keyword in followers:
                words.pop(keyword, None)
    if words.pop("nullable", False):
        if "type" in words and "null" not in words["type"]:
            words["type"].append("null")
        if "enum" in words:
            words["enum"] = [*words["enum"], None]
        if combinators := {keyword: words.pop(keyword) for keyword in _COMBINATORS if keyword in words}:
            words["anyOf"] = [combinators, {"type": "null"}]


def subschemas(words: dict[str, Any], pointer: str) -> Iterator[tuple[Any, Any, Part]]:
    """Each one right under `words`, after its container and its key there. The containers are made copies."""
    for keyword, value in words.items():
        here, holds = f"{pointer}/{keyword}", KEYWORDS[keyword].holds
        if holds == "one":
            yield words, keyword, Part(value, here)
        elif holds:
            words[keyword] = members = list(value) if holds == "list" else dict(value)
            for key, member in enumerate(value) if holds == "list" else value.items():
                if not (keyword == "dependencies" and isinstance(member, list | tuple)):
                    yield members, key, Part(member, f"{here}/{escape(str(key))}")
