"""What the prompt and the reply so far suggest wherever the grammar leaves a choice."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

from ..grammar.escapes import Escapes
from ..schema.shapes import Object
from .prompt import Prompt, spell, stems

SHORT = 32  # bytes: a value up to here is taken for a name or a phrase, and a longer one for a text
_MOST_WORDS = 256  # that are weighed at one choice
_LEAD = 10  # bytes before a value that tell its key
_AHEAD = 512  # bytes that are copied at once
_PHRASE = re.compile(rb"[\w\x80-\xff]*(?:[-_/@.:]+\w+| [A-Z][\w\x80-\xff]*|, [A-Z]{2}\b)*")
_UNQUOTED = re.compile(rb'(?:[^"\\]|\\.)*')
_SPACE = re.compile(rb"[ \t\r\n]*")
_SCALAR = re.compile(rb"[-+.\w]*")
_word_stems = lru_cache(maxsize=4096)(stems)


class Clues:
    """`reply` grows as the guess is written."""

    def __init__(self, prompt: Prompt, reply: bytearray) -> None:
        self._prompt = prompt
        self.reply = reply

    def _said(self, word: bytes, skipped: int = 0) -> int:
        """Where the reply, less its last `skipped` bytes, last has `word` as a whole, or -1."""
        reply, end = self.reply, len(self.reply) - skipped
        for _ in range(8):  # A digit can be part of a thousand numbers.
            if (start := reply.rfind(word, 0, end)) < 0 or not word:
                break
            end = start + len(word)
            if not (reply[start - 1 : start].isalnum() or reply[end : end + 1].isalnum()):
                return start
            end -= 1
        return -1

    def _asked(self, word: bytes) -> float:
        """How much of `word` the question has, from 0 to 1."""
        parts = _word_stems(word[:100])
        return len(parts & self._prompt.stems) / (len(parts) + 0.1)

    def before(self, size: int) -> bytes:
        """What came the last time that the reply ended in its present `size` bytes."""
        reply = self.reply
        start = reply.rfind(reply[-size:], 0, len(reply) - 1)
        return bytes(reply[start + size : start + size + _AHEAD]) if start >= 0 else b""

    def space(self, usual: bytes) -> bytes:
        """After a comma or a colon, the reply's own habit decides."""
        if usual or not self.reply.endswith((b",", b":")):
            return usual
        start = self.reply.rfind(b'"' + self.reply[-1:], 0, -1)
        return b" " if start < 0 else _match(_SPACE, bytes(self.reply[start + 2 : start + 2 + SHORT]))

    def word(self, words: Sequence[bytes]) -> bytes:
        """Of some tools' names or an enum's members, the one that was asked for, or else that came before."""
        earlier = self.before(_LEAD)
        return max(
            words[:_MOST_WORDS],
            key=lambda word: self._asked(word) + 0.3 * earlier.startswith(word),
        )

    def key(self, shape: Object, left: set[bytes]) -> tuple[bytes, bool]:
        """The likeliest of the keys that are `left`, and whether it is likelier than the object's end."""
        keys = list(islice((key for name in shape.properties if (key := name.encode()) in left), _MOST_WORDS))
        if said := [(place, key) for key in keys if (place := self._said(key)) >= 0]:
            return min(said)[1], True
        for key in keys:
            if key.decode() in shape.required:
                return key, True
        best = max(keys, key=self._asked)
        return best, self._asked(best) > 0

    def _next(self, candidates: list[bytes], begun: bytes) -> bytes:
        """Values mostly come in the question's order: the first unused one after the one that was used last."""
        candidates = candidates[:_MOST_WORDS]
        places = [self._said(candidate, len(begun)) for candidate in candidates]
        last = places.index(max(places)) if max(places, default=-1) >= 0 else 0
        order = sorted(range(len(places)), key=lambda index: (places[index] >= 0, index < last))
        found = (candidates[index] for index in order if begun or places[index] < 0)
        return next((candidate for candidate in found if candidate.startswith(begun)), b"")

    def number(self, begun: bytes) -> bytes:
        """The rest of a number."""
        number = self._next(self._prompt.numbers, begun)
        return number[len(begun) :] if number else _match(_SCALAR, self.before(len(begun) + _LEAD))

    def has_more_items(self) -> bool:
        """Whether the question has a comma after the item that the reply ends in."""
        item = _match(_SCALAR, bytes(self.reply[-SHORT:].rstrip(b'\\"')[::-1]))[::-1]
        return bool(item) and bool(re.search(re.escape(item) + rb"""['"]?(,| and )""", self._prompt.question))

    def string(self, begun: bytes, escapes: Escapes | None) -> tuple[bytes, bool]:
        """More of a string's value, and whether the value then ends."""
        prompt = self._prompt
        if len(begun) > SHORT:
            for name in prompt.names:
                if begun in (name := spell(name, escapes)):
                    return name.partition(begun)[2], True
            return self.passage(begun, escapes), False
        earlier = _match(_UNQUOTED, self.before(len(begun) + _LEAD))  # under the same key
        name = spell(self._next(prompt.names, begun), escapes)
        if name and (not earlier or begun + earlier in prompt.names):
            return name[len(begun) :], True
        if earlier or not begun:
            return earlier, bool(earlier)
        question = spell(prompt.question, escapes)
        if found := re.search(rb"(?<![\w\x80-\xff])" + re.escape(begun.lower()), question.lower()):
            return _match(_PHRASE, question[found.end() :]), True
        for text, quote in (self.reply[: -len(begun)], b'"'), (prompt.text(), b"'"), (prompt.text(), b'"'):
            if (start := text.rfind(quote + begun)) >= 0:
                return bytes(text[start + 1 + len(begun) : start + _AHEAD].partition(quote)[0]), True
        return self.passage(begun, escapes), True

    def passage(self, begun: bytes, escapes: Escapes | None) -> bytes:
        """What follows the end of `begun` where it was written before."""
        for size in 32, 16:
            end = begun[-size:]
            for text, limit in (
                (self.reply, -1),
                (self._prompt.text(escapes), None),
                (self._prompt.text(), None),
            ):
                if len(end) >= 16 and (start := text.rfind(end, 0, limit)) >= 0:
                    return bytes(text[start + len(end) : start + _AHEAD])
        return b""


def _match(pattern: re.Pattern[bytes], text: bytes) -> bytes:
    found = pattern.match(text)
    return found[0] if found else b""
