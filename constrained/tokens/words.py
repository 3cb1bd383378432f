"""Splits a frontier by a request's own words: its tools' names, their keys and their enums.

A table for the scanner would cost more to build than it saves, so each word is spelled down the trie as it is.
Only a character whose escape some token goes on with is left to the scanner.
"""

from __future__ import annotations

from array import array
from functools import lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import carray, types  # type: ignore[attr-defined]

from ..automaton.positions import Word, first_character, word
from ..automaton.spelling import BACKSLASH, spell
from ..grammar.escapes import Escapes
from ..grammar.ir import Words
from .jit import BYTES, INTS, TABLE, helper, kernel, pointer
from .scans import FIRST, LABEL, NO_TOKEN, TOKEN
from .trie import Ints

if TYPE_CHECKING:
    from .splits import Exits, Frontier, Splitter

_DONE = word(Words([b""]), 0, 1, 0, 0)
# What a byte is to some words. A character that is _NUMBERED has no escape but a code that begins with a decimal digit.
_FOLLOWS, _RESERVED, _ESCAPABLE, _NUMBERED, _CODE_LETTER = (1 << bit for bit in range(5))


@lru_cache(maxsize=256)
def _flags(escapes: Escapes | None, follow: bytes) -> bytes:
    flags = np.zeros(256, np.uint8)
    flags[[*follow]] |= _FOLLOWS
    if escapes:
        flags[[*escapes.reserved]] |= _RESERVED
        flags[[*range(0x80), *range(0xC0, 0x100)]] |= _ESCAPABLE
        flags[[*map(ord, escapes.codes)]] |= _CODE_LETTER
    if escapes and not escapes.outer:
        flags[[code for code in range(0x80) if chr(code) not in escapes.letters]] |= _NUMBERED
        flags[0xC4:0xEA] |= _NUMBERED * ("x" not in escapes.codes)  # U+0100 to U+9FFF
    return flags.tobytes()


def _pack(words: Words) -> bytes:
    """The flags of all bytes, where each text begins and the last one ends, and the texts."""
    starts = array("i", accumulate(map(len, words.texts), initial=260 + 4 * len(words.texts)))
    words.packed = packed = b"".join((_flags(words.escapes, words.follow), starts, *words.texts))
    return packed


@helper
def _children(nodes: Any, node: int) -> range:
    return range(nodes[node, FIRST], nodes[node + 1, FIRST])


@helper
def _child(nodes: Any, node: int, byte: int) -> int:
    """Or the root, if there is none."""
    low, high = nodes[node, FIRST], nodes[node + 1, FIRST]
    while low < high:
        middle = (low + high) // 2
        if nodes[middle, LABEL] == byte:
            return int(middle)
        low, high = (middle + 1, high) if nodes[middle, LABEL] < byte else (low, middle)
    return 0


@helper
def _add(out: Any, value: int) -> None:
    """The first item counts those in use, itself too. It counts on past the end."""
    if out[0] < len(out):
        out[out[0]] = value
    out[0] += 1


@helper
def _add_place(places: Any, index: int, offset: int, node: int) -> None:
    _add(places, index)
    _add(places, offset)
    _add(places, node)


@helper
def _add_tokens(tokens: Any, token: int, twins: Any, audible: Any) -> None:
    while token != NO_TOKEN:
        if audible[token >> 5] >> (token & 31) & 1:
            _add(tokens, token)
        token = twins[token] if len(twins) else NO_TOKEN


@helper
def _goes_deeper(nodes: Any, flags: Any, backslash: int, byte: int) -> bool:
    """Whether a token might hold more of the escape of `byte` than a backslash and a letter. Few do."""
    for letter in _children(nodes, backslash):
        if flags[nodes[letter, LABEL]] & _CODE_LETTER:
            for digit in _children(nodes, letter):
                if 0x30 <= nodes[digit, LABEL] <= 0x39:
                    return True
    return not flags[byte] & _NUMBERED


