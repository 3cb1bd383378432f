"""The grammar's intermediate form, which the automaton runs and the printer prints.

Terminals are regular languages over *decoded* characters. A terminal's `escapes` say how those
characters are written in the reply. Its `follow` holds the bytes that can come right after it, and
spares the search for exits anywhere else.

Where a text has several readings, the earlier option of a Choice wins, and so does the earlier end
of a terminal.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import IntEnum, auto
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from ..schema.pattern import ANY_TEXT, Pattern
from ..schema.proofs import writable
from ..schema.shapes import Node, Object
from .escapes import Escapes

ANY_BYTE = bytes(range(256))


class Language(Protocol):
    """A deterministic automaton over characters. From every state that it gives, an end can be reached."""

    description: str

    def moves(self, state: Any) -> Sequence[tuple[int, int, Any]]:
        """Sorted ranges of code points, each with the next state."""

    def label(self, state: Any) -> int | None:
        """None where the text can't end. Otherwise a number that a Switch may choose by."""


class Measured(Language, Protocol):
    """A language whose length can be bounded."""

    def reach(self, least: int) -> int:
        """If a text can end after n more characters or later, for an n up to `least`, it can by n + reach."""

    def fits(self, state: Any, least: int, most: int | None) -> bool:
        """Whether the text can end between `least` and `most` characters from here."""


class Mark(IntEnum):
    """Reads nothing, and tells the parser where it is. A span runs from its mark to the next END."""

    END = auto()
    REASONING = auto()
    CONTENT = auto()
    ANSWER = auto()  # content that a response format constrains
    NAME = auto()
    KEY = auto()
    ARGUMENTS = auto()  # the whole object, as JSON
    QUOTED = auto()  # the whole object, inside a JSON string
    RAW = auto()  # a string value without quotes or escapes
    JSON = auto()  # a value of any other type
    PYTHON = auto()  # a Python literal
    JSON_NAME = auto()  # a name with JSON's escapes
    XML_NAME = auto()  # a name with &amp; and &quot;
    XML_KEY = auto()
    CALL = auto()  # These come in pairs, and enclose spans.
    CALL_END = auto()
    ID = auto()
    ID_END = auto()
    OBJECT = auto()
    OBJECT_END = auto()
    ARRAY = auto()
    ARRAY_END = auto()


NAME_MARKS = frozenset({Mark.NAME, Mark.JSON_NAME, Mark.XML_NAME})


class Words(Struct, eq=False, gc=False):
    """One of a sorted list of texts, in UTF-8. The label is the text's index."""

    texts: Sequence[bytes]
    escapes: Escapes | None = None
    follow: bytes = ANY_BYTE
    shared: bool = False  # by all requests, so worth caching per vocabulary
    keys_of: Object | None = None  # for drafts, which go by its order and by what it requires
    is_covered: bool = False  # whether each start of one also starts an undeclared key, or content
    packed: bytes = b""  # for the masks
    _is_plain: bool | None = None

    def ends_in_alphanumerics(self) -> bool:
        if self._is_plain is None:
            self._is_plain = all(text[-1:].isalnum() for text in self.texts)
        return self._is_plain


class Chars(Struct, eq=False):
    """A text of `language` from `state` on. Only a Measured language takes bounds."""

    language: Language
    state: Any
    escapes: Escapes | None = None
    follow: bytes = ANY_BYTE
    least: int = 0
    most: int | None = None
    start: Any = None  # the automaton's


class Stretch(Struct, eq=False):
    """Several terminals in a row that no request changes, read as one. Requests share all work on it."""

    parts: tuple[Words | Chars, ...]
    start: Any = None  # the automaton's


class Unused(Struct, frozen=True, gc=False):
    """One of `words` whose bit in `used` is clear."""

    words: Words
    used: int


class Undeclared(NamedTuple):
    """A text of `chars` that is none of `words`."""

    chars: Chars
    words: Words


Terminal = Words | Chars | Stretch | Unused | Undeclared


class Then(Struct, eq=False):
    head: Term
    tail: Term


class Choice(Struct, eq=False):
    options: list[Term]


class Switch(Struct, eq=False):
    """A terminal, then a term that depends on its label."""

    terminal: Terminal
    then: Callable[[int], Term]
    hosts: bool = False  # whether it is the reasoning that Unclosed readings depend on


class Unclosed(Struct, eq=False):
    """`body` and the end of the reply, read inside reasoning. It lapses when the reasoning's closer comes."""

    body: Term


class Hole(Struct, eq=False):
    """What depends on the request, in a term that all requests share."""

    fill: Callable[[Any], Term]  # given the Request


