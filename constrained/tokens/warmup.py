"""Scans the common lexemes at start-up, so that no request has to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

from ..automaton.positions import Along, Word
from ..automaton.spelling import BACKSLASH
from ..automaton.walk import ahead, walk
from ..grammar.numbers import Numbers
from .steps import StepTable

_PLAIN = [{"type": name} for name in ("string", "integer", "number", "boolean")]
_CLOSED = {"type": "object", "required": ["a"], "additionalProperties": False}  # so that the paths end
_VALUES = [
    *_PLAIN,
    *({"type": "array", "items": item} for item in _PLAIN),
    {"enum": ["a"]},
    {"type": ["string", "null"]},
    {"type": "object", "additionalProperties": _PLAIN[0]},
    {**_CLOSED, "properties": {"a": _PLAIN[1], "b": _PLAIN[0]}},
    {"type": "array", "items": {**_CLOSED, "properties": {"a": _PLAIN[0], "b": _PLAIN[1]}}},
]
_STRINGS = ("date-time", "date", "time", "email", "hostname", "ipv4", "uri", "uuid")
_VALUES += [
    *({"type": "string", "format": name} for name in _STRINGS),
    *({"type": "string", bound: size} for bound, size in (("minLength", 1), ("maxLength", 40))),
    *({"type": name, "minimum": low} for name, low in (("integer", 0), ("integer", 1), ("number", 0))),
    {"type": "object", "properties": {"a": _PLAIN[0]}, "additionalProperties": True},
]
_NUMBER_STATES = 300  # enough for about seven digits
_MOST_STEPS = 700  # for one value, since an open object has no end


def warm_up(compile: Callable[[Any], StepTable]) -> None:
    """`compile` gives the steps of a reply that holds an object of the given schema."""
    for value in _VALUES:
        table = compile({**_CLOSED, "properties": {"a": value, "b": _PLAIN[3]}})
        _explore(table)


def _explore(table: StepTable) -> None:
    """Finds the masks along every path, a little way into each open-ended lexeme."""
    steps, seen, visits = [table.start()], set(), Counter[Any]()
    for step in islice(steps, _MOST_STEPS):
        table.find_mask(step)
        threads = step.threads()
        table.masker.stays(threads)
        for position, rest, _ in ahead(threads):
            for index, inner in position.places if type(position) is Along else [(0, position)]:
                lexeme = (rest, index, getattr(position, "parts", None))
                for target, byte in _ways(inner).items() if inner and not rest.shadow else ():
                    room = _NUMBER_STATES if isinstance(getattr(inner, "language", None), Numbers) else 3
                    if (target, lexeme) not in seen and (type(inner) is Word or visits[lexeme] < room):
                        seen.add((target, lexeme))
                        visits[lexeme] += 1
                        steps.append(table.step(walk(threads, bytes((byte,)))[0]))


def _ways(position: Any) -> dict[Any, int]:
    """A byte for each next position. Words are left unescaped, numbers without an exponent, and the rest in ASCII."""
    skipped = b"eE" if isinstance(getattr(position, "language", None), Numbers) else b""
    skipped += bytes([BACKSLASH]) if type(position) is Word and position.words.escapes else b""
    end = 0x100 if type(position) is Word else 0x80
    return {target: byte for byte, target in position.edges().items() if byte < end and byte not in skipped}
