"""What becomes of each JSON Schema keyword. Any word that isn't here is an annotation."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Handling(Enum):
    ENFORCED = "Enforced"
    REFUSED = "Refused"


class Keyword(NamedTuple):
    handling: Handling
    holds: str | None = None  # subschemas: "one", a "list" or a "map" of them
    unless: str = ""  # where it is relaxed after all


class Hard(Exception):
    """A keyword can't be enforced here. The text says why."""


class TooLarge(Hard):
    """It was found out by doing as much work as the limit allows."""


_ENFORCED, _REFUSED = Handling
_NEGATION = (
    "what it rules out has a relaxed keyword; or ruling it out takes an undeclared key of some kind, a "
    "repeated item or two kinds of item; or it is past a limit"
)
_PATTERN = (
    "it has a back-reference, a word boundary, a look-behind or inline flags; or a look-ahead that is not "
    "right after a leading ^; or it is past a limit"
)
_UNEVALUATED = "an anyOf beside it could evaluate some"

KEYWORDS: dict[str, Keyword] = {
    "type": Keyword(_ENFORCED),
    "nullable": Keyword(_ENFORCED),
    "const": Keyword(_ENFORCED),
    "$ref": Keyword(_ENFORCED),
    "allOf": Keyword(_ENFORCED, "list"),
    "anyOf": Keyword(_ENFORCED, "list"),
    "minimum": Keyword(_ENFORCED),
    "maximum": Keyword(_ENFORCED),
    "exclusiveMinimum": Keyword(_ENFORCED),
    "exclusiveMaximum": Keyword(_ENFORCED),
    "minLength": Keyword(_ENFORCED),
    "maxLength": Keyword(_ENFORCED),
    "items": Keyword(_ENFORCED, "one"),
    "prefixItems": Keyword(_ENFORCED, "list"),
    "minItems": Keyword(_ENFORCED),
    "maxItems": Keyword(_ENFORCED),
    "properties": Keyword(_ENFORCED, "map"),
    "required": Keyword(_ENFORCED),
    "additionalProperties": Keyword(_ENFORCED, "one"),
    "maxProperties": Keyword(_ENFORCED),
    "dependentRequired": Keyword(_ENFORCED),
    "enum": Keyword(
        _ENFORCED, unless="in a tool, no member has the declared type: then only the type is checked"
    ),
    "oneOf": Keyword(_ENFORCED, "list", _NEGATION),
    "not": Keyword(_ENFORCED, "one", _NEGATION),
    "if": Keyword(_ENFORCED, "one", _NEGATION),
    "then": Keyword(_ENFORCED, "one", _NEGATION),
    "else": Keyword(_ENFORCED, "one", _NEGATION),
    "multipleOf": Keyword(_ENFORCED, None, "it has more digits than a float holds"),
    "pattern": Keyword(_ENFORCED, None, _PATTERN),
    "patternProperties": Keyword(_ENFORCED, "map", _PATTERN),
    "format": Keyword(_ENFORCED, None, "it is regex, idn-email or idn-hostname"),
    "uniqueItems": Keyword(_ENFORCED, None, "the items are not all from one enum of scalars"),
    "contains": Keyword(_ENFORCED, "one", "prefixItems, uniqueItems or another contains is beside it"),
    "minContains": Keyword(_ENFORCED, None, "its contains is"),
    "maxContains": Keyword(_ENFORCED, None, "its contains is"),
    "propertyNames": Keyword(_ENFORCED, "one", "it is past a limit"),
    "minProperties": Keyword(
        _ENFORCED,
        None,
        "it could take two undeclared keys, which might be the same; or maxProperties and a dependency are beside it",
    ),
    "dependentSchemas": Keyword(_ENFORCED, "map", "it is past a limit"),
    "dependencies": Keyword(_ENFORCED, "map", "it is past a limit"),
    "unevaluatedProperties": Keyword(_ENFORCED, "one", _UNEVALUATED),
    "unevaluatedItems": Keyword(_ENFORCED, "one", "an anyOf or a contains beside it could evaluate some"),
    "$dynamicRef": Keyword(_REFUSED),
    "$recursiveRef": Keyword(_REFUSED),
}

ACTIVE = frozenset(KEYWORDS)


def table() -> str:
    """For docs/schemas.md."""
    rows: dict[str, list[str]] = {}
    for name, keyword in KEYWORDS.items():
        text = keyword.handling.value + (f". Relaxed where {keyword.unless}" if keyword.unless else "")
        rows.setdefault(text, []).append(f"`{name}`")
    return "| Keywords | |\n|---|---|\n" + "".join(
        f"| {', '.join(names)} | {text}. |\n" for text, names in rows.items()
    )


class Relaxed(NamedTuple):
    """A keyword that the masks don't enforce."""

    tool: str | None  # None for a bare schema or a response format
    pointer: str
    keyword: str
    reason: str