@helper
def _last_alike(text: Any, starts: Any, index: int, high: int, depth: int, last: int) -> int:
    """The last word that has this one's bytes from `depth` to `last`. It looks in growing strides."""
    begin, stride = starts[index], 1
    while stride:
        is_alike = index + stride < high and starts[index + stride + 1] - starts[index + stride] > last
        for offset in range(depth, last + 1 if is_alike else 0):
            is_alike &= text[starts[index + stride] + offset] == text[begin + offset]
        index, stride = (index + stride, 2 * stride) if is_alike else (index, stride // 2)
    return index


@kernel(types.void(TABLE, INTS, INTS, BYTES, BYTES, BYTES, *[types.int64] * 3, TABLE))
def _spell_words(
    nodes: Any,
    twins: Any,
    audible: Any,
    origins: Any,
    packed: Any,
    used: Any,
    low: int,
    high: int,
    depth: int,
    out: Any,
) -> None:
    """Lists the tokens that end inside a word in the first row of `out`, and in the second the places that need more.

    A place is a word's index, an offset in it, and a node. At the word's end a token can leave it from that node.
    Elsewhere the node is a backslash, and tokens may go on in the escape of the character at the offset.
    """
    text, tokens, places = np.frombuffer(packed, np.uint8), out[0], out[1]
    starts, tokens[0], places[0] = carray(pointer(text.ctypes.data + 256), high + 1), 1, 1
    for origin in np.frombuffer(origins, np.int32):
        other = other_end = 0  # in the word before, whose tokens are listed as far as this one agrees with it
        index = low - 1
        while (index := index + 1) < high:
            if index >> 3 < len(used) and used[index >> 3] >> (index & 7) & 1:
                continue
            node, is_listed, begin, end = origin, True, starts[index], starts[index + 1]
            for at in range(begin + depth, end):
                byte = text[at]
                is_listed, other = is_listed and other < other_end and text[other] == byte, other + 1
                is_due = text[byte] & _ESCAPABLE and not (is_listed and byte < 0x80)
                if backslash := _child(nodes, node, BACKSLASH) if is_due else 0:
                    _add_tokens(tokens, NO_TOKEN if is_listed else nodes[backslash, TOKEN], twins, audible)
                    if _goes_deeper(nodes, text, backslash, byte):
                        _add_place(places, index, at - begin, backslash)
                    elif not is_listed:
                        for letter in _children(nodes, backslash):
                            if text[nodes[letter, LABEL]] & _CODE_LETTER:
                                _add_tokens(tokens, nodes[letter, TOKEN], twins, audible)
                node = 0 if text[byte] & _RESERVED else _child(nodes, node, byte)
                if not node:
                    index = (
                        _last_alike(text, starts, index, high, depth, at - begin) if byte < 0x80 else index
                    )
                    break
                if not is_listed:
                    _add_tokens(tokens, nodes[node, TOKEN], twins, audible)
            else:
                for child in _children(nodes, node):
                    if text[nodes[child, LABEL]] & _FOLLOWS:
                        _add_place(places, index, end - begin, node)
                        break
            other, other_end = begin + depth, end


class WordWalker:
    def __init__(self, splitter: Splitter) -> None:
        self._splitter = splitter
        self._nodes, self._twins = splitter.trie.nodes, splitter.trie.twins
        self._spare: list[Any] = []  # Arrays to write to, with their rows. Each thread takes its own.

    def walk(
        self, frontier: Frontier, position: Word, audible: Ints, found: list[bytes], room: int = 1024
    ) -> Exits:
        """Adds to `found` the int32 ids of the tokens that end inside a word, if their bit in `audible` is set."""
        words, high, used = position.words, position.high, position.used
        try:
            out, tokens, places = buffers = self._spare.pop()
        except IndexError:
            out = np.empty((2, room), np.int32)
            out, tokens, places = buffers = out, out[0].data, out[1].data
        _spell_words(
            self._nodes,
            self._twins,
            audible,
            frontier.nodes,
            words.packed or _pack(words),
            used.to_bytes(high + 7 >> 3, "little") if used else b"",
            position.low,
            high,
            position.depth,
            out,
        )
        count, size = tokens[0], places[0]
        if count > len(tokens) or size > len(places):
            return self.walk(frontier, position, audible, found, 2 * (count + size))
        if count > 1:
            found.append(tokens[1:count].tobytes())
        listed = size > 1 and places[1:size].tolist()
        self._spare.append(buffers)
        return self._go_on(position, listed, audible, found) if listed else []

    def _go_on(self, position: Word, places: list[int], audible: Ints, found: list[bytes]) -> Exits:
        words = position.words
        if len(places) == 3 and places[1] == len(words.texts[places[0]]):
            return [(places[0], self._splitter.frontier(places[2:]))]
        exits: list[tuple[int, Frontier]] = []
        ends: dict[int, list[int]] = {}
        escapes: dict[tuple[int, bytes, str], None] = {}
        for index, offset, node in zip(places[::3], places[1::3], places[2::3], strict=True):
            text = words.texts[index]
            if offset == len(text):
                ends.setdefault(index, []).append(node)
            else:
                escapes[node, text[position.depth : offset], first_character(text, offset)] = None
        for node, before, character in escapes:
            key = (node, character, words.escapes)
            tokens, after = self._splitter.derived.get(key) or self._escape(*key)
            found.append(array("i", [t for t in tokens if audible[t >> 5] >> (t & 31) & 1]).tobytes())
            if after and (later := position.after(before + character.encode())):
                exits += self.walk(after, later, audible, found)
        return exits + [(index, self._splitter.frontier(sorted(nodes))) for index, nodes in ends.items()]

    def _escape(self, backslash: int, character: str, escapes: Any) -> tuple[list[int], Frontier | None]:
        """The tokens that end further inside the escape, and where others go on after it."""
        splitter, code = self._splitter, ord(character)
        position = spell([(code, code, _DONE)], escapes)[BACKSLASH]
        split = splitter.split(splitter.frontier([backslash]), position)
        tokens, after = split.listed().tolist(), split.exits[0][1] if split.exits else None
        splitter.derived[backslash, character, escapes] = found = (tokens, after)
        splitter.charge(400)
        return found
