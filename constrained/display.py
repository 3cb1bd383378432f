"""What the command line shows to a person: a streaming reply, the place of an error, a trace."""

from __future__ import annotations

import os
import sys
import unicodedata

from .errors import ParseError
from .grammar.ir import NAME_MARKS, Mark
from .reply.writer import Delta

_COLOURS = {"format": 2, "reasoning": 35, "content": 0, "id": 34, "name": 33, "key": 36, "value": 32}
_CAPTURES = {
    Mark.END: "format",
    Mark.REASONING: "reasoning",
    **dict.fromkeys((Mark.CONTENT, Mark.ANSWER), "content"),
    Mark.ID: "id",
    **dict.fromkeys(NAME_MARKS, "name"),
    **dict.fromkeys((Mark.KEY, Mark.XML_KEY), "key"),
}


class Display:
    """Prints deltas for a person: a line for each call, and reasoning under a heading."""

    def __init__(self) -> None:
        self._field: str | None = None

    def __call__(self, delta: Delta) -> None:
        [(field, value)] = delta.items()
        heading = "[reasoning]\n" if field == "reasoning" else ""
        if field == "tool_calls":
            function = value[0]["function"]
            field, heading, value = (
                f"call {value[0]['index']}",
                f"{function.get('name')} ",
                function["arguments"],
            )
        if field != self._field:
            value = (
                ("" if self._field is None else "\n\n" if self._field == "reasoning" else "\n")
                + heading
                + value
            )
        self._field = field
        print(value, end="", flush=True)


def caret(error: ParseError) -> str:
    """The line of the error, cut to fit a terminal, with a caret under the place."""
    line = "".join(character if character.isprintable() else " " for character in error.source_line)
    before, after = line[: error.column - 1], line[error.column - 1 :]
    before = f"...{before[-60:]}" if len(before) > 63 else before
    width = sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in before
    )
    hint = ""
    if error.source_line[error.column - 1 :].startswith("\r"):
        hint = "\nA reply is read byte for byte. If an editor gave it Windows line endings, save it with Unix ones."
    return f"\n  {before}{after[:30]}{'...' * (len(after) > 30)}\n  {' ' * width}^{hint}"


def trace(spans: list[tuple[Mark, str]]) -> str:
    """On a terminal, the reply in the colours of its captures, and a legend. Elsewhere, a line for each."""
    named = [(_CAPTURES.get(mark, "value"), text) for mark, text in spans]
    if os.environ.get("NO_COLOR") or not (sys.stdout.isatty() or os.environ.get("FORCE_COLOR")):
        return "\n".join(f"{name:10}{text!r}" for name, text in named)
    reply = "".join(_paint(name, text) for name, text in named)
    return f"{reply}\n\n" + "  ".join(_paint(name, name) for name in _COLOURS)


def _paint(name: str, text: str) -> str:
    """A reply's own control characters must not reach the terminal."""
    shown = "".join(c if c in "\n\t" or unicodedata.category(c) != "Cc" else ascii(c)[1:-1] for c in text)
    return f"\x1b[{_COLOURS[name]}m{shown}\x1b[0m"
