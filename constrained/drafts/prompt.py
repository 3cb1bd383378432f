"""A prompt, prepared once for the searches that each draft makes in it."""

from __future__ import annotations

import re
from functools import cached_property

from ..grammar.escapes import Escapes

PROMPT_BYTES = 1 << 18  # Only the end of a longer prompt is searched,
_QUESTION_BYTES = 1 << 12  # and of a longer question.

_PARTS = re.compile(rb"[A-Z]?[a-z\x80-\xff]+|[A-Z]+(?![a-z])|\d+")
_NUMBERS = re.compile(rb"(?<![A-Za-z\d.])-?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")
_NAMES = re.compile(
    rb"""(?<!\w)(?:'([^'\n]{1,200})'|"([^"\n]{1,200})"|`([^`\n]{1,200})`)(?!\w)"""  # in quotes
    rb"|(?<=[a-z,:] )((?!I\b)[A-Z][\w\x80-\xff]*(?: [A-Z][\w\x80-\xff]*)*(?:, [A-Z]{2}\b)?)"  # capitalised
    rb"|(?<!\S)(\w+(?:[-_/@.:]+\w+){2,}|[a-z]+[_@/]\w+)"  # dates, paths and the like
)
_STEM = 5


def stems(text: bytes) -> set[bytes]:
    """The starts of the words in prose or in an identifier."""
    return {part.lower().removesuffix(b"s")[:_STEM] for part in _PARTS.findall(text) if len(part) > 2}


def spell(text: bytes, escapes: Escapes | None) -> bytes:
    return escapes.write(text.decode("latin-1")).encode("latin-1") if escapes else text


class Prompt:
    """`markers` are the tokens between turns. The last turn with several words is taken for the question."""

    def __init__(self, text: bytes, markers: list[bytes]) -> None:
        self._spellings: dict[Escapes | None, bytes] = {None: text[-PROMPT_BYTES:]}
        self._markers = markers

    def text(self, escapes: Escapes | None = None) -> bytes:
        if escapes not in self._spellings:
            self._spellings[escapes] = spell(self._spellings[None], escapes)
        return self._spellings[escapes]

    @cached_property
    def question(self) -> bytes:
        text = self.text()[-_QUESTION_BYTES:]
        for marker in self._markers:
            text = text.replace(marker, b"\0")
        turns = [turn.strip() for turn in text.split(b"\0")]
        return next((turn for turn in reversed(turns) if b" " in turn or not turn.isascii()), b"")

    @cached_property
    def stems(self) -> set[bytes]:
        return stems(self.question)

    @cached_property
    def numbers(self) -> list[bytes]:
        return [number.replace(b",", b"") for number in _NUMBERS.findall(self.question)]

    @cached_property
    def names(self) -> list[bytes]:
        """What in the question looks like a string's value."""
        return [b"".join(groups) for groups in _NAMES.findall(self.question)]