class Rule:
    """A named term that is built when it is first reached. Rules carry all recursion."""

    __slots__ = ("_body", "_build", "name")

    def __init__(self, name: str, build: Callable[[], Term]) -> None:
        self.name = name
        self._build = build
        self._body: Term | None = None

    def body(self) -> Term:
        if self._body is None:
            self._body = self._build()
        return self._body


class Common(Rule):
    """A rule that all requests share, and that is never empty. A mask takes it whole, as if it were one lexeme."""

    __slots__ = ()


class Lazy(Struct, frozen=True, gc=False):
    """A term that a walk makes on its way. Only states keep one, so the garbage collector needn't see it."""

    def body(self) -> Term:
        raise NotImplementedError


class Syntax(Struct, eq=False):
    """How the members of an object are written.

    `value` gives the term from the end of a key to the end of its member. It is told the key, if that is declared.
    """

    key: Callable[[Pattern], Chars]
    before_first: Term
    before_next: Term
    value: Callable[[Node, str | None], Term]
    known: dict[Any, Words]  # Objects with the same keys share them, so that their readings merge.
    has_keys: bool = True  # If not, only the values are written: they are the items of a set.


class Record:
    """The members of an object: keys in any order, each at most once, the required ones all there.

    A set of declared keys is the bits of an int. A key's label is its bit's index, or for an undeclared key
    the complement of the label that its text has.
    """

    __slots__ = (
        "_built",
        "_names",
        "banned",
        "implies",
        "is_plain",
        "keys",
        "required",
        "shape",
        "syntax",
        "twin",
        "undeclared",
    )

    def __init__(self, shape: Object, syntax: Syntax) -> None:
        self.shape = shape
        self.syntax = syntax
        self.twin: Record | None = None  # the same members with their keys in other quotes, for any of them
        self._built: dict[int, Term] = {}
        self._names = names = tuple(sorted(shape.properties))  # Code points sort as their UTF-8 does.
        pattern, spelling = shape.open_keys(_SHAPES) if shape.others else None, syntax.key(ANY_TEXT)
        is_covered = pattern is ANY_TEXT and spelling.language is ANY_TEXT and shape.most is None
        if (keys := syntax.known.get((names, is_covered))) is None:
            texts = tuple(map(str.encode, names))
            keys = Words(texts, spelling.escapes, spelling.follow, False, shape, is_covered)
        self.keys = syntax.known[names, is_covered] = keys
        self.undeclared = pattern and Undeclared(syntax.key(pattern), self.keys)
        self.required = self.bits(shape.required)
        is_whole = all(map(_SHAPES, shape.properties.values()))
        self.banned = 0 if is_whole else self.bits(shape.properties.keys() - writable(shape, _SHAPES))
        self.implies = (
            {self.bits([a]): self.bits(b) for a, b in shape.implies.items()} if shape.implies else {}
        )
        self.is_plain = not (shape.implies or shape.least or shape.needs_other) and shape.most is None

    def body(self) -> Term:
        return Members(self).body()

    def bits(self, names: Iterable[str]) -> int:
        bits = 0
        for name in names:
            bits |= 1 << bisect_left(self._names, name)
        return bits

    def after_key(self, label: int) -> Term:
        if label not in self._built:
            name = None if label < 0 else self._names[label]
            node = self.shape.others[~label] if name is None else self.shape.properties[name]
            self._built[label] = self.syntax.value(node, name)
        return self._built[label]


_SHAPES = attrgetter("shapes")


class Members(Lazy, frozen=True):
    """What is left of a Record once the keys in `seen` are written, and as many `others` as make a difference."""

    record: Record
    seen: int = 0
    others: int = 0

    @property
    def lead(self) -> Term:
        return self.record.syntax.before_next if self.seen or self.others else self.record.syntax.before_first

    def outlook(self) -> tuple[int, bool, bool]:
        """The declared keys that can't come next, whether an undeclared one can, and whether the end can."""
        record, seen, others = self.record, self.seen, self.others
        shape, due, barred = record.shape, record.required | seen, seen | record.banned
        if record.is_plain:
            return barred, record.undeclared is not None, due == seen
        for key, keys in record.implies.items():
            due |= keys if key & seen else 0
        lacks_other, is_open = shape.needs_other and not others, record.undeclared is not None
        if shape.most is not None:
            room = shape.most - due.bit_count() - others - lacks_other
            barred |= 0 if room else ~due & (1 << len(record.keys.texts)) - 1
            for key, keys in record.implies.items():
                barred |= key if (keys & ~due).bit_count() > room else 0
            is_open = is_open and (room > 0 or lacks_other)
        is_enough = not shape.least or seen.bit_count() + bool(others) >= shape.least
        return barred, is_open, due == seen and is_enough and not lacks_other

    def body(self) -> Term:
        barred, is_open, can_end = self.outlook()
        if not is_open and barred.bit_count() == len(self.record.keys.texts):
            return EMPTY
        if self.record.twin:
            options: list[Term] = [Then(way.lead, _Keys(way, barred, is_open)) for way in self.spellings()]
            return Choice(options + [EMPTY] * can_end)
        more = Then(self.lead, _Keys(self, barred, is_open))
        return Choice([more, EMPTY]) if can_end else more

    def spellings(self) -> list[Members]:
        twin = self.record.twin
        return [self, Members(twin, self.seen, self.others)] if twin else [self]

    def with_other(self) -> Members:
        return Members(self.record, self.seen, 1 if self.record.shape.most is None else self.others + 1)


