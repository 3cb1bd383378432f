"""What becomes of each JSON Schema keyword. Any word that isn't here is an annotation."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Handling(Enum):
    ENFORCED = "enforced by the masks"
    RELAXED = "checked on the finished call"
    REFUSED = "refused"


class Keyword(NamedTuple):
    handling: Handling
    applies_to: str | None = None  # a JSON type, or None for all
    holds: str | None = None  # subschemas: "one", a "list" or a "map" of them


_ENFORCED, _RELAXED, _REFUSED = Handling

KEYWORDS: dict[str, Keyword] = {
    "type": Keyword(_ENFORCED),
    "nullable": Keyword(_ENFORCED),
    "enum": Keyword(_ENFORCED),
    "const": Keyword(_ENFORCED),
    "$ref": Keyword(_ENFORCED),
    "allOf": Keyword(_ENFORCED, None, "list"),
    "anyOf": Keyword(_ENFORCED, None, "list"),
    "oneOf": Keyword(_ENFORCED, None, "list"),
    "minimum": Keyword(_ENFORCED, "number"),
    "maximum": Keyword(_ENFORCED, "number"),
    "exclusiveMinimum": Keyword(_ENFORCED, "number"),
    "exclusiveMaximum": Keyword(_ENFORCED, "number"),
    "minLength": Keyword(_ENFORCED, "string"),
    "maxLength": Keyword(_ENFORCED, "string"),
    "pattern": Keyword(_ENFORCED, "string"),
    "items": Keyword(_ENFORCED, "array", "one"),
    "prefixItems": Keyword(_ENFORCED, "array", "list"),
    "minItems": Keyword(_ENFORCED, "array"),
    "maxItems": Keyword(_ENFORCED, "array"),
    "properties": Keyword(_ENFORCED, "object", "map"),
    "required": Keyword(_ENFORCED, "object"),
    "additionalProperties": Keyword(_ENFORCED, "object", "one"),
    "not": Keyword(_RELAXED, None, "one"),
    "if": Keyword(_RELAXED, None, "one"),
    "then": Keyword(_RELAXED, None, "one"),
    "else": Keyword(_RELAXED, None, "one"),
    "multipleOf": Keyword(_RELAXED, "number"),
    "format": Keyword(_RELAXED, "string"),
    "uniqueItems": Keyword(_RELAXED, "array"),
    "contains": Keyword(_RELAXED, "array", "one"),
    "minContains": Keyword(_RELAXED, "array"),
    "maxContains": Keyword(_RELAXED, "array"),
    "unevaluatedItems": Keyword(_RELAXED, "array", "one"),
    "patternProperties": Keyword(_RELAXED, "object", "map"),
    "propertyNames": Keyword(_RELAXED, "object", "one"),
    "minProperties": Keyword(_RELAXED, "object"),
    "maxProperties": Keyword(_RELAXED, "object"),
    "dependentRequired": Keyword(_RELAXED, "object"),
    "dependentSchemas": Keyword(_RELAXED, "object", "map"),
    "dependencies": Keyword(_RELAXED, "object", "map"),
    "unevaluatedProperties": Keyword(_RELAXED, "object", "one"),
    "$dynamicRef": Keyword(_REFUSED),
    "$recursiveRef": Keyword(_REFUSED),
}

ACTIVE = frozenset(KEYWORDS)
UNENFORCED = frozenset(name for name, keyword in KEYWORDS.items() if keyword.handling is not _ENFORCED)

# The formats of the specification. Others, such as OpenAPI's "int32", are annotations.
FORMATS = frozenset(
    {
        *("date", "time", "date-time", "duration", "email", "idn-email", "hostname", "idn-hostname"),
        *("ipv4", "ipv6", "uri", "uri-reference", "iri", "iri-reference", "uri-template", "uuid"),
        *("json-pointer", "relative-json-pointer", "regex"),
    }
)


class Relaxed(NamedTuple):
    """A keyword that the masks don't enforce."""

    tool: str | None  # None for a bare schema or a response format
    pointer: str
    keyword: str
    reason: str
