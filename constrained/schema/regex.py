"""Reads an ECMA-262 regular expression into a tree.

Characters are code points, as under the `u` flag. The web's looser spellings (`\\-`, a lone `{` or
`]`, `[\\w-.]`) are understood too, since real schemas use them.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from ..limits import LIMITS
from . import charsets
from .charsets import Ranges
from .keywords import Hard, TooLarge


class BadPattern(Exception):
    """The text is no regular expression."""


class Set(NamedTuple):
    ranges: Ranges


class Chain(NamedTuple):
    items: tuple[Tree, ...]


class Fork(NamedTuple):
    options: tuple[Tree, ...]


class Repeat(NamedTuple):
    item: Tree
    least: int
    most: int | None


class Anchor(NamedTuple):
    at_end: bool


class Look(NamedTuple):
    """A look-ahead."""

    item: Tree
    is_negative: bool


Tree = Set | Chain | Fork | Repeat | Anchor | Look

_CLASSES = {
    "d": ((0x30, 0x39),),
    "w": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "s": charsets.union(
        [(0x2000, 0x200A), *charsets.of("\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")]
    ),
}
_CLASSES |= {letter.upper(): charsets.complement(ranges) for letter, ranges in _CLASSES.items()}
_DOT = charsets.complement(charsets.of("\n\r\u2028\u2029"))
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "b": 8}
_QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]{1,18})(,([0-9]{0,18}))?\})\??")
_GROUP = re.compile(r"\?:|\?P?<\w+>")
_LOOK = re.compile(r"\?([=!])")
_PROPERTY = re.compile(r"([pP])\{([A-Za-z_]{1,40}(?:=[A-Za-z_]{1,40})?)\}")
_PAIR = re.compile(r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_CODE = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]{1,6})\}|(0)(?![0-9])")
_CONTROL_LETTER = re.compile(r"c([a-zA-Z])")


def read(source: str) -> Tree:
    reader = _Reader(source)
    try:
        tree = reader.fork()
    except RecursionError:
        raise Hard("its groups are nested too deeply") from None
    if reader.index < len(source):
        raise BadPattern(f"unmatched ')' at offset {reader.index}")
    return tree


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.index = 0

    def skip(self, text: str) -> bool:
        found = self.source.startswith(text, self.index)
        self.index += len(text) * found
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.source, self.index)
        if found:
            self.index = found.end()
        return found

    def take(self) -> str:
        if self.index == len(self.source):
            raise BadPattern("it ends inside a class or an escape")
        self.index += 1
        return self.source[self.index - 1]

    def fork(self) -> Tree:
        options = [self.chain()]
        while self.skip("|"):
            options.append(self.chain())
        return options[0] if len(options) == 1 else Fork(tuple(options))

    def chain(self) -> Tree:
        items = []
        while self.index < len(self.source) and self.source[self.index] not in "|)":
            items.append(self.quantified(self.atom()))
        return items[0] if len(items) == 1 else Chain(tuple(items))

    def quantified(self, item: Tree) -> Tree:
        found = self.match(_QUANTIFIER)
        if not found:
            return item
        if found[1]:
            return Repeat(item, int(found[1] == "+"), 1 if found[1] == "?" else None)
        least = int(found[2])
        most = int(found[4]) if found[4] else None if found[3] else least
        if most is not None and most < least:
            raise BadPattern(f"the bounds of {found[0]} are out of order")
        return Repeat(item, least, most)

    def atom(self) -> Tree:
        if found := self.match(_QUANTIFIER):
            raise BadPattern(f"nothing to repeat at offset {found.start()}")
        character = self.take()
        if character == "(":
            return self.group()
        if character in "^$":
            return Anchor(character == "$")
        if character == "[":
            return Set(self.bracket())
        if character == "\\" and self.skip("b"):
            raise Hard("it has a word boundary")
        return Set(_DOT if character == "." else _scalars(self.member(character)))

    def group(self) -> Tree:
        look = self.match(_LOOK)
        if not (look or self.match(_GROUP)) and self.skip("?"):
            raise Hard("it has a look-behind or inline flags")
        tree = self.fork()
        if not self.skip(")"):
            raise BadPattern("a '(' is never closed")
        return Look(tree, look[1] == "!") if look else tree

    def bracket(self) -> Ranges:
        negated = self.skip("^")
        ranges: list[tuple[int, int]] = []
        while not self.skip("]"):
            if len(ranges) > LIMITS.pattern_steps:
                raise TooLarge("it is too large")
            first = self.member(self.take())
            if self.source.startswith("-]", self.index) or not self.skip("-"):
                ranges += _scalars(first)
                continue
            last = self.member(self.take())
            if not (isinstance(first, int) and isinstance(last, int)):
                ranges += [*_scalars(first), *charsets.of("-"), *_scalars(last)]
            elif first > last:
                raise BadPattern(f"the range that ends at offset {self.index} is out of order")
            else:
                ranges.append((first, last))
        outside = charsets.complement(ranges)
        return outside if negated else charsets.complement(outside)

    def member(self, character: str) -> int | Ranges:
        """One character or one class escape."""
        if character != "\\":
            return ord(character)
        if found := self.match(_PAIR):
            return 0x10000 + (int(found[1], 16) - 0xD800 << 10) + int(found[2], 16) - 0xDC00
        if found := self.match(_CODE):
            return int(found[found.lastindex or 0], 16)
        if found := self.match(_CONTROL_LETTER):
            return ord(found[1]) % 32
        if found := self.match(_PROPERTY):
            return _property(found[2], found[1] == "P")
        letter = self.take()
        if letter in _CLASSES:
            return _CLASSES[letter]
        if letter in _CONTROLS:
            return _CONTROLS[letter]
        if letter.isascii() and letter.isalnum():
            raise Hard(f"it has the escape \\{letter}")
        return ord(letter)


@lru_cache(maxsize=64)
def _property(name: str, is_negated: bool) -> Ranges:
    """Python's own tables lack the scripts and most other properties."""
    import regex

    try:
        runs = regex.compile(rf"\P{{{name}}}+" if not is_negated else rf"\p{{{name}}}+").finditer(
            charsets.all_text()
        )
    except regex.error:
        raise BadPattern(f"{name!r} is not a Unicode property") from None
    return charsets.complement((run.start(), run.end() - 1) for run in runs)


def _scalars(member: int | Ranges) -> Ranges:
    if not isinstance(member, int):
        return member
    return ((member, member),) if charsets.contains(charsets.EVERYTHING, member) else ()
