"""Finds the target of a `$ref`, by pointer, `$id` or anchor. Nothing is ever fetched."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from ..errors import SchemaError
from .dialect import Part, escape, standard

_OLD_DRAFT = re.compile(r"json-schema\.org/draft-0[3-7]/")
_VALUES = frozenset({"enum", "const", "default", "examples"})  # An `$id` inside one of these is data.
_MAPS = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)


class Document:
    """Up to draft 7 the siblings of a `$ref` mean nothing. In a tool they apply all the same."""

    def __init__(self, root: Any, is_tool: bool) -> None:
        self.root = Part(root, "")
        draft = root.get("$schema") if isinstance(root, dict) else None
        self.hides_siblings = not is_tool and isinstance(draft, str) and bool(_OLD_DRAFT.search(draft))
        self._targets: dict[tuple[str, str], Part] = {}

    def words(self, part: Part) -> dict[str, Any]:
        schema, pointer = part
        if self.hides_siblings and isinstance(schema, dict) and isinstance(schema.get("$ref"), str):
            schema = {keyword: schema.get(keyword) for keyword in ("$ref", "nullable")}
        return standard(schema, pointer)

    def resolve(self, reference: str, pointer: str) -> Part:
        """For the `$ref` in the subschema at `pointer`."""
        home = (
            next((at for at in _ancestors(pointer) if at in self._bases), "") if len(self._bases) > 1 else ""
        )
        if (home, reference) not in self._targets:
            # Generators often stamp an id on each subschema, and still refer from the root.
            found = self._find(reference, home) or self._find(reference, "")
            if found is None:
                is_local = self._uri(reference, home).partition("#")[0] in self._named
                reason = (
                    "points at nothing"
                    if is_local
                    else "is not in this schema, and references are never fetched"
                )
                raise SchemaError(f"{reference!r:.200} {reason}", f"{pointer}/$ref")
            self._targets[home, reference] = found
        return self._targets[home, reference]

    def _uri(self, reference: str, home: str) -> str:
        return _join(self._bases[home], reference)

    def _find(self, reference: str, home: str) -> Part | None:
        address, _, fragment = self._uri(reference, home).partition("#")
        if fragment and not (fragment := unquote(fragment)).startswith("/"):
            return self._named.get(f"{address}#{fragment}")
        if address not in self._named:
            return None
        value, pointer = self._named[address]
        for step in fragment.split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            if isinstance(value, dict) and name in value:
                value = value[name]
            elif (
                isinstance(value, list | tuple)
                and re.fullmatch("0|[1-9][0-9]{0,9}", name)
                and int(name) < len(value)
            ):
                value = value[int(name)]
            else:
                return None
        return Part(value, pointer + fragment)

    @cached_property
    def _named(self) -> dict[str, Part]:
        """By URI."""
        return self._index[0]

    @cached_property
    def _bases(self) -> dict[str, str]:
        """By pointer, the URI of each subschema that has one."""
        return self._index[1]

    @cached_property
    def _index(self) -> tuple[dict[str, Part], dict[str, str]]:
        named, bases = {"": self.root}, {"": ""}
        todo: list[tuple[Any, Any, str]] = [(self.root.schema, None, "")]
        for schema, path, base in todo:
            if not isinstance(schema, dict):
                todo += [(item, (path, i), base) for i, item in enumerate(schema) if isinstance(item, dict)]
                continue
            for keyword, value in schema.items() if not _NAMES.isdisjoint(schema) else ():
                if keyword in _NAMES and isinstance(value, str) and not value.startswith("#/"):
                    part = Part(schema, _pointer(path))
                    address, _, anchor = _join(
                        base, value if keyword in ("$id", "id") else f"#{value}"
                    ).partition("#")
                    if address != base:
                        bases[part.pointer] = base = address
                        named.setdefault(address, part)
                    named.setdefault(f"{address}#{anchor}", part)
            for keyword, value in schema.items():
                if not isinstance(value, _CONTAINERS) or keyword in _VALUES:
                    continue
                if keyword in _MAPS and isinstance(value, dict):
                    here = (path, keyword)
                    todo += [
                        (member, (here, key), base)
                        for key, member in value.items()
                        if isinstance(member, dict)
                    ]
                elif keyword != "required":
                    todo.append((value, (path, keyword), base))
        return named, bases


_NAMES = frozenset({"$id", "id", "$anchor", "$dynamicAnchor"})
_CONTAINERS = (dict, list, tuple)


def _join(base: str, reference: str) -> str:
    if reference.startswith("#") or not reference:  # `urljoin` would drop a URN.
        return base + reference
    try:
        return urljoin(base, reference)
    except ValueError:
        return reference


def _pointer(path: Any) -> str:
    """A path is its parent's and a step, since few need to be spelled out."""
    return "" if path is None else f"{_pointer(path[0])}/{escape(str(path[1]))}"


def _ancestors(pointer: str) -> list[str]:
    found = [pointer]
    while pointer:
        found.append(pointer := pointer.rpartition("/")[0])
    return found
