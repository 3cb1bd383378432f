"""Scans the common lexemes at start-up, so that no request has to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

from ..automaton.positions import Along, Word, language_of
from ..automaton.spelling import BACKSLASH
from ..automaton.walk import ahead, walk
from ..grammar.numbers import Numbers
from ..schema.pattern import ANY_TEXT, Pattern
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
    {"type": "object", "properties": {"a": _PLAIN[0]}, "additionalProperties": True},
    *({"type": name, "minimum": low} for name, low in (("integer", 0), ("integer", 1), ("number", 0))),
    *({"type": "string", bound: size} for bound, size in (("minLength", 1), ("maxLength", 40))),
    *(
        {"type": "string", "format": name}
        for name in ("date", "date-time", "email", "hostname", "uri", "uuid")
    ),
]
# How many positions of one lexeme are looked at. A number's are enough for about seven digits.
_POSITIONS: dict[type, int] = {Numbers: 300, Pattern: 40}
_MOST_STEPS = 700  # for one value, since an open object has no end


def warm_up(compile: Callable[[Any], StepTable]) -> None:
    """`compile` gives the steps of a reply that holds an object of the given schema."""
    for value in _VALUES:
        _explore(compile({**_CLOSED, "properties": {"a": value, "b": _PLAIN[3]}}))


def _explore(table: StepTable) -> None:
    """Finds the masks along every path, a little way into each open-ended lexeme."""
    steps, seen, visits = [table.start()], set(), Counter[Any]()
    for step in islice(steps, _MOST_STEPS):
        table.find_mask(step)
        threads = step.threads()
        table.masker.stays(threads)
        for position, rest, _ in ahead(threads):
            for index, inner in position.places if type(position) is Along else [(0, position)]:
                lexeme, language = (rest, index, getattr(position, "parts", None)), language_of(inner)
                for target, byte in _ways(inner).items() if inner and not rest.shadow else ():
                    room = _POSITIONS.get(type(language), 3)
                    if (target, lexeme) not in seen and (type(inner) is Word or visits[lexeme] < room):
                        seen.add((target, lexeme))
                        visits[lexeme] += 1
                        steps.append(table.step(walk(threads, bytes((byte,)))[0]))


def _ways(position: Any) -> dict[Any, int]:
    """A byte for each next position. Words and formats go unescaped, numbers without an exponent, and all in ASCII."""
    language = language_of(position)
    skipped = b"eE" if isinstance(language, Numbers) else b""
    is_word = type(position) is Word
    is_format = isinstance(language, Pattern) and language is not ANY_TEXT
    skipped += bytes([BACKSLASH]) if is_format or (is_word and position.words.escapes) else b""
    end = 0x100 if is_word else 0x80
    return {target: byte for byte, target in position.edges().items() if byte < end and byte not in skipped}
