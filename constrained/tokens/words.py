"""Splits a frontier by a request's own words: its tools' names, their keys and their enums.

A table for numba would cost more to build than these short walks down the trie cost in Python.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from typing import TYPE_CHECKING

import numpy as np

from ..automaton.positions import Word, first_character, word
from ..automaton.spelling import BACKSLASH, spell
from ..grammar.escapes import Escapes
from ..grammar.ir import Words
from .trie import NO_TOKEN

if TYPE_CHECKING:
    from .splits import Exits, Frontier, Splitter

_Key = tuple[
    bytes, Escapes | None, bytes, bytes
]  # the rest of a word, its escapes and follow, the silent ids
_MANY = 48  # words
_DONE = word(Words([b""]), 0, 1, 0, 0)


class WordWalker:
    def __init__(self, splitter: Splitter) -> None:
        self._splitter = splitter
        self._trie = trie = splitter.trie
        self._first, self._token = trie.first.data, trie.token.data
        self._find = trie.labels.tobytes().find
        self._backslash = trie.leads_to(b"\\")

    def walk(self, frontier: Frontier, position: Word, silent: bytes, found: list[bytes]) -> Exits:
        """Adds to `found` the int32 ids of the tokens that end inside a word."""
        if position.used and not position.depth and position.high - position.low > _MANY:
            return self._walk_again(frontier, position, silent, found)
        exits = self._walk(frontier, position, silent, found, [])
        if len(found) > 16:
            found[:] = [array("i", set(array("i", b"".join(found)))).tobytes()]
        return exits

    def _walk(
        self, frontier: Frontier, position: Word, silent: bytes, found: list[bytes], ends: list[int]
    ) -> Exits:
        """Words that begin alike give the same tokens. Each run of them adds to `found`, and its end to `ends`."""
        words, index, high, depth, used = (
            position.words,
            position.low,
            position.high,
            position.depth,
            position.used,
        )
        texts, escapes, follow, known = words.texts, words.escapes, words.follow, frontier.words
        exits: Exits = []
        while index < high:
            if used >> index & 1:
                index += 1
                continue
            key = (text := texts[index][depth:], escapes, follow, silent)
            inside, nodes, stem = (
                known.get((text[:1], escapes, silent)) or known.get(key) or self._word(frontier, key)
            )
            if nodes:
                exits.append((index, self._splitter.frontier(nodes)))
            if stem and high - index > 4:
                index = bisect_left(texts, texts[index][: depth + stem] + b"\xff", index, high)
            else:
                index += 1
            found.append(inside)
            ends.append(index)
        return exits

    def _walk_again(self, frontier: Frontier, position: Word, silent: bytes, found: list[bytes]) -> Exits:
        """An object with many keys comes back to them all after each. They are walked once, and then sifted."""
        words, size = position.words, len(position.words.texts)
        if (words, silent) not in frontier.words:
            runs, ends = list[bytes](), [0]
            exits = self._walk(
                frontier, Word(words, 0, size, 0, 0, None, words.follow, False), silent, runs, ends
            )
            tokens, places = np.unique(np.frombuffer(b"".join(runs), np.int32), return_inverse=True)
            owners = np.repeat(np.arange(len(runs)), [len(run) // 4 for run in runs])
            frontier.words[words, silent] = tokens, places, owners, np.array(ends), exits
            self._splitter.charge(100 * size + 20 * len(places))
        tokens, places, owners, bounds, exits = frontier.words[words, silent]
        unused = ~position.used & (1 << position.high) - (1 << position.low)
        flags = np.unpackbits(
            np.frombuffer((unused << 1).to_bytes(size // 8 + 1, "little"), np.uint8), bitorder="little"
        )
        is_live, is_allowed = np.diff(flags.cumsum()[bounds]) > 0, np.zeros(len(tokens), np.bool_)
        is_allowed[places[is_live[owners]]] = True
        found.append(tokens[is_allowed].tobytes())
        return [(index, after) for index, after in exits if unused >> index & 1]

    def _word(self, frontier: Frontier, key: _Key) -> tuple[bytes, tuple[int, ...], int]:
        """The tokens, the nodes where one can leave the word, and how many bytes decided it, unless all did."""
        text, escapes, follow, silent = key
        tokens: list[int] = []
        ends: list[int] = []
        reached = self._follow(frontier, text, 0, escapes, tokens, ends)
        if ends:
            goes_on = self._trie.leads_to(follow)
            ends = [node for node in ends if goes_on[node]]
        if self._trie.twins:
            tokens = [index for token in tokens for index in self._trie.twins.get(token, (token,))]
        if banned := set(array("i", silent)).intersection(tokens):
            tokens = [token for token in tokens if token not in banned]
        stem = 0 if reached == len(text) else reached + (1 if text[reached] < 0x80 else 4)
        found = (array("i", tokens).tobytes(), tuple(ends), stem * (stem <= len(text)))
        # Past a quote few tokens go on. Then the first letter decides, and other words need no walk.
        frontier.words[(text[:1], escapes, silent) if stem == 1 else key] = found
        self._splitter.charge(400 + len(text) + 4 * len(tokens))
        return found

    def _follow(
        self,
        frontier: Frontier,
        text: bytes,
        start: int,
        escapes: Escapes | None,
        tokens: list[int],
        ends: list[int],
    ) -> int:
        """Adds the tokens that end within `text[start:]`, and the nodes that spell all of it. Says how far it got."""
        size = len(text)
        if start == size:
            ends += frontier.nodes
            return size
        reached = self._follow_escape(frontier, text, start, escapes, tokens, ends) if escapes else start
        if escapes and text[start] in escapes.reserved:
            return reached
        first, token_at, find, backslash = self._first, self._token, self._find, self._backslash
        for node in frontier.children.get(text[start]) or self._children(frontier, text[start]):
            index = start
            while node >= 0:
                index += 1
                if (token := token_at[node]) != NO_TOKEN:
                    tokens.append(token)
                if index == size:
                    ends.append(node)
                    break
                if escapes:
                    if backslash[node]:
                        here = self._splitter.frontier((node,))
                        reached = max(reached, self._follow_escape(here, text, index, escapes, tokens, ends))
                    if text[index] in escapes.reserved:
                        break
                node = find(text[index], first[node], first[node + 1])
            reached = index if index > reached else reached
        return reached

    def _follow_escape(
        self,
        frontier: Frontier,
        text: bytes,
        start: int,
        escapes: Escapes,
        tokens: list[int],
        ends: list[int],
    ) -> int:
        """The same, where the next character is written as an escape."""
        key = (chr(text[start]) if text[start] < 0x80 else first_character(text, start), escapes)
        inside, after = frontier.escapes.get(key) or self._escape(frontier, *key)
        tokens += inside
        return (
            self._follow(after, text, start + len(key[0].encode()), escapes, tokens, ends) if after else start
        )

    def _escape(
        self, frontier: Frontier, character: str, escapes: Escapes
    ) -> tuple[tuple[int, ...], Frontier | None]:
        splitter, tokens, after = self._splitter, [], None
        if character and (children := self._children(frontier, BACKSLASH)):
            tokens = [token for node in children if (token := self._token[node]) != NO_TOKEN]
            has_code = self._trie.leads_to("".join(escapes.codes).encode())
            if escapes.outer or character in escapes.letters or any(has_code[node] for node in children):
                position = spell([(ord(character), ord(character), _DONE)], escapes)[BACKSLASH]
                inside, exits, _ = splitter.visit(splitter.frontier(children), position)
                tokens += inside.values.tolist()
                after = splitter.frontier(exits.values.tolist()) if len(exits.values) else None
        frontier.escapes[character, escapes] = found = (tuple(tokens), after)
        splitter.charge(300)
        return found

    def scan_escapes(self, characters: str) -> None:
        """Looks ahead for the escapes of `characters`, wherever a word in a string has begun so far."""
        for frontier in list(self._splitter.frontiers.values()):
            for escapes in {escapes for _, escapes in list(frontier.escapes) if not escapes.outer}:
                for character in characters:
                    self._escape(frontier, character, escapes)

    def _children(self, frontier: Frontier, byte: int) -> tuple[int, ...]:
        children: tuple[int, ...] | None = frontier.children.get(byte)
        if children is None:
            first, find = self._first, self._find
            found = (find(byte, first[node], first[node + 1]) for node in frontier.nodes)
            frontier.children[byte] = children = tuple(node for node in found if node >= 0)
            self._splitter.charge(100)
        return children
