"""What becomes of each keyword of a request, for `constrained check`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .errors import SchemaError
from .schema.dialect import Part, subschemas
from .schema.keywords import KEYWORDS
from .schema.references import Document
from .schema.request import answer_schema, checked, name_and_parameters, read_request, tool_list
from .spec import ReplySpec, named_format

_BY_LETTERS = {keyword.lower(): keyword for keyword in KEYWORDS}


class Finding(NamedTuple):
    verdict: str  # enforced, relaxed, ignored or wrong
    pointer: str
    text: str


def request_findings(
    tools: Any, tool_choice: Any, parallel_tool_calls: Any, response_format: Any, format: str | None
) -> Iterator[tuple[str, list[Finding]]]:
    """For each tool, then the response format, and then the request if something else is wrong with it."""
    names: dict[str, None] = {}
    if format:
        named_format(format)
    for index, tool in enumerate(tool_list(tools)):
        title = f"tools[{index}]"
        try:
            name, parameters = name_and_parameters(tool, index)
            title = f"tool {name!r}"
            if name in names:
                raise SchemaError("an earlier tool has this name")
            names[name], found = None, findings(parameters, name)
            if format:
                ReplySpec(format, [tool]).parser()
        except SchemaError as error:
            found = [Finding("wrong", error.pointer or "", error.reason)]
        yield title, found
    try:
        if (schema := answer_schema(response_format)) is not None:
            yield "response format", findings(schema, None)
        read_request([{"name": name} for name in names], tool_choice, parallel_tool_calls, None)
    except SchemaError as error:
        yield "request", [Finding("wrong", "", error.reason)]


def findings(schema: Any, tool: str | None) -> list[Finding]:
    """A schema that is wrong has only that finding."""
    try:
        relaxed = {entry.pointer: entry.reason for entry in checked(schema, tool).relaxed}
    except SchemaError as error:
        return [Finding("wrong", error.pointer or "", error.reason)]
    found = list(_walk(Document(schema, tool is not None), relaxed))
    return found + [Finding("relaxed", *entry) for entry in relaxed.items()]


def _walk(document: Document, relaxed: dict[str, str]) -> Iterator[Finding]:
    todo, seen = [document.root], set()
    while todo:
        schema, pointer = part = todo.pop()
        if pointer in seen or not isinstance(schema, dict):
            continue
        seen.add(pointer)
        try:
            words = document.words(part)
            targets = [document.resolve(words["$ref"], pointer)] if "$ref" in words else []
        except SchemaError as error:  # No value gets there, or the compile would have failed.
            yield Finding("ignored", error.pointer or "", error.reason)
            continue
        left_out = {keyword for keyword in words if f"{pointer}/{keyword}" in relaxed}
        left_out |= {other for keyword in left_out for other in _FOLLOWERS.get(keyword, ())}
        if enforced := [keyword for keyword in KEYWORDS if keyword in words and keyword not in left_out]:
            yield Finding("enforced", pointer, ", ".join(enforced))
        yield from _ignored(document, part, words)
        inner = [
            below for _, _, below in subschemas({keyword: words[keyword] for keyword in enforced}, pointer)
        ]
        todo += reversed(targets + inner)


_FOLLOWERS = {
    "if": ("then", "else"),
    "contains": ("minContains", "maxContains"),
    "patternProperties": ("additionalProperties",),
}


def _ignored(document: Document, part: Part, words: dict[str, Any]) -> Iterator[Finding]:
    """Words that look like constraints and are none."""
    for word, value in part.schema.items():
        meant, here = _BY_LETTERS.get(word.lower().replace("_", "")), f"{part.pointer}/{word}"
        if meant and meant != word:
            yield Finding("ignored", here, f"not a keyword; did you mean {meant!r}?")
        elif (
            meant and word not in words and word != "nullable" and document.hides_siblings and "$ref" in words
        ):
            yield Finding("ignored", here, "beside a $ref it means nothing in this draft")
        elif word == "format" and word not in words:
            yield Finding("ignored", here, f"{value!r:.40} is not a format of the specification")
