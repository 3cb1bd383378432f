"""Writes a reply on, along one reading of the automaton: what is forced, and at each choice a guess."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, cast

from ..automaton.positions import Along, Word, between_characters, language_of, start
from ..automaton.spelling import BACKSLASH, Spelled
from ..automaton.states import STOP, Entry
from ..automaton.walk import Thread, ahead, walk
from ..grammar.ir import Mark
from ..grammar.numbers import Numbers
from ..grammar.text import Blank, FreeText, RawString
from ..limits import LIMITS
from ..schema.pattern import Pattern
from .clues import SHORT, Clues
from .prompt import spell
from .routes import literals, route

_RANKS = {FreeText: 1, Blank: 2, RawString: 3}  # of the readings that go on beside others; lower is likelier


def guess(ways: Sequence[Entry], begun: bytes, clues: Clues, size: int) -> None:
    """Adds about `size` bytes to the clues' reply, or fewer if it ends or the next can't be told.

    `begun` is the end of the value or the prose that the reply is in.
    """
    goal = len(clues.reply) + size
    position, rest, _ = _choose(ways, clues, begun)
    while position is not STOP and len(clues.reply) < goal:
        label = _write(position, begun, clues, goal)
        if label is None or rest.hosts:  # There is no telling where reasoning ends.
            return
        position, rest, _ = _choose(rest.after(label).entries(), clues, begun)
        begun = b""


def begun_text(past: Iterable[tuple[Sequence[Thread] | None, bytes]]) -> bytes:
    """The end of the value or the prose that a reply is in.

    `past` has its tokens, newest first, each with the threads before it, or None if it left them as they were.
    """
    begun = b""
    for threads, text in past:
        for cut in reversed(range(len(text))):
            if threads and not is_in_text(walk(threads, text[:cut])[0]):
                return text[cut + 1 :] + begun
        begun = text + begun
        if len(begun) > SHORT:
            break
    return begun


def is_in_text(threads: Sequence[Thread]) -> bool:
    """Whether the next byte could belong to a string, a number or prose."""
    for position, rest, _ in ahead(threads):
        for inner in [place[1] for place in position.places] if type(position) is Along else [position]:
            if not (rest.shadow or isinstance(language_of(inner), Blank | None)):
                return True
    return False


def _closer(language: Any) -> bytes:
    return language.text.closer.encode() if isinstance(language, RawString) else b""


def likeliest(threads: Sequence[Thread], begun: bytes, reply: bytearray) -> list[Entry]:
    """A marker that is under way beats the text around it. But in a long text its first character says little."""
    real: list[Entry] = [(position, rest, b"") for position, rest, _ in threads if not rest.shadow]
    if len(real) > 1 and not begun.strip() and (chosen := route(real, reply, bool(begun))):
        return [chosen]
    closers = (_closer(language_of(position)) for position, _, _ in threads)
    is_long = len(begun) > SHORT and not any(closer and closer in begun for closer in closers)

    def rank(position: Any) -> int:
        index, first = position.places[0] if type(position) is Along else (0, position)
        if is_long and index == 0 and type(first) is Word and first.words.shared and first.depth < 2:
            return 4
        return _RANKS.get(type(language_of(position)), 0)

    ranks = [rank(entry[0]) for entry in real]
    return [entry for entry, value in zip(real, ranks, strict=True) if value == min(ranks)]


def _write(position: Any, begun: bytes, clues: Clues, goal: int) -> int | None:
    """Finishes a lexeme and gives its label, or writes what it can and gives None."""
    if type(position) is Word:
        index = _word(position, clues)[0]
        clues.reply += spell(position.words.texts[index][position.depth :], position.words.escapes)
        return index
    if type(position) is Along:
        index, inner = position.places[0]
        for part in position.parts[index:]:
            if _write(inner or start(part), begun, clues, goal) is None:
                return None
            inner, begun = None, b""
        return 0
    if type(position) is Spelled and isinstance(position.language, Blank):
        usual, written = position.language.usual.encode(), LIMITS.whitespace - cast(int, position.state)
        clues.reply += spell(usual[written:] if written else clues.space(usual), position.escapes)
        return 0
    return _write_text(position, begun, clues, goal)


def _write_text(position: Any, begun: bytes, clues: Clues, goal: int) -> int | None:
    reply, language = clues.reply, language_of(position)
    position, forced = _forced(position, goal - len(reply))
    reply += forced
    begun += forced
    if isinstance(language, Blank | None):  # in the middle of an escape
        return None
    if isinstance(language, Numbers):
        text, ends = clues.number(begun.lstrip()), True
    elif isinstance(language, Pattern) and not between_characters(position).escapes:
        text, ends = b"0" * (position.label is None), True  # A @match mostly counts calls.
    elif isinstance(language, FreeText):
        text, ends = clues.passage(begun, None), not begun.strip()
    else:
        text, ends = clues.string(begun.removeprefix(b"\n"), between_characters(position).escapes)
        if (closer := _closer(language)) and closer in text:
            text, ends = text.partition(closer)[0], True
    for byte in text:
        if len(reply) > goal:
            return None
        if not (target := position.step(byte)):
            ends = True
            break
        position = target
        reply.append(byte)
    position, forced = _forced(position, goal - len(reply) if ends else 0)
    reply += forced
    return position.label if ends else None


def _forced(position: Any, most: int) -> tuple[Any, bytes]:
    """The bytes that must come, escapes aside, as at the start of `^ID-\\d+`."""
    text = bytearray()
    while position.label is None and len(text) < most:
        ways = [byte for byte in position.edges() if byte != BACKSLASH]
        if len(ways) != 1:
            break
        position = position.step(ways[0])
        text.append(ways[0])
    return position, bytes(text)


def _word(position: Word, clues: Clues) -> tuple[int, bool]:
    """The index of the likeliest word, and whether it is likely to come at all."""
    words = position.words
    if position.low + 1 == position.high and words.keys_of is None:
        return position.low, True
    left = {words.texts[index]: index for index in position.indexes()}
    if words.keys_of:
        key, is_likely = clues.key(words.keys_of, set(left))
        return left[key], is_likely
    return left[clues.word(list(left)[:: -1 if words.shared else 1])], True


def _choose(entries: Sequence[Entry], clues: Clues, begun: bytes) -> Entry:
    real = [entry for entry in entries if not entry[1].shadow]
    if len(real) == 1:
        return real[0]
    if chosen := route(real, clues.reply, bool(begun) and not begun.strip()):
        return chosen

    def odds(entry: Entry) -> int:
        position, rest, marks = entry
        if position is STOP:
            return -1
        if Mark.RAW in marks:  # and not the empty value
            return 1
        for after, _, later in rest.entries() if rest.branches is None else ():
            if Mark.REASONING in later:  # If it is right it gains one token, and a call gains many.
                return -1
            if type(after) is Word and after.words.keys_of:
                return 2 if _word(after, clues)[1] else -2
        texts = literals(position)
        if texts[:1] == [b","]:
            return 2 if clues.has_more_items() else -2
        if b"'" in texts:  # Python has two kinds of quotes, and a model keeps to one.
            return int(b"='" in clues.reply)
        return 2 if texts[:1] == [b"\n"] else 0  # A value's frame is optional, and usual.

    return max(real, key=odds)