class _Keys(Lazy, frozen=True):
    members: Members
    barred: int
    is_open: bool

    def body(self) -> Term:
        record, keys = self.members.record, list[Term]()
        if not record.syntax.has_keys:
            labels = range(len(record.keys.texts))
            return Choice([_AfterKey(self.members, True, n) for n in labels if not self.barred >> n & 1])
        if self.barred.bit_count() < len(record.keys.texts):
            keys.append(Switch(Unused(record.keys, self.barred), _AfterKey(self.members, True)))
        if self.is_open and record.undeclared:
            keys.append(Switch(record.undeclared, _AfterKey(self.members, False)))
        return keys[0] if len(keys) == 1 else Choice(keys)


class _AfterKey(Lazy, frozen=True):
    """A Switch's function until it has its `label`, and then a term."""

    members: Members
    is_declared: bool
    label: int = 0

    def __call__(self, label: int) -> Term:
        return _AfterKey(self.members, self.is_declared, label)

    def likeness(self) -> Hashable:
        """Equal for those that differ only in the declared keys that can follow an undeclared one."""
        return self.members.record, self.members.with_other().outlook()[1:]

    def body(self) -> Term:
        members, record = self.members, self.members.record
        if not self.is_declared:
            return Then(record.after_key(~self.label), members.with_other())
        return Then(
            record.after_key(self.label), Members(record, members.seen | 1 << self.label, members.others)
        )


class Series(Struct, eq=False):
    """The items of an array. The last of `items` repeats. In its place `special` comes as often as `quota` says."""

    items: list[Term]
    separator: Term
    least: int
    most: int | None
    special: Term | None = None
    quota: tuple[int, int | None] = (0, None)

    def body(self) -> Term:
        return Items(self).body()


class Items(Lazy, frozen=True):
    """What is left of a Series once `written` items are there, with `found` special ones."""

    series: Series
    written: int = 0
    found: int = 0

    def body(self) -> Term:
        series, written, found = self.series, self.written, self.found
        if written == series.most:
            return EMPTY
        after, last, (fewest, limit) = written + 1, len(series.items) - 1, series.quota
        if series.most is None:  # Stop counting once the count no longer matters.
            after = min(after, max(series.least, last + 1))
        options = []
        if series.most is None or series.most - after >= fewest - found:
            options.append(sequence(series.items[min(written, last)], Items(series, after, found)))
        if series.special and written >= last and found < (fewest if limit is None else limit):
            options.append(sequence(series.special, Items(series, after, found + 1)))
        more = sequence(series.separator, choice(options)) if written else choice(options)
        return more if written < series.least or found < fewest else choice([more, EMPTY])


class Empty:
    """The empty text."""


Term = Terminal | Mark | Then | Choice | Switch | Unclosed | Hole | Rule | Record | Series | Lazy | Empty

EMPTY = Empty()
NEVER = Choice([])


def sequence(*terms: Term) -> Term:
    result: Term = EMPTY
    for term in reversed(terms):
        if term is NEVER:
            return NEVER
        if term is not EMPTY:
            result = term if result is EMPTY else Then(term, result)
    return result


def choice(options: Iterable[Term]) -> Term:
    live = [option for option in options if option is not NEVER]
    return live[0] if len(live) == 1 else Choice(live) if live else NEVER


def span(mark: Mark, term: Term) -> Term:
    return sequence(mark, term, Mark.END)


def words(texts: Iterable[str], escapes: Escapes | None = None, follow: bytes = ANY_BYTE) -> Words:
    return Words(tuple(sorted(map(str.encode, texts))), escapes, follow)


@lru_cache(maxsize=1024)
def literal(*texts: str, escapes: Escapes | None = None) -> Words:
    """One of some fixed texts. Equal literals are one object, so the readings that meet in them merge."""
    return Words(sorted(text.encode() for text in texts), escapes, shared=True)


@lru_cache(maxsize=1024)
def stretch(*parts: Words | Chars) -> Words | Chars | Stretch:
    return parts[0] if len(parts) == 1 else Stretch(parts)
