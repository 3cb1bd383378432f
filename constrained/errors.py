"""Errors say whose fault it is and where."""

from __future__ import annotations

from collections.abc import Sequence


class ConstrainedError(ValueError):
    """The root of every error that this package raises for bad input."""


class SchemaError(ConstrainedError):
    """A tool, a schema or a request that can't be compiled."""

    def __init__(self, reason: str, pointer: str | None = None, tool: str | None = None) -> None:
        super().__init__(reason, pointer, tool)
        self.reason = reason
        self.pointer = pointer
        self.tool = tool

    def __str__(self) -> str:
        place = [] if self.tool is None else [f"tool {self.tool!r}"]
        if self.pointer is not None:
            place.append(self.pointer or "at the schema's root")
        return f"{', '.join(place)}: {self.reason}" if place else self.reason


class LimitError(SchemaError):
    """Input past one of the stated limits."""


class GrammarError(ConstrainedError):
    """A format that is unknown, or whose grammar file is wrong."""


class TokenizerError(ConstrainedError):
    """A tokenizer whose tokens can't be read as bytes."""


class ParseError(ConstrainedError):
    """A reply that the grammar refuses. `position` counts characters; lines and columns start at 1."""

    def __init__(self, reason: str, text: str, position: int, expected: Sequence[str] = ()) -> None:
        super().__init__(reason, text, position, expected)
        self.reason = reason
        self.text = text
        self.position = position
        self.expected = tuple(expected)
        start = text.rfind("\n", 0, position) + 1
        self.line = text.count("\n", 0, position) + 1
        self.column = position - start + 1
        self.source_line = text[start:].partition("\n")[0]

    def __str__(self) -> str:
        wanted = ""
        if self.expected:
            more = f" or one of {len(self.expected) - 12} more" if len(self.expected) > 12 else ""
            wanted = f"; expected {' or '.join(self.expected[:12])}{more}"
        return f"line {self.line}, column {self.column}: {self.reason}{wanted}"
