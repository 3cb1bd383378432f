"""Multiplies a schema's combinators out.

An *alternative* is subschemas that a value must meet by their own keywords, and subschemas that it must
not meet. `$ref` and `allOf` add to each alternative. `anyOf`, `oneOf` and conditions split it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from ..errors import LimitError, SchemaError
from ..limits import LIMITS
from .dialect import Part, escape
from .keywords import Hard
from .pattern import Pattern
from .references import Document
from .shapes import String

CONDITION = "condition"  # Marks the words of a subschema that a condition brought in.
COMBINATORS = frozenset(
    {"$ref", "allOf", "anyOf", "oneOf", "not", "if", "dependentSchemas", "dependencies"}
    | {"unevaluatedProperties", "unevaluatedItems"}
)
_FEW = 12  # alternatives. Past that, it pays to drop the impossible ones before they split again.


class Exclusion(NamedTuple):
    """A value meets none of `parts` but the one `taken`, because of the keyword at `pointer`."""

    pointer: str
    parts: Sequence[Part]
    taken: int = -1


class Alternative(NamedTuple):
    parts: tuple[Part, ...] = ()  # in standard spelling
    exclusions: tuple[Exclusion, ...] = ()


class Context(Protocol):
    document: Document

    def spend(self, steps: int, pointer: str) -> None: ...

    def relax(self, pointer: str, reason: str | Hard = "") -> None: ...

    def pattern(self, source: str, pointer: str) -> String:
        """Raises Hard."""

    def charge(self, pattern: Pattern, pointer: str) -> Pattern:
        """Counts the work of making it, whether or not a cache had it."""


class Expander:
    def __init__(self, context: Context, is_possible: Callable[[Alternative], bool]) -> None:
        self._context = context
        self._is_possible = is_possible
        self._trail: list[int] = []

    def expand(self, found: list[Alternative], part: Part, is_condition: bool = False) -> list[Alternative]:
        """Those values of `found` that meet `part` too."""
        schema, pointer = part
        self._context.spend(1 + sum([2 + len(parts) // 8 for parts, _ in found]) // 2, pointer)
        if isinstance(schema, bool):
            return found if schema else []
        words = self._context.document.words(part)
        if is_condition:
            words[CONDITION] = True
        own = (Part(words, pointer),)
        if COMBINATORS.isdisjoint(words):
            return [Alternative(parts + own, exclusions) for parts, exclusions in found]
        if id(schema) in self._trail:
            raise cycle_error(pointer)
        if len(self._trail) >= LIMITS.combinator_depth:
            raise LimitError(f"references and combinators are over {LIMITS.combinator_depth} deep", pointer)
        self._trail.append(id(schema))
        if "unevaluatedProperties" in words or "unevaluatedItems" in words:
            result = [
                self._evaluate(after, len(parts))
                for parts, exclusions in found
                for after in self._combine([Alternative(parts + own, exclusions)], *own[0])
            ]
        else:
            result = self._combine([Alternative(parts + own, others) for parts, others in found], *own[0])
        self._trail.pop()
        return result

    def _combine(self, found: list[Alternative], words: dict[str, Any], pointer: str) -> list[Alternative]:
        is_condition = CONDITION in words

        def members(keyword: str) -> list[Part]:
            return [Part(member, f"{pointer}/{keyword}/{i}") for i, member in enumerate(words[keyword])]

        if "$ref" in words:
            found = self.expand(found, self._context.document.resolve(words["$ref"], pointer), is_condition)
        for member in members("allOf") if "allOf" in words else ():
            found = self.expand(found, member, is_condition)
        if "not" in words:
            found = _excluding(found, Exclusion(f"{pointer}/not", [Part(words["not"], f"{pointer}/not")]))
        for keyword in "anyOf", "oneOf":
            if keyword in words:
                before, found, options = self._pruned(found), [], members(keyword)
                for index, option in enumerate(options):
                    exclusion = Exclusion(f"{pointer}/oneOf", options, index)
                    found += self.expand(
                        _excluding(before, exclusion) if keyword == "oneOf" else before, option, is_condition
                    )
        if "if" in words and self._has_room(found := self._pruned(found), f"{pointer}/if"):
            test, then, otherwise = (
                Part(words.get(k, True), f"{pointer}/{k}") for k in ("if", "then", "else")
            )
            unmet = _excluding(found, Exclusion(test.pointer, [test]))
            found = self.expand(self.expand(found, test, True), then, True) + self.expand(
                unmet, otherwise, True
            )
        for keyword in "dependentSchemas", "dependencies":
            for name, schema in words.get(keyword, {}).items():
                here = f"{pointer}/{keyword}"
                if not isinstance(schema, list | tuple) and self._has_room(
                    found := self._pruned(found), here
                ):
                    absent = self.expand(found, Part({"properties": {name: False}}, here), True)
                    present = self.expand(found, Part({"type": "object", "required": [name]}, here), True)
                    found = absent + self.expand(present, Part(schema, f"{here}/{escape(str(name))}"), True)
        return found

    def _pruned(self, found: list[Alternative]) -> list[Alternative]:
        return list(filter(self._is_possible, found)) if len(found) > _FEW else found

    def _has_room(self, found: list[Alternative], pointer: str) -> bool:
        if 2 * len(found) > LIMITS.alternatives // 4:
            self._context.relax(pointer, "the conditions on this value make too many alternatives")
            return False
        return True

    def _evaluate(self, alternative: Alternative, start: int) -> Alternative:
        """The parts from `start` on are a subschema and what it applies. Says of them what is left unevaluated."""
        (words, pointer), scope = (
            alternative.parts[start],
            [part.schema for part in alternative.parts[start:]],
        )
        used, added = {keyword for inner in scope for keyword in inner}, []
        for keyword, rest, doubts in (
            ("unevaluatedProperties", "additionalProperties", {"anyOf"}),
            ("unevaluatedItems", "items", {"anyOf", "contains"}),
        ):
            if keyword not in words or rest in used or any(keyword in inner for inner in scope[1:]):
                continue
            if words[keyword] is not True and doubts & used:
                self._context.relax(f"{pointer}/{keyword}")
                continue
            left: dict[str, Any] = {rest: words[keyword], CONDITION: True, "spelled": keyword}
            if rest == "items":
                left["prefixItems"] = [True] * max(len(inner.get("prefixItems", ())) for inner in scope)
            for listing in ("properties", "patternProperties") if rest != "items" else ():
                if names := [name for inner in scope for name in inner.get(listing, ())]:
                    left[listing] = dict.fromkeys(names, True)
            added.append(Part(left, pointer))
        return alternative._replace(parts=(*alternative.parts, *added))


def rest_of(words: dict[str, Any], pointer: str, keyword: str) -> Part:
    """`items` or `additionalProperties`, which may stand for an unevaluated keyword."""
    return Part(words[keyword], f"{pointer}/{words.get('spelled', keyword)}")


def cycle_error(pointer: str) -> SchemaError:
    return SchemaError("its references go round in a cycle that never reaches a value", pointer)


def _excluding(found: list[Alternative], exclusion: Exclusion) -> list[Alternative]:
    """A `oneOf` that is reached twice takes the same branch both times."""
    return [
        Alternative(parts, (*others, exclusion))
        for parts, others in found
        if all(other.pointer != exclusion.pointer or other.taken == exclusion.taken for other in others)
    ]
